// One pass of Pillow's resampling, along either axis, in the same integer arithmetic.
// A pixel is a word with red in the lowest byte.
struct Pass {
    // The pixels to write: their size, where the first lies in `output`, and the length of a row there.
    size: vec2u,
    output_start: u32,
    output_width: u32,
    source_width: u32,
    vertical: u32,
    // Entries of `filters` for each output position.
    filter_stride: u32,
}

@bind var<uniform> job: Pass;
@bind var<storage> source: array<u32>;
// For each output position: its first source position, a count, and that many 22-bit weights.
@bind var<storage> filters: array<i32>;
@bind var<storage, read_write> output: array<u32>;

@compute @workgroup_size(SIDE, SIDE)
fn main(@builtin(global_invocation_id) at: vec3u) {
    if any(at.xy >= job.size) {
        return;
    }
    let vertical = job.vertical != 0u;
    let start = select(at.x, at.y, vertical) * job.filter_stride;
    let step = select(1u, job.source_width, vertical);
    let first = select(at.y * job.source_width, at.x, vertical) + u32(filters[start]) * step;
    let count = u32(filters[start + 1u]);

    var sum = vec3i(1 << 21u);
    for (var tap = 0u; tap < count; tap++) {
        let pixel = (vec3u(source[first + tap * step]) >> vec3u(0u, 8u, 16u)) & vec3u(255u);
        sum += vec3i(pixel) * filters[start + 2u + tap];
    }
    let level = vec3u(clamp(sum >> vec3u(22u), vec3i(0), vec3i(255)));
    output[job.output_start + at.y * job.output_width + at.x] = level.r | (level.g << 8u) | (level.b << 16u);
}
