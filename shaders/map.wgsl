// Combines a function of each input with what the output holds. A thread takes four values of a row.
#include common/activations

#if !IN_PLACE
@bind var<storage> input: array<vec4f>;
#endif
#if GAIN
@bind var<storage> gain: array<vec4f>;
#endif
#if CLAMP
@bind var<storage> least: array<f32>;
@bind var<storage> most: array<f32>;
#endif
@bind var<storage, read_write> output: array<vec4f>;

fn replaced(before: vec4f, value: vec4f) -> vec4f {
    return value;
}

fn added(before: vec4f, value: vec4f) -> vec4f {
    return before + value;
}

fn multiplied(before: vec4f, value: vec4f) -> vec4f {
    return before * value;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) at: vec3u) {
    if at.x >= WIDTH / 4u {
        return;
    }
    let place = at.y * (OUTPUT_WIDTH / 4u) + FIRST_OUTPUT / 4u + at.x;
#if IN_PLACE
    var value = output[place];
#else
    var value = vec4f();
    for (var term = 0u; term < TERMS; term++) {
        value += input[at.y * (INPUT_WIDTH / 4u) + (FIRST_INPUT + term * WIDTH) / 4u + at.x];
    }
#endif
    value = $ACTIVATION(value * FACTOR);
#if GAIN
    value *= gain[at.x];
#endif
#if CLAMP
    value = min(max(value, vec4f(least[0])), vec4f(most[0]));
#endif
#if CAPPED
    // With the factor 2 / CAP and a sigmoid before it, this is CAP * tanh(x / CAP).
    value = CAP * (2.0 * value - 1.0);
#endif
    output[place] = $COMBINE(output[place], value);
}
