// The rows of a run, and the keys that they see. `lower/spans.rs` in the gpu crate writes this.

// Adjacent rows, which start where those of the span before end.
struct Span {
    rows: u32,
    // The first slot that its rows see, and the most slots that any of them does.
    first_key: u32,
    keys: u32,
    // How many its first row sees. Each further row sees one more, up to `keys`.
    first_row_keys: u32,
}

struct Spans {
    // The rows of all spans.
    rows: u32,
    // The cache slot of row 0.
    position: u32,
    // A matmul or flash attention that would run too long is dispatched in pieces. This is the
    // workgroup at which the present piece starts.
    first_group: vec2u,
    list: array<Span, 16>,
}

@bind var<uniform> spans: Spans;
