// The outputs are keys alone or values alone, and go to their slot (see attention/cache.wgsl).
#include common/halves

@bind var<storage, read_write> output: array<vec2u>;

const HEAD_QUADS = HEAD_SIZE / 4u;

fn store(row: u32, quad: u32, value: vec4f) {
    let head = state_of(row) * (OUTPUTS / HEAD_SIZE) + quad / HEAD_QUADS;
    output[(head * CAPACITY + slot_of(row)) * HEAD_QUADS + quad % HEAD_QUADS] = to_halves(value);
}
