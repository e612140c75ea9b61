// output = activation(gate) * up. The matrix alternates gate rows and up rows.
@bind var<storage, read_write> output: array<vec2f>;

fn store(row: u32, quad: u32, value: vec4f) {
    output[row * (OUTPUTS / 4u) + quad] = $ACTIVATION(value.xzxz).xy * value.yw;
}
