// output = activation(value), or output += gain * value. Rows are padded to whole quads.
@bind var<storage, read_write> output: array<vec4f>;
#if SCALED_OUTPUT
@bind var<storage> output_gain: array<vec4f>;
#endif

fn store(row: u32, quad: u32, value: vec4f) {
    let at = row * ((OUTPUTS + 3u) / 4u) + quad;
    var result = $ACTIVATION(value);
#if SCALED_OUTPUT
    result *= output_gain[quad];
#endif
#if ACCUMULATE
    result += output[at];
#endif
    output[at] = result;
}
