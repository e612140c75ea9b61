// The input rows as operands.wgsl leaves them in bytes.
requires packed_4x8_integer_dot_product;

@bind var<storage> input: array<vec4u>;

fn input_sixteen(row: u32, sixteen: u32) -> vec4u {
    return input[row * (ROW_WORDS / 4u) + sixteen];
}

fn input_scale(row: u32, block: u32) -> f32 {
    return bitcast<f32>(input_sixteen(row, 2u * BLOCKS + block / 4u)[block % 4u]);
}

fn row_scale(row: u32) -> f32 {
    return 1.0;
}
