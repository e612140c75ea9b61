// A block of inputs and of levels in workgroup memory, as bytes. A block is summed in integers and then scaled.

// Indexed [row][half of the block].
var<workgroup> input_tile: array<vec4u, GROUP_ROWS * 2u>;
var<workgroup> input_scales: array<f32, GROUP_ROWS>;
// Indexed [half of the block][row of the quad][quad].
var<workgroup> weight_tile: array<vec4u, 8u * GROUP_QUADS>;
var<workgroup> weight_scales: array<vec4f, GROUP_QUADS>;

fn stage(group: vec3u, thread: u32, block: u32) {
    for (var at = thread; at < GROUP_ROWS * 2u; at += THREADS) {
        let row = min(group.y * GROUP_ROWS + at / 2u, span.rows - 1u);
        input_tile[at] = input_sixteen(row, block * 2u + at % 2u);
        if at % 2u == 0u {
            input_scales[at / 2u] = input_scale(row, block);
        }
    }
    for (var at = thread; at < 8u * GROUP_QUADS; at += THREADS) {
        let half = at / (4u * GROUP_QUADS);
        let quad = min(group.x * GROUP_QUADS + at % GROUP_QUADS, QUADS - 1u);
        let packet = load_packet(quad, at / GROUP_QUADS % 4u, block * PACKETS + half * 4u / FOURS);
        var bytes: vec4u;
#for i in 4
        bytes[$i] = pack4xI8(vec4i(unpack(packet, (half * 4u + $i) % FOURS) * UNIT));
#endfor
        weight_tile[at] = bytes;
        if at < GROUP_QUADS {
            weight_scales[at] = block_scales(quad, block).first / UNIT;
        }
    }
}

fn dot_sixteen(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
