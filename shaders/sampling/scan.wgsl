// Finds the best logit in each of PARTS interleaved parts of the vocabulary.
#include sampling/common

@bind var<storage, read_write> parts: array<Best>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    var best = NONE;
    for (var token = group.x * THREADS + thread; token < VOCABULARY; token += PARTS * THREADS) {
        let logit = logits[token];
        // An infinity or NaN is told by its bits, since compilers may assume that there are none.
        // It wins, with an id outside the vocabulary, and so reaches the host.
        if (bitcast<u32>(logit) & 0x7f800000u) == 0x7f800000u {
            best = Best(3e38, VOCABULARY);
        } else {
            best = better(best, Best(logit, token));
        }
    }
    best = group_best(thread, best);
    if thread == 0u {
        parts[group.x] = best;
    }
}
