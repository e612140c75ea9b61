// Draws a token from each part of the vocabulary, so that the best of those is a draw from all of it.
// The filters apply in the reference's order: temperature, top-k, top-p, min-p.
#include common/scramble
#include common/spans
#include sampling/search

@bind var<storage, read_write> drawn: array<Best>;

// The best of log weight plus Gumbel noise is a draw from the weights.
fn gumbel(stream: u32, token: u32) -> f32 {
    let u = (f32(scramble(scramble(token) ^ stream) >> 1u) + 0.5) * 0x1p-31f;
    // The noise is largest for the smallest u, where log(1 - u) has no accuracy left.
    let wait = select(-log(max(1.0 - u, 1e-9)), u * (1.0 + u * (0.5 + u / 3.0)), u < 0.03);
    return -log(wait);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let search = resume(thread);
    let stream = scramble(scramble(scramble(settings.seed.x) ^ settings.seed.y) + spans.position + 1u);
    var best = NONE;
    for (var token = group.x * THREADS + thread; token < VOCABULARY; token += PARTS * THREADS) {
        let gap = gap_of(scores[token], search.top);
        if fixed_gap(gap) <= search.widest && (gap == 0.0 || exp(-gap) >= settings.min_p) {
            best = better(best, Best(gumbel(stream, token) - gap, token));
        }
    }
    best = group_best(thread, best);
    if thread == 0u {
        drawn[group.x] = best;
    }
}
