// The input rows as they are.
@bind var<storage> input: array<vec4f>;

alias Four = vec4f;
const WIDTH4 = WIDTH / 4u;

// The last block may reach past the end of a row. Its weights are zero there, so any finite value
// will do: the row's last is read again.
fn within_row(four: u32) -> u32 {
    if WIDTH % 32u == 0u {
        return four;
    }
    return min(four, WIDTH4 - 1u);
}

fn input_four(row: u32, four: u32) -> Four {
    return input[row * WIDTH4 + within_row(four)];
}

fn row_scale(row: u32) -> f32 {
    return 1.0;
}
