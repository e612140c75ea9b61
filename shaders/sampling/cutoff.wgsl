// Top-k and top-p without sorting: a radix search for the worst token that is kept.
//
// A token's gap is (best score - its score) / temperature, so its weight is exp(-gap). Gaps are
// compared as 24-bit fixed-point numbers, a byte at a time. Tokens with equal gaps stand or fall
// together, and those past GAP_LIMIT (weight 1e-14) are never drawn.
const GAP_LIMIT = 32.0;
const GAP_UNITS = 524288.0;
const FAR = 0x1000000u;
// Weights are summed in fixed point, since WGSL has no float atomics. The low and high halves of
// each have their own sums, which cannot overflow for a vocabulary of up to 2^20 tokens.
const WEIGHT_UNITS = 16777216.0;

var<workgroup> counts: array<atomic<u32>, 256>;
var<workgroup> weights_low: array<atomic<u32>, 256>;
var<workgroup> weights_high: array<atomic<u32>, 256>;
var<workgroup> found: Cutoff;

struct Cutoff {
    // Tokens with a gap of at most this are kept.
    gap: u32,
    // Their number and weight.
    count: u32,
    weight: f32,
}

fn gap_of(score: f32, top: f32) -> f32 {
    return min((top - score) / settings.temperature, GAP_LIMIT);
}

fn fixed_gap(gap: f32) -> u32 {
    return u32(gap * GAP_UNITS);
}

// The least gap at which the tokens kept reach `count` or `weight`, or else one that keeps all.
fn find_cutoff(thread: u32, top: f32, count: u32, weight: f32) -> Cutoff {
    // The bytes of the gap found so far, and the tokens with smaller gaps.
    var before = Cutoff(0u, 0u, 0.0);
    for (var level = 0u; level < 3u; level++) {
        let shift = 16u - 8u * level;
        for (var bin = thread; bin < 256u; bin += THREADS) {
            atomicStore(&counts[bin], 0u);
            atomicStore(&weights_low[bin], 0u);
            atomicStore(&weights_high[bin], 0u);
        }
        workgroupBarrier();
        for (var token = thread; token < VOCABULARY; token += THREADS) {
            let gap = gap_of(scores[token], top);
            let digits = fixed_gap(gap) >> shift;
            if digits >> 8u == before.gap {
                let units = u32(exp(-gap) * WEIGHT_UNITS + 0.5);
                atomicAdd(&counts[digits & 255u], 1u);
                if units != 0u {
                    atomicAdd(&weights_low[digits & 255u], units & 0xfffu);
                    atomicAdd(&weights_high[digits & 255u], units >> 12u);
                }
            }
        }
        workgroupBarrier();
        if thread == 0u {
            found = walk_bins(before, count, weight, level == 2u);
        }
        before = workgroupUniformLoad(&found);
    }
    return before;
}

// Appends to the gap the first bin that reaches a goal. Its tokens count only on the last level.
fn walk_bins(start: Cutoff, count: u32, weight: f32, last: bool) -> Cutoff {
    var before = Cutoff(start.gap << 8u, start.count, start.weight);
    for (var bin = 0u; bin < 256u; bin++) {
        let units = f32(atomicLoad(&weights_high[bin])) * 4096.0 + f32(atomicLoad(&weights_low[bin]));
        let through = Cutoff(before.gap, before.count + atomicLoad(&counts[bin]), before.weight + units / WEIGHT_UNITS);
        if through.count >= count || through.weight >= weight || bin == 255u {
            if last {
                return through;
            }
            break;
        }
        before = Cutoff(through.gap + 1u, through.count, through.weight);
    }
    return before;
}
