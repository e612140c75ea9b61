// The keys that a window hides.
#include common/spans

// How many of the keys from slot `first_key` on lie before a row's window.
fn keys_before_window(first_key: u32, row: u32) -> u32 {
#if WINDOWED
    return max(slot_of(row) + 1u, first_key + WINDOW) - first_key - WINDOW;
#else
    return 0u;
#endif
}
