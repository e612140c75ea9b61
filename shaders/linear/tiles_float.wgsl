// A block of inputs and of unpacked weights in workgroup memory, as f32 or f16. Sums are f32.

// Indexed [row][four].
var<workgroup> input_tile: array<Four, GROUP_ROWS * 8u>;
// Indexed [four][row of the quad][quad], so that neighbouring threads use neighbouring entries.
var<workgroup> weight_tile: array<Four, 32u * GROUP_QUADS>;

fn stage(group: vec3u, thread: u32, block: u32) {
    for (var at = thread; at < GROUP_ROWS * 8u; at += THREADS) {
        input_tile[at] = input_four(min(group.y * GROUP_ROWS + at / 8u, span.rows - 1u), block * 8u + at % 8u);
    }
    for (var at = thread; at < 4u * GROUP_QUADS * PACKETS; at += THREADS) {
        let place = at % (4u * GROUP_QUADS);
        let part = at / (4u * GROUP_QUADS);
        let quad = min(group.x * GROUP_QUADS + place % GROUP_QUADS, QUADS - 1u);
        let packet = load_packet(quad, place / GROUP_QUADS, block * PACKETS + part);
        let scales = block_scales(quad, block);
#for i in FOURS
        weight_tile[(part * FOURS + $i) * 4u * GROUP_QUADS + place] =
            Four(row_weights(packet, scales, place / GROUP_QUADS, part * FOURS + $i));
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
