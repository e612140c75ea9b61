// output += input, for rows of WIDTH values.
@bind var<storage> input: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) at: vec3u) {
    if at.x < WIDTH / 4u {
        output[at.y * (WIDTH / 4u) + at.x] += input[at.y * (WIDTH / 4u) + at.x];
    }
}
