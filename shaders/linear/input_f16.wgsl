// The input rows as operands.wgsl leaves them in f16.
enable f16;

@bind var<storage> input: array<vec2u>;

alias Four = vec4<f16>;

fn input_four(row: u32, four: u32) -> Four {
    let halves = input[row * (ROW_WORDS / 2u) + four];
    return Four(vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y)));
}

fn row_scale(row: u32) -> f32 {
    return bitcast<f32>(input[row * (ROW_WORDS / 2u) + 8u * BLOCKS].x);
}
