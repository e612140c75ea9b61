// The rows of a run, and the keys that they see. `lower/spans.rs` in the gpu crate writes this.

// Adjacent rows, which start where those of the span before end.
struct Span {
    @align(16) rows: u32,
    // Its sequence, and the slot of its first row there.
    state: u32,
    position: u32,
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

#if BATCH
const IS_BATCH = true;
#else
const IS_BATCH = false;
#endif

// In a batch, each row is a span in a state of its own. Otherwise all rows have one state, and their slots follow each other.
fn state_of(row: u32) -> u32 {
    return spans.list[select(0u, row, IS_BATCH)].state;
}

fn slot_of(row: u32) -> u32 {
    if IS_BATCH {
        return spans.list[row].position;
    }
    return spans.position + row;
}

// The number of rows that have the same state as any one row.
fn rows_in_a_state() -> u32 {
    return select(spans.rows, 1u, IS_BATCH);
}
