// Attention for one row. A workgroup takes one split of the keys for GROUP_HEADS query heads that
// share a kv head, so the cache is read once for all of them. A lone split writes the output;
// several leave partial results for merge.wgsl.
//
// For each tile of keys, a thread first scores whole keys. Then the threads regroup as STRIPES
// stripes of OCTETS threads: a stripe sums the values of every STRIPES-th key under its own
// running softmax. The stripes are merged at the end.
#include attention/cache
#include attention/splits

@bind var<storage, read_write> partials: array<vec4f>;

const THREADS = STRIPES * OCTETS;

var<workgroup> scores: array<array<f32, TILE>, GROUP_HEADS>;
var<workgroup> stripe_sums: array<mat2x4f, THREADS>;
var<workgroup> stripe_weights: array<vec2f, STRIPES>;

fn score_key(first_head: u32, slot: u32, place: u32) {
    var product = array<vec4f, GROUP_HEADS>();
    for (var octet = 0u; octet < OCTETS; octet++) {
        let key = unpack_octet(keys[slot * OCTETS + octet]);
        let at = first_head * HEAD_FOURS + octet * 2u;
#for h in GROUP_HEADS
        product[$h] = fma(queries[at + $h * HEAD_FOURS + 1u], key[1], fma(queries[at + $h * HEAD_FOURS], key[0], product[$h]));
#endfor
    }
#for h in GROUP_HEADS
    scores[$h][place] = dot(product[$h], vec4f(SCALE));
#endfor
}

fn merge_stripes(thread: u32, head: u32, split: u32, splits: u32, own_sum: mat2x4f, own_weight: vec2f) {
    stripe_sums[thread] = own_sum;
    if thread % OCTETS == 0u {
        stripe_weights[thread / OCTETS] = own_weight;
    }
    workgroupBarrier();
    if thread < OCTETS {
        var top = MASKED;
        for (var stripe = 0u; stripe < STRIPES; stripe++) {
            top = max(top, stripe_weights[stripe].x);
        }
        var sum = mat2x4f();
        var total = 0.0;
        for (var stripe = 0u; stripe < STRIPES; stripe++) {
            let fade = exp2(stripe_weights[stripe].x - top);
            sum += stripe_sums[stripe * OCTETS + thread] * fade;
            total += stripe_weights[stripe].y * fade;
        }
        if splits == 1u {
            output[head * HEAD_FOURS + thread * 2u] = sum[0] / total;
            output[head * HEAD_FOURS + thread * 2u + 1u] = sum[1] / total;
        } else {
            let start = partial_start(head, split);
            partials[start + thread * 2u] = sum[0];
            partials[start + thread * 2u + 1u] = sum[1];
            if thread == 0u {
                partials[start + HEAD_FOURS] = vec4f(top, total, 0.0, 0.0);
            }
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_head = group.x * GROUP_HEADS;
    let cache = first_head / SHARING * CAPACITY;
    let length = $MASK(0u);
    let splits = split_count(length);
    let share = (length + splits - 1u) / splits;
    let end = min((group.y + 1u) * share, length);
    let stripe = thread / OCTETS;

    var sum: array<mat2x4f, GROUP_HEADS>;
    var top: array<f32, GROUP_HEADS>;
    var total: array<f32, GROUP_HEADS>;
#for h in GROUP_HEADS
    top[$h] = MASKED;
#endfor

    for (var first = group.y * share; first < end; first += TILE) {
        let count = min(TILE, end - first);
        for (var key = thread; key < count; key += THREADS) {
            score_key(first_head, cache + first + key, key);
        }
        workgroupBarrier();

        var new_top = top;
        for (var key = stripe; key < count; key += STRIPES) {
#for h in GROUP_HEADS
            new_top[$h] = max(new_top[$h], scores[$h][key]);
#endfor
        }
#for h in GROUP_HEADS
        sum[$h] *= exp2(top[$h] - new_top[$h]);
        total[$h] *= exp2(top[$h] - new_top[$h]);
#endfor
        top = new_top;
        for (var key = stripe; key < count; key += STRIPES) {
            let value = unpack_octet(values[(cache + first + key) * OCTETS + thread % OCTETS]);
#for h in GROUP_HEADS
            {
                let weight = exp2(scores[$h][key] - top[$h]);
                sum[$h] += value * weight;
                total[$h] += weight;
            }
#endfor
        }
        workgroupBarrier();
    }

#for h in GROUP_HEADS
    merge_stripes(thread, first_head + $h, group.y, splits, sum[$h], vec2f(top[$h], total[$h]));
#endfor
}
