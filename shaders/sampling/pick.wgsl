// Picks the next token and sets up the step that reads it, so that the host need not wait.
// The filters apply in the reference's order: temperature, top-k, top-p, min-p.
#include common/scramble
#include common/span
#include sampling/common
#include sampling/cutoff

@bind var<storage> scores: array<f32>;
@bind var<storage, read_write> history: array<History>;
@bind var<storage> parts: array<Best>;
@bind var<storage, read_write> span: Span;
@bind var<storage, read_write> ids: array<u32>;

// The best of log weight plus Gumbel noise is a draw from the weights.
fn gumbel(stream: u32, token: u32) -> f32 {
    let u = (f32(scramble(scramble(token) ^ stream) >> 1u) + 0.5) * 0x1p-31f;
    // The noise is largest for the smallest u, where log(1 - u) has no accuracy left.
    let wait = select(-log(max(1.0 - u, 1e-9)), u * (1.0 + u * (0.5 + u / 3.0)), u < 0.03);
    return -log(wait);
}

fn draw(thread: u32, top: f32, position: u32) -> Best {
    var widest = FAR - 1u;
    let limits_count = settings.top_k != 0u;
    if limits_count || settings.top_p < 1.0 {
        let kept = find_cutoff(thread, top, select(0xffffffffu, settings.top_k, limits_count), 3e38);
        widest = kept.gap;
        if settings.top_p < 1.0 {
            widest = min(widest, find_cutoff(thread, top, 0xffffffffu, settings.top_p * kept.weight).gap);
        }
    }
    let stream = scramble(scramble(scramble(settings.seed.x) ^ settings.seed.y) + position);
    var best = NONE;
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        let gap = gap_of(scores[token], top);
        if fixed_gap(gap) <= widest && (gap == 0.0 || exp(-gap) >= settings.min_p) {
            best = better(best, Best(gumbel(stream, token) - gap, token));
        }
    }
    return group_best(thread, best);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let position = span.position + span.rows;
    var best = NONE;
    for (var part = thread; part < PARTS; part += THREADS) {
        best = better(best, parts[part]);
    }
    best = group_best(thread, best);
    var token = best.token;
    if settings.temperature > 0.0 {
        token = select(draw(thread, best.score, position).token, token, token >= VOCABULARY);
    }
    storageBarrier();
    if thread == 0u {
        ids[0] = token;
        span.rows = 1u;
        if token < VOCABULARY {
            history[token].seen += 2u;
        }
        span.position = position;
    }
}
