// Mirrors `Sampling` in the plan crate.
struct Settings {
    // 0 picks the best token.
    temperature: f32,
    // 0 keeps every token.
    top_k: u32,
    top_p: f32,
    min_p: f32,
    seed: vec2u,
    presence_penalty: f32,
    frequency_penalty: f32,
    repetition_penalty: f32,
    // Whether `history` counts, and whether `allowed` does.
    flags: u32,
}

// Mirrors `History`.
struct History {
    bias: f32,
    // Twice the times that the token was picked, plus 1 if it is in the prompt.
    seen: u32,
}

// The best of some tokens.
struct Best {
    score: f32,
    token: u32,
}

const NONE = Best(-3e38, 0xffffffffu);

@bind var<uniform> settings: Settings;

var<workgroup> bests: array<Best, THREADS>;

// The lower id wins a tie, as in the reference's argmax.
fn better(a: Best, b: Best) -> Best {
    if b.score > a.score || (b.score == a.score && b.token < a.token) {
        return b;
    }
    return a;
}

fn group_best(thread: u32, own: Best) -> Best {
    bests[thread] = own;
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if thread < reach {
            bests[thread] = better(bests[thread], bests[thread + reach]);
        }
    }
    workgroupBarrier();
    let best = bests[0];
    workgroupBarrier();
    return best;
}
