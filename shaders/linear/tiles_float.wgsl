// A block of inputs and of unpacked weights in workgroup memory, as f32 or f16. Sums are f32.

// Indexed [thread down][its row][four].
var<workgroup> input_tile: array<array<array<Four, 8>, THREAD_ROWS>, ROW_THREADS>;
// Indexed [four][row of the quad][quad of the thread][thread across].
var<workgroup> weight_tile: array<array<array<array<Four, QUAD_THREADS>, THREAD_QUADS>, 4>, 8>;

fn stage(place: Place, block: u32) {
    for (var at = place.thread; at < GROUP_ROWS * 8u; at += THREADS) {
        let row = at / 8u;
        input_tile[row / THREAD_ROWS][row % THREAD_ROWS][at % 8u] =
            input_four(min(place.group_row + row, spans.rows - 1u), block * 8u + at % 8u);
    }
    for (var column = place.thread; column < 4u * GROUP_QUADS; column += THREADS) {
        let quad = min(place.group_quad + column % GROUP_QUADS, QUADS - 1u);
        let row = column / GROUP_QUADS;
        let scales = block_scales(quad, block);
#for p in PACKETS
        let packet$p = load_packet(quad, row, block * PACKETS + $p);
#for i in FOURS
        weight_tile[$p * FOURS + $i][row][column / QUAD_THREADS % THREAD_QUADS][column % QUAD_THREADS] =
            Four(row_weights(packet$p, scales, row, $p * FOURS + $i));
#endfor
#endfor
    }
}

fn staged_weights(four: u32, quad: u32, across: u32) -> mat4x4f {
    return transpose(mat4x4f(
        vec4f(weight_tile[four][0][quad][across]),
        vec4f(weight_tile[four][1][quad][across]),
        vec4f(weight_tile[four][2][quad][across]),
        vec4f(weight_tile[four][3][quad][across]),
    ));
}

fn products(place: Place) -> Sums {
    var sums: Sums;
    // A thread below the last row only helps to stage. A bound that is not a constant also keeps the
    // loop from being unrolled, which would take more registers.
    let fours = select(0u, 8u, first_row_of(place) < spans.rows);
    for (var block = 0u; block < BLOCKS; block++) {
        stage(place, block);
        workgroupBarrier();
        for (var four = 0u; four < fours; four++) {
#for q in THREAD_QUADS
            let w$q = staged_weights(four, $q, place.across);
#endfor
#for m in THREAD_ROWS
            let x$m = vec4f(input_tile[place.down][$m][four]);
#for q in THREAD_QUADS
            sums[$m][$q] = multiply_add(w$q, x$m, sums[$m][$q]);
#endfor
#endfor
        }
        workgroupBarrier();
    }
    return sums;
}
