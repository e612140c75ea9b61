// The rows that a run works on: how many, and the cache slot of the first.
struct Span {
    rows: u32,
    position: u32,
}
