// A block of inputs and of unpacked weights in workgroup memory, as f32 or f16. Sums are f32.

// Indexed [row][four].
var<workgroup> input_tile: array<Four, GROUP_ROWS * 8u>;
// Indexed [four][row of the quad][quad], so that neighbouring threads use neighbouring entries.
var<workgroup> weight_tile: array<Four, 32u * GROUP_QUADS>;

fn stage(place: Place, block: u32) {
    for (var at = place.thread; at < GROUP_ROWS * 8u; at += THREADS) {
        input_tile[at] = input_four(min(place.group_row + at / 8u, span.rows - 1u), block * 8u + at % 8u);
    }
    for (var column = place.thread; column < 4u * GROUP_QUADS; column += THREADS) {
        let quad = min(place.group_quad + column % GROUP_QUADS, QUADS - 1u);
        let row = column / GROUP_QUADS;
        let scales = block_scales(quad, block);
#for p in PACKETS
        let packet$p = load_packet(quad, row, block * PACKETS + $p);
#for i in FOURS
        weight_tile[($p * FOURS + $i) * 4u * GROUP_QUADS + column] = Four(row_weights(packet$p, scales, row, $p * FOURS + $i));
#endfor
#endfor
    }
}

fn staged_weights(four: u32, quad: u32) -> mat4x4f {
    let at = four * 4u * GROUP_QUADS + quad;
    return transpose(mat4x4f(
        vec4f(weight_tile[at]),
        vec4f(weight_tile[at + GROUP_QUADS]),
        vec4f(weight_tile[at + 2u * GROUP_QUADS]),
        vec4f(weight_tile[at + 3u * GROUP_QUADS]),
    ));
}

fn products(place: Place) -> Sums {
    var sums: Sums;
    // A thread below the last row only helps to stage. A bound that is not a constant also keeps the
    // loop from being unrolled, which would take more registers.
    let fours = select(0u, 8u, place.group_row + place.down < span.rows);
    for (var block = 0u; block < BLOCKS; block++) {
        stage(place, block);
        workgroupBarrier();
        for (var four = 0u; four < fours; four++) {
#for q in THREAD_QUADS
            let w$q = staged_weights(four, place.across + $q * QUAD_THREADS);
#endfor
#for m in THREAD_ROWS
            let x$m = vec4f(input_tile[(place.down + $m) * 8u + four]);
#for q in THREAD_QUADS
            sums[$m][$q] = multiply_add(w$q, x$m, sums[$m][$q]);
#endfor
#endfor
        }
        workgroupBarrier();
    }
    return sums;
}
