// Picks the next token from those of the parts, and leaves it where the next step reads it, so that the host need not wait.
#include sampling/common

@bind var<storage, read_write> history: array<History>;
@bind var<storage> parts: array<Best>;
@bind var<storage> drawn: array<Best>;
@bind var<storage, read_write> ids: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) part: u32) {
    let best = group_best(part, parts[part]).token;
    let best_drawn = group_best(part, drawn[part]).token;
    if part == 0u {
        // An id outside the vocabulary reports a logit that is not finite.
        let token = select(best, best_drawn, settings.temperature > 0.0 && best < VOCABULARY);
        ids[0] = token;
        if token < VOCABULARY {
            history[token].seen += 2u;
        }
    }
}
