// A convolution of each column over the last TAPS rows. A thread takes four columns of GROUP_ROWS rows, which are no
// fewer than the history's. So only the thread with the first rows reads the history, and that one renews it.
// In a batch, a thread takes one row.
#include common/activations
#include common/spans

@bind var<storage> input: array<vec4f>;
@bind var<storage> weights: array<vec4f>;
@bind var<storage, read_write> history: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

const FOURS = WIDTH / 4u;
const PAST = TAPS - 1u;

// The rows of one sequence.
struct Run {
    first_row: u32,
    history_start: u32,
}

// Rows are counted from the history's first.
fn value_at(run: Run, row: u32, four: u32) -> vec4f {
    if row < PAST {
        return history[run.history_start + row * FOURS + four];
    }
    let start = (run.first_row + row - PAST) * (INPUT_WIDTH / 4u) + four;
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
    let run = Run(select(0u, at.y, IS_BATCH), state_of(at.y) * PAST * FOURS);
    let first = (at.y - run.first_row) * GROUP_ROWS;
    for (var row = first; row < min(first + GROUP_ROWS, rows_in_a_state()); row++) {
        var sum = vec4f();
#for tap in TAPS
        sum = fma(value_at(run, row + $tap, four), weights[$tap * FOURS + four], sum);
#endfor
        sum = $ACTIVATION(sum);
#if GATED
        sum *= input[(run.first_row + row) * (INPUT_WIDTH / 4u) + FIRST_OUTPUT_GATE / 4u + four];
#endif
        output[(run.first_row + row) * FOURS + four] = sum;
    }
    if first == 0u {
        for (var row = 0u; row < PAST; row++) {
            history[run.history_start + row * FOURS + four] = value_at(run, rows_in_a_state() + row, four);
        }
    }
}
