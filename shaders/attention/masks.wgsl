// `Mask` in the gpu crate. Each function gives how many of the first keys a row sees.
fn causal(row: u32) -> u32 {
    return span.position + min(row + 1u, span.rows);
}

fn bidirectional(row: u32) -> u32 {
    return span.position + span.rows;
}

fn cross_attention(row: u32) -> u32 {
    return span.keys;
}

fn padded(row: u32) -> u32 {
    return select(span.keys, span.rows, row < span.keys);
}
