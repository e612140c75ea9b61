// Writes or adds the matrix's row ids[row] to output[row]. An id outside this segment does nothing.
#include common/weights

@bind var<storage> ids: array<u32>;
#if GAIN
@bind var<storage> gain: array<vec4f>;
#endif
#if SHARES
@bind var<storage> shares: array<f32>;
#endif
@bind var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) at: vec3u) {
    let four = at.x;
    let row = ids[at.y] - FIRST_ROW;
    if four >= WIDTH / 4u || row >= SEGMENT_ROWS {
        return;
    }
    let packet = load_packet(row / 4u, row % 4u, four / FOURS);
    var value = row_weights(packet, block_scales(row / 4u, four / 8u), row % 4u, four % 8u) * FACTOR;
#if GAIN
    value *= gain[four];
#endif
#if SHARES
    value *= shares[at.y];
#endif
#if ACCUMULATE
    value += output[at.y * (WIDTH / 4u) + four];
#endif
    output[at.y * (WIDTH / 4u) + four] = value;
}
