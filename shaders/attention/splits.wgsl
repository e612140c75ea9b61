// It needs attention/window.

// How many keys a row sees. They are the last of its span's.
fn step_keys(row: u32) -> u32 {
    return spans.list[row].first_row_keys - keys_before_window(spans.list[row].first_key, row);
}

// Decode attention divides the keys among up to MAX_SPLITS workgroups. `Count::Splits` in the gpu
// crate applies the same rule to size the dispatch.
fn split_count(length: u32) -> u32 {
    return min((length + SPLIT_KEYS - 1u) / SPLIT_KEYS, MAX_SPLITS);
}

// A split leaves, for each head of each row, its unnormalized output and then (maximum score, total weight).
fn partial_start(head: u32, split: u32) -> u32 {
    return (head * MAX_SPLITS + split) * (HEAD_SIZE / 4u + 1u);
}
