// One pass of the search in search.wgsl. A workgroup counts its part of the vocabulary.
#include sampling/search

@bind var<storage, read_write> next: Progress;

// Weights are summed in fixed point, since WGSL has no float atomics. The low and high halves of
// each have their own sums, which cannot overflow for a vocabulary of up to 2^20 tokens.
const WEIGHT_UNITS = 16777216.0;

var<workgroup> counts: array<atomic<u32>, 256>;
var<workgroup> weights_low: array<atomic<u32>, 256>;
var<workgroup> weights_high: array<atomic<u32>, 256>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    for (var bin = thread; bin < 256u; bin += THREADS) {
        atomicStore(&counts[bin], 0u);
        atomicStore(&weights_low[bin], 0u);
        atomicStore(&weights_high[bin], 0u);
    }
    // Its barrier also comes between the clearing and the counting.
    let search = resume(thread);
    let shift = 16u - 8u * (previous.passes % 3u);
    for (var token = group.x * THREADS + thread; token < VOCABULARY; token += PARTS * THREADS) {
        let gap = gap_of(scores[token], search.top);
        let digits = fixed_gap(gap) >> shift;
        if digits >> 8u == search.cutoff.gap {
            let units = u32(exp(-gap) * WEIGHT_UNITS + 0.5);
            atomicAdd(&counts[digits & 255u], 1u);
            if units != 0u {
                atomicAdd(&weights_low[digits & 255u], units & 0xfffu);
                atomicAdd(&weights_high[digits & 255u], units >> 12u);
            }
        }
    }
    workgroupBarrier();
    for (var bin = thread; bin < 256u; bin += THREADS) {
        let units = f32(atomicLoad(&weights_high[bin])) * 4096.0 + f32(atomicLoad(&weights_low[bin]));
        next.bins[group.x * 256u + bin] = Bin(atomicLoad(&counts[bin]), units / WEIGHT_UNITS);
    }
    if group.x == 0u && thread == 0u {
        next.passes = previous.passes + 1u;
        next.search = search;
    }
}
