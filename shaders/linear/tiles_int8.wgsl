// TILE_BLOCKS blocks of inputs and of levels in workgroup memory, as bytes. A block is summed in
// integers and then scaled. A thread has one quad here, since a block of it takes 32 registers.

// Indexed [block][thread down][its row], and then the first by the half of the block.
var<workgroup> input_tile: array<array<array<array<vec4u, 2>, THREAD_ROWS>, ROW_THREADS>, TILE_BLOCKS>;
alias RowFactors = array<array<array<f32, THREAD_ROWS>, ROW_THREADS>, TILE_BLOCKS>;
var<workgroup> input_scales: RowFactors;
#if OFFSET
var<workgroup> input_sums: RowFactors;
#endif
// Indexed [block][half of the block][row of the quad][quad].
var<workgroup> weight_tile: array<array<array<array<vec4u, GROUP_QUADS>, 4>, 2>, TILE_BLOCKS>;
// Indexed [block][quad].
alias QuadFactors = array<array<vec4f, GROUP_QUADS>, TILE_BLOCKS>;
var<workgroup> weight_scales: QuadFactors;
#if TWO_SCALES
var<workgroup> second_scales: QuadFactors;
#endif
#if OFFSET
var<workgroup> weight_offsets: QuadFactors;
#endif

fn add_sixteen(a: vec4u, b: vec4u, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn stage_inputs(place: Place, first_block: u32) {
    for (var item = place.thread; item < TILE_BLOCKS * GROUP_ROWS; item += THREADS) {
        let row = min(place.group_row + item / TILE_BLOCKS, spans.rows - 1u);
        let block = min(first_block + item % TILE_BLOCKS, BLOCKS - 1u);
        let low = input_sixteen(row, 2u * block);
        let high = input_sixteen(row, 2u * block + 1u);
        let scale = input_scale(row, block);
        let b = item % TILE_BLOCKS;
        let down = item / TILE_BLOCKS / THREAD_ROWS;
        let m = item / TILE_BLOCKS % THREAD_ROWS;
        input_tile[b][down][m][0] = low;
        input_tile[b][down][m][1] = high;
        input_scales[b][down][m] = scale;
#if OFFSET
        let ones = vec4u(0x01010101u);
        input_sums[b][down][m] = scale * f32(add_sixteen(high, ones, add_sixteen(low, ones, 0)));
#endif
    }
}

fn stage_weights(place: Place, first_block: u32) {
    for (var column = place.thread; column < 4u * GROUP_QUADS; column += THREADS) {
        let quad = min(place.group_quad + column % GROUP_QUADS, QUADS - 1u);
#for b in TILE_BLOCKS
#for half in 2
        {
            let block = min(first_block + $b, BLOCKS - 1u);
            let packet = load_packet(quad, column / GROUP_QUADS, block * PACKETS + 4u * $half / FOURS);
            const i = 4u * $half % FOURS;
            weight_tile[$b][$half][column / GROUP_QUADS][column % GROUP_QUADS] = vec4u(
                level_bytes(packet, i),
                level_bytes(packet, i + 1u),
                level_bytes(packet, i + 2u),
                level_bytes(packet, i + 3u),
            );
        }
#endfor
#endfor
    }
    for (var at = place.thread; at < TILE_BLOCKS * GROUP_QUADS; at += THREADS) {
        let quad = min(place.group_quad + at % GROUP_QUADS, QUADS - 1u);
        let scales = block_scales(quad, min(first_block + at / GROUP_QUADS, BLOCKS - 1u));
        weight_scales[at / GROUP_QUADS][at % GROUP_QUADS] = scales.first * BYTE_UNIT;
#if TWO_SCALES
        second_scales[at / GROUP_QUADS][at % GROUP_QUADS] = scales.second * BYTE_UNIT;
#endif
#if OFFSET
        weight_offsets[at / GROUP_QUADS][at % GROUP_QUADS] = scales.offset;
#endif
    }
}

// Half a block of each of a quad's rows.
fn staged_levels(block: u32, half: u32, quad: u32) -> array<vec4u, 4> {
    return array(
        weight_tile[block][half][0][quad],
        weight_tile[block][half][1][quad],
        weight_tile[block][half][2][quad],
        weight_tile[block][half][3][quad],
    );
}

fn add_quad(rows: array<vec4u, 4>, x: vec4u, sum: vec4i) -> vec4i {
    return vec4i(
        add_sixteen(rows[0], x, sum.x),
        add_sixteen(rows[1], x, sum.y),
        add_sixteen(rows[2], x, sum.z),
        add_sixteen(rows[3], x, sum.w),
    );
}

fn products(place: Place) -> Sums {
    var sums: Sums;
    // A thread below the last row only helps to stage.
    let most_blocks = select(0u, TILE_BLOCKS, first_row_of(place) < spans.rows);
    for (var first_block = 0u; first_block < BLOCKS; first_block += TILE_BLOCKS) {
        stage_inputs(place, first_block);
        stage_weights(place, first_block);
        workgroupBarrier();
        for (var block = 0u; block < min(most_blocks, BLOCKS - first_block); block++) {
            let low = staged_levels(block, 0u, place.across);
            let high = staged_levels(block, 1u, place.across);
            let scale = weight_scales[block][place.across];
#if TWO_SCALES
            let second_scale = second_scales[block][place.across];
#endif
#if OFFSET
            let offset = weight_offsets[block][place.across];
#endif
#for m in THREAD_ROWS
            {
                let first = add_quad(low, input_tile[block][place.down][$m][0], vec4i());
#if TWO_SCALES
                let second = add_quad(high, input_tile[block][place.down][$m][1], vec4i());
                let scaled = fma(vec4f(second), second_scale, vec4f(first) * scale);
#else
                let scaled = vec4f(add_quad(high, input_tile[block][place.down][$m][1], first)) * scale;
#endif
                sums[$m][0] = fma(scaled, vec4f(input_scales[block][place.down][$m]), sums[$m][0]);
#if OFFSET
                sums[$m][0] = fma(offset, vec4f(input_sums[block][place.down][$m]), sums[$m][0]);
#endif
            }
#endfor
        }
        workgroupBarrier();
    }
    return sums;
}
