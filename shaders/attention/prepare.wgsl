// Gives each head of the queries and of the keys an RMS norm, and then rotates and stores all heads.
// LANES threads share a head. A row has ROW_HEADS heads, which may be the queries alone.
#include common/spans
#include common/sums
#include linear/store_qkv

@bind var<storage> input: array<vec4f>;
@bind var<storage> query_gain: array<vec4f>;
@bind var<storage> key_gain: array<vec4f>;

const THREADS = LANES * GROUP_HEADS;

#include common/main
    // Heads are counted through all rows.
    let index = (group.y * ROW_HEADS + group.x) * GROUP_HEADS + thread / LANES;
    let head = index % ROW_HEADS;
    let start = min(index / ROW_HEADS, spans.rows - 1u) * (INPUT_WIDTH / 4u) + head * HEAD_QUADS;
    let lane = thread % LANES;

    var squares = vec4f();
    for (var quad = lane; quad < HEAD_QUADS; quad += LANES) {
        squares = fma(input[start + quad], input[start + quad], squares);
    }
    let total = dot(sum_across(thread, LANES, subgroup_size, squares), vec4f(1.0));
    let factor = inverseSqrt(total / f32(HEAD_SIZE) + EPSILON);

    if index >= spans.rows * ROW_HEADS {
        return;
    }
    for (var quad = lane; quad < HEAD_QUADS; quad += LANES) {
        var value = input[start + quad];
        if head < HEADS + KV_HEADS {
            value *= factor * select(key_gain[quad], query_gain[quad] * QUERY_FACTOR, head < HEADS);
        }
#if NORMALIZES_VALUES
        if head >= HEADS + KV_HEADS {
            value *= factor;
        }
#endif
        store(index / ROW_HEADS, head * HEAD_QUADS + quad, value);
    }
}
