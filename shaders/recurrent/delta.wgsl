// The gated delta rule. A workgroup takes one block of a head's matrix, and keeps it in registers for all rows of a state.
// LANES threads share four of its columns, and each has 4 * LANE_FOURS of their rows.
//
// The query reads the matrix before its correction, and gets that correction's part afterwards. So all sums of a row
// are known at once, and the threads meet only there.
#include common/activations
#include common/spans
#include common/sums

@bind var<storage> input: array<vec4f>;
@bind var<storage> gates: array<f32>;
@bind var<storage> fade_bias: array<f32>;
@bind var<storage> fade_rates: array<f32>;
@bind var<storage, read_write> state: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

const BLOCK_FOURS = 4u;
const THREADS = LANES * BLOCK_FOURS;
const KEY_FOURS = KEY_SIZE / 4u;
const VALUE_FOURS = VALUE_SIZE / 4u;
const BLOCKS = VALUE_FOURS / BLOCK_FOURS;
const ROW_FOURS = 2u * KEY_HEADS * KEY_FOURS + VALUE_HEADS * VALUE_FOURS;

// A GPU's log is rough near 1, so a series takes its place there.
fn softplus(x: f32) -> f32 {
    let small = exp(-min(abs(x), 80.0));
    let series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - 0.25 * small)));
    return max(x, 0.0) + select(log(1.0 + small), series, small < 0.03);
}

#include common/main
    let first_row = group.x / BLOCKS;
    let head = group.y;
#if TAKE_TURNS
    let key_head = head % KEY_HEADS;
#else
    let key_head = head / (VALUE_HEADS / KEY_HEADS);
#endif
    let first_key_four = thread % LANES * LANE_FOURS;
    let column = head * VALUE_FOURS + group.x % BLOCKS * BLOCK_FOURS + thread / LANES;
    let block = state_of(first_row) * VALUE_HEADS * BLOCKS + column / BLOCK_FOURS;
    let start = (block * KEY_SIZE + 4u * first_key_four) * BLOCK_FOURS + thread / LANES;

    // Each has a column of four values for each of four dimensions of the key.
#for k in LANE_FOURS
    var part$k = mat4x4f(state[start + 16u * $k], state[start + 16u * $k + 4u], state[start + 16u * $k + 8u], state[start + 16u * $k + 12u]);
#endfor

    for (var row = first_row; row < first_row + rows_in_a_state(); row++) {
        let query_start = row * ROW_FOURS + key_head * KEY_FOURS + first_key_four;
        var by_key = vec4f();
        var by_query = vec4f();
        var products = vec4f();
#for k in LANE_FOURS
        let query$k = input[query_start + $k];
        let key$k = input[query_start + KEY_HEADS * KEY_FOURS + $k];
        by_key += part$k * key$k;
        by_query += part$k * query$k;
        products += vec4f(dot(query$k, query$k), dot(key$k, key$k), dot(query$k, key$k), 0.0);
#endfor
        by_key = sum_across(thread, LANES, subgroup_size, by_key);
        by_query = sum_across(thread, LANES, subgroup_size, by_query);
        products = sum_across(thread, LANES, subgroup_size, products);

        let strength = sigmoid(vec4f(gates[row * GATE_WIDTH + head])).x;
        let fade = exp(max(-abs(fade_rates[head]) * softplus(gates[row * GATE_WIDTH + VALUE_HEADS + head] + fade_bias[head]), -80.0));
        let key_factor = inverseSqrt(products.y + 1e-6);
        let value = input[row * ROW_FOURS + 2u * KEY_HEADS * KEY_FOURS + column];
        let correction = (value - by_key * (fade * key_factor)) * (strength * key_factor);
#for k in LANE_FOURS
        part$k = part$k * fade + mat4x4f(correction * key$k.x, correction * key$k.y, correction * key$k.z, correction * key$k.w);
#endfor
        if thread % LANES == 0u {
            let query_factor = inverseSqrt((products.x + 1e-6) * f32(KEY_SIZE));
            output[row * VALUE_HEADS * VALUE_FOURS + column] = (by_query * fade + correction * products.z) * query_factor;
        }
    }

#for k in LANE_FOURS
#for d in 4
    state[start + 16u * $k + 4u * $d] = part$k[$d];
#endfor
#endfor
}
