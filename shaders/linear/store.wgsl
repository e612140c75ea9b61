// output = activation(value), or added to what is there. Rows are padded to whole quads.
@bind var<storage, read_write> output: array<vec4f>;

fn store(row: u32, quad: u32, value: vec4f) {
    let at = row * ((OUTPUTS + 3u) / 4u) + quad;
#if ACCUMULATE
    output[at] += $ACTIVATION(value);
#else
    output[at] = $ACTIVATION(value);
#endif
}
