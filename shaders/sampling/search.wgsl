// Top-k and top-p without sorting: a radix search for the worst token that is kept.
//
// A token's gap is (best score - its score) / temperature, so its weight is exp(-gap). Gaps are
// compared as 24-bit fixed-point numbers, a byte at a time. Tokens with equal gaps stand or fall
// together, and those past GAP_LIMIT (weight 1e-14) are never drawn.
//
// A search is three passes of count.wgsl, and top-k's comes before top-p's. A pass sorts tokens into
// 256 bins by the next byte. The following dispatch reads those bins, and so learns that byte.
#include sampling/common

const GAP_LIMIT = 32.0;
const GAP_UNITS = 524288.0;
const WIDEST_GAP = 0xffffffu;

// The bytes of the gap that are known, and the number and weight of the tokens with smaller gaps.
struct Cutoff {
    gap: u32,
    count: u32,
    weight: f32,
}

struct Search {
    cutoff: Cutoff,
    // The best score.
    top: f32,
    // The weight of the tokens that top-p chooses among.
    total: f32,
    // The searches that have ended keep the tokens with a gap of at most this.
    widest: u32,
}

struct Bin {
    count: u32,
    weight: f32,
}

// What a pass leaves. scan.wgsl starts it, by setting `passes` to 0.
struct Progress {
    passes: u32,
    search: Search,
    // Indexed [part][bin].
    bins: array<Bin>,
}

@bind var<storage> scores: array<f32>;
@bind var<storage> parts: array<Best>;
@bind var<storage> previous: Progress;

var<workgroup> bins: array<Bin, 256>;

fn gap_of(score: f32, top: f32) -> f32 {
    return min((top - score) / settings.temperature, GAP_LIMIT);
}

fn fixed_gap(gap: f32) -> u32 {
    return u32(gap * GAP_UNITS);
}

// Appends to the gap the first bin that reaches a goal. Its tokens count only on the last byte.
fn walk_bins(start: Cutoff, goal: Bin, last: bool) -> Cutoff {
    var before = Cutoff(start.gap << 8u, start.count, start.weight);
    var through = before;
    for (var bin = 0u; bin < 256u; bin++) {
        through = Cutoff(before.gap, before.count + bins[bin].count, before.weight + bins[bin].weight);
        if through.count >= goal.count || through.weight >= goal.weight || bin == 255u {
            break;
        }
        before = Cutoff(through.gap + 1u, through.count, through.weight);
    }
    if last {
        return through;
    }
    return before;
}

fn add_up_parts(thread: u32) {
    for (var bin = thread; bin < 256u && previous.passes > 0u; bin += THREADS) {
        var sum = Bin();
        for (var part = 0u; part < PARTS; part++) {
            let counted = previous.bins[part * 256u + bin];
            sum = Bin(sum.count + counted.count, sum.weight + counted.weight);
        }
        bins[bin] = sum;
    }
    workgroupBarrier();
}

// The search, with what the previous pass counted. Every thread of every workgroup comes to the same.
fn resume(thread: u32) -> Search {
    add_up_parts(thread);
    if previous.passes == 0u {
        var top = NONE.score;
        for (var part = 0u; part < PARTS; part++) {
            top = max(top, parts[part].score);
        }
        return Search(Cutoff(), top, 0.0, WIDEST_GAP);
    }
    var search = previous.search;
    for (var bin = 0u; bin < 256u && previous.passes == 1u; bin++) {
        search.total += bins[bin].weight;
    }
    var goal = Bin(0xffffffffu, settings.top_p * search.total);
    if settings.top_k != 0u && previous.passes <= 3u {
        goal = Bin(settings.top_k, 3e38);
    }
    let ends = previous.passes % 3u == 0u;
    search.cutoff = walk_bins(search.cutoff, goal, ends);
    if ends {
        search = Search(Cutoff(), search.top, search.cutoff.weight, min(search.widest, search.cutoff.gap));
    }
    return search;
}
