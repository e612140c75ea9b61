// The first three fields mirror `Span` in the gpu crate.
struct Span {
    rows: u32,
    // The cache slot of the first row.
    position: u32,
    // For masks that take a number of keys.
    keys: u32,
    // A matmul or flash attention that would run too long is dispatched in pieces. This is the
    // workgroup at which the present piece starts.
    @align(16) first_group: vec2u,
}
