// Mirrors `Span` in the gpu crate.
struct Span {
    rows: u32,
    // The cache slot of the first row.
    position: u32,
    // For masks that take a number of keys.
    keys: u32,
}
