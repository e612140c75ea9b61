// exp() overflows to infinity, which WGSL leaves undefined, so its argument is clamped.
fn sigmoid(x: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(clamp(-x, vec4f(-80.0), vec4f(80.0))));
}

fn identity(x: vec4f) -> vec4f {
    return x;
}

fn silu(x: vec4f) -> vec4f {
    return x * sigmoid(x);
}

fn quick_gelu(x: vec4f) -> vec4f {
    return x * sigmoid(1.702 * x);
}

// Written with (1 + tanh z) / 2 = sigmoid(2z), because tanh() gives NaN for large z on Metal.
fn gelu_tanh(x: vec4f) -> vec4f {
    let near = clamp(x, vec4f(-30.0), vec4f(30.0));
    return x * sigmoid(1.5957691216 * near * (1.0 + 0.044715 * near * near));
}

// erfc by Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
fn gelu(x: vec4f) -> vec4f {
    let z = min(abs(x) * 0.7071067812, vec4f(9.0));
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-z * z);
    return x * select(1.0 - tail, tail, x < vec4f());
}
