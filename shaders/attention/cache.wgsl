// Keys and values are f16, laid out [state][kv head][slot][dimension].
// Queries and outputs are f32, laid out [row][head][dimension].
#include attention/window

// Query heads that share a kv head.
const SHARING = HEADS / KV_HEADS;
// Scores are kept in units of log 2, for exp2.
const SCALE = 1.4426950409 / sqrt(f32(HEAD_SIZE));
// Stands for minus infinity, which WGSL does not promise to have.
const MASKED = -1e30;

// Where a slot of a kv head lies, counted through the kv heads of all states. Only with a window do slots count round.
fn place_of(kv_head: u32, slot: u32) -> u32 {
#if WINDOWED
    return kv_head * CAPACITY + slot % CAPACITY;
#else
    return kv_head * CAPACITY + slot;
#endif
}
