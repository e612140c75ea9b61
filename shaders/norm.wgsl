// RMS norm or, when CENTRED, layer norm with a bias. LANES threads share a row.
// The variance is summed around the mean in a pass of its own, which stays exact for large values.
// Each of the run's rows is PARTS rows here, so that heads can be normalized one by one.
#include common/halves
#include common/spans
#include common/sums

@bind var<storage> input: array<vec4f>;
@bind var<storage> gain: array<vec4f>;
#if CENTRED
@bind var<storage> bias: array<vec4f>;
#endif
#if TO_CACHE
// The parts are heads of keys (see attention/cache.wgsl).
@bind var<storage, read_write> output: array<vec2u>;
#else
@bind var<storage, read_write> output: array<vec4f>;
#endif

const WIDTH4 = WIDTH / 4u;
const THREADS = LANES * GROUP_ROWS;

fn row_mean(thread: u32, subgroup_size: u32, partial: vec4f) -> f32 {
    return dot(sum_across(thread, LANES, subgroup_size, partial), vec4f(1.0)) / f32(WIDTH);
}

#include common/main
    let row = (group.y * PARTS + group.x) * GROUP_ROWS + thread / LANES;
    let start = min(row, spans.rows * PARTS - 1u) * WIDTH4;
    let lane = thread % LANES;

    var mean = 0.0;
#if CENTRED
    var sum = vec4f();
    for (var four = lane; four < WIDTH4; four += LANES) {
        sum += input[start + four];
    }
    mean = row_mean(thread, subgroup_size, sum);
#endif
    var squares = vec4f();
    for (var four = lane; four < WIDTH4; four += LANES) {
        let x = input[start + four] - mean;
        squares = fma(x, x, squares);
    }
    let factor = inverseSqrt(row_mean(thread, subgroup_size, squares) + EPSILON);

    if row >= spans.rows * PARTS {
        return;
    }
    for (var four = lane; four < WIDTH4; four += LANES) {
        var y = (input[start + four] - mean) * factor * gain[four];
#if CENTRED
        y += bias[four];
#endif
#if TO_CACHE
        let head = state_of(row / PARTS) * PARTS + row % PARTS;
        output[(head * CAPACITY + slot_of(row / PARTS)) * WIDTH4 + four] = to_halves(y);
#else
#if ACCUMULATE
        y += output[start + four];
#endif
        output[start + four] = y;
#endif
    }
}
