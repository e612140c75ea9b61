// Turns logits into scores, and finds the best in each of PARTS interleaved parts of the vocabulary.
#include sampling/common

@bind var<storage> logits: array<f32>;
@bind var<storage> history: array<History>;
@bind var<storage> allowed: array<u32>;
@bind var<storage, read_write> scores: array<f32>;
@bind var<storage, read_write> parts: array<Best>;
// The first field of a `Progress` in search.wgsl.
@bind var<storage, read_write> passes: u32;

// Low enough never to be drawn, and finite when divided by any temperature.
const FORBIDDEN = -1e30;

fn score_of(token: u32, logit: f32) -> f32 {
    var score = logit;
    if (settings.flags & 1u) != 0u {
        let past = history[token];
        score += past.bias;
        if past.seen != 0u {
            score = select(score * settings.repetition_penalty, score / settings.repetition_penalty, score > 0.0);
        }
        if past.seen > 1u {
            score -= settings.presence_penalty + settings.frequency_penalty * f32(past.seen / 2u);
        }
    }
    if (settings.flags & 2u) != 0u {
        score = select(FORBIDDEN, score, ((allowed[token / 32u] >> (token % 32u)) & 1u) != 0u);
    }
    return score;
}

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
            let score = score_of(token, logit);
            scores[token] = score;
            best = better(best, Best(score, token));
        }
    }
    best = group_best(thread, best);
    if thread == 0u {
        parts[group.x] = best;
    }
    if group.x == 0u && thread == 0u {
        passes = 0u;
    }
}
