// Narrows the input rows of a matmul, once for all of its workgroups. LANES threads share a row.
//
// INT8: a row is 8 words of bytes for each block, then an f32 scale for each, filled up to 16 bytes.
// The bytes are in the order that `level_bytes` has (see common/weights.wgsl).
// Else: 16 words of f16 for each block, then the row's f32 scale in 16 bytes. The scale is the power
// of two that brings the row's sum of magnitudes below 2^15, so no activation can overflow f16.
#include common/halves
#include common/spans
#include common/sums
#if INT8
requires packed_4x8_integer_dot_product;
#endif

@bind var<storage> input: array<vec4f>;
@bind var<storage, read_write> output: array<u32>;

const THREADS = LANES * GROUP_ROWS;
const WIDTH4 = WIDTH / 4u;
const BLOCKS = (WIDTH + 31u) / 32u;

fn padded(row: u32, four: u32) -> vec4f {
    return select(vec4f(), input[row * WIDTH4 + min(four, WIDTH4 - 1u)], four < WIDTH4);
}

#include common/main
    let wanted = group.y * GROUP_ROWS + thread / LANES;
    let row = min(wanted, spans.rows - 1u);
    let start = row * ROW_WORDS;
#if INT8
    for (var block = thread % LANES; block < BLOCKS && wanted == row; block += LANES) {
        // Magnitudes are compared by their bits, so that a NaN wins and reaches the output.
        var tops = vec4u(0x0d000000u);
        for (var four = 0u; four < 8u; four++) {
            tops = max(tops, bitcast<vec4u>(padded(row, block * 8u + four)) & vec4u(0x7fffffffu));
        }
        let scale = bitcast<f32>(max(max(tops.x, tops.y), max(tops.z, tops.w))) / 127.0;
        for (var four = block * 8u; four < block * 8u + 8u; four += 2u) {
            let first = vec4i(round(padded(row, four) / scale));
            let second = vec4i(round(padded(row, four + 1u) / scale));
#if INTERLEAVED
            output[start + four] = pack4xI8(vec4i(first.xz, second.xz));
            output[start + four + 1u] = pack4xI8(vec4i(first.yw, second.yw));
#else
            output[start + four] = pack4xI8(first);
            output[start + four + 1u] = pack4xI8(second);
#endif
        }
        output[start + 8u * BLOCKS + block] = bitcast<u32>(scale);
    }
#else
    var magnitudes = vec4f(0x1p-100f);
    for (var four = thread % LANES; four < WIDTH4; four += LANES) {
        magnitudes += abs(input[row * WIDTH4 + four]);
    }
    let total = dot(sum_across(thread, LANES, subgroup_size, magnitudes), vec4f(1.0));
    let scale = bitcast<f32>(bitcast<u32>(total) & 0x7f800000u) * 0x1p-14f;
    for (var four = thread % LANES; four < 8u * BLOCKS && wanted == row; four += LANES) {
        let halves = to_halves(padded(row, four) / scale);
        output[start + 2u * four] = halves.x;
        output[start + 2u * four + 1u] = halves.y;
    }
    if thread % LANES == 0u && wanted == row {
        output[start + 16u * BLOCKS] = bitcast<u32>(scale);
    }
#endif
}
