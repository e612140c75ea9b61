// A convolution of each column over the last TAPS rows. A thread takes four columns of GROUP_ROWS rows, which are no
// fewer than the history's. So only the thread with the first rows reads the history, and that one renews it.
#include common/activations
#include common/spans

@bind var<storage> input: array<vec4f>;
@bind var<storage> weights: array<vec4f>;
@bind var<storage, read_write> history: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

const FOURS = WIDTH / 4u;
const PAST = TAPS - 1u;

// Rows are counted from the history's first.
fn value_at(row: u32, four: u32) -> vec4f {
    if row < PAST {
        return history[row * FOURS + four];
    }
    let start = (row - PAST) * (INPUT_WIDTH / 4u) + four;
    var value = input[start + FIRST_INPUT / 4u];
#if GATED
    value *= input[start + FIRST_INPUT_GATE / 4u];
#endif
    return value;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) at: vec3u) {
    let four = at.x;
    if four >= FOURS {
        return;
    }
    for (var row = at.y * GROUP_ROWS; row < min((at.y + 1u) * GROUP_ROWS, spans.rows); row++) {
        var sum = vec4f();
#for tap in TAPS
        sum = fma(value_at(row + $tap, four), weights[$tap * FOURS + four], sum);
#endfor
        sum = $ACTIVATION(sum);
#if GATED
        sum *= input[row * (INPUT_WIDTH / 4u) + FIRST_OUTPUT_GATE / 4u + four];
#endif
        output[row * FOURS + four] = sum;
    }
    if at.y == 0u {
        for (var row = 0u; row < PAST; row++) {
            history[row * FOURS + four] = value_at(spans.rows + row, four);
        }
    }
}
