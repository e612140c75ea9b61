// Attention for the rows of a step. A workgroup takes one split of one row's keys for GROUP_HEADS query heads that
// share a kv head, so the cache is read once for all of them. A lone split writes the output;
// several leave partial results for merge.wgsl.
//
// For each tile of keys, a thread first scores whole keys. Then the threads regroup as STRIPES
// stripes of OCTETS threads: a stripe sums the values of every STRIPES-th key under its own
// running softmax. The stripes are merged at the end.
#include attention/cache
#include attention/octets
#include attention/splits

@bind var<storage, read_write> partials: array<vec4f>;

const THREADS = STRIPES * OCTETS;
const SHARING_GROUPS = (SHARING + GROUP_HEADS - 1u) / GROUP_HEADS;
const STRIPE_FOURS = HEAD_FOURS + 1u;

var<workgroup> scores: array<array<f32, TILE>, GROUP_HEADS>;
// Indexed [stripe][head].
var<workgroup> stripe_tops: array<f32, STRIPES * GROUP_HEADS>;
// For each stripe, one head's sums and then its total weight.
var<workgroup> stripe_sums: array<vec4f, STRIPES * STRIPE_FOURS>;

fn score_key(first_head: u32, slot: u32, place: u32) {
    var product = array<vec4f, GROUP_HEADS>();
    // A span has one row. A compiler that knew the bound would keep every query in registers, and spill them.
    for (var first = 0u; first < OCTETS * spans.list[0].rows; first += OCTET_STEP) {
#for o in OCTET_STEP
        let key$o = keys[slot * OCTETS + first + $o];
#endfor
#for o in OCTET_STEP
        {
            let key = unpack_octet(key$o);
            let at = first_head * HEAD_FOURS + (first + $o) * 2u;
#for h in GROUP_HEADS
            product[$h] = fma(queries[at + $h * HEAD_FOURS + 1u], key[1], fma(queries[at + $h * HEAD_FOURS], key[0], product[$h]));
#endfor
        }
#endfor
    }
#for h in GROUP_HEADS
    scores[$h][place] = dot(product[$h], vec4f(SCALE));
#endfor
}

// Adds up the stripes of one head, whose maximum scores are in `stripe_tops`.
fn merge_stripes(thread: u32, h: u32, head: u32, split: u32, splits: u32, own_sum: mat2x4f, own_total: f32) {
    // As in `score_key`, this keeps the loops from being unrolled.
    let stripes = STRIPES * spans.list[0].rows;
    let own_stripe = thread / OCTETS;
    var top = MASKED;
    for (var stripe = 0u; stripe < stripes; stripe++) {
        top = max(top, stripe_tops[stripe * GROUP_HEADS + h]);
    }
    let fade = exp2(stripe_tops[own_stripe * GROUP_HEADS + h] - top);
    let start = own_stripe * STRIPE_FOURS;
    stripe_sums[start + thread % OCTETS * 2u] = own_sum[0] * fade;
    stripe_sums[start + thread % OCTETS * 2u + 1u] = own_sum[1] * fade;
    if thread % OCTETS == 0u {
        stripe_sums[start + HEAD_FOURS] = vec4f(own_total * fade);
    }
    workgroupBarrier();
    if thread < OCTETS {
        var sum = mat2x4f();
        var total = 0.0;
        for (var stripe = 0u; stripe < stripes; stripe++) {
            let at = stripe * STRIPE_FOURS;
            sum += mat2x4f(stripe_sums[at + thread * 2u], stripe_sums[at + thread * 2u + 1u]);
            total += stripe_sums[at + HEAD_FOURS].x;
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
    let row = select(0u, group.x / (KV_HEADS * SHARING_GROUPS), IS_BATCH);
    // Query heads are counted through all rows, and kv heads through all states.
    let shared_heads = group.x / SHARING_GROUPS * SHARING;
    let kv_head = state_of(row) * KV_HEADS + group.x / SHARING_GROUPS % KV_HEADS;
    // The last group of a kv head may reach back into the one before. It leaves the heads there unwritten.
    let first_own_head = shared_heads + group.x % SHARING_GROUPS * GROUP_HEADS;
    let first_head = min(first_own_head, shared_heads + SHARING - GROUP_HEADS);
    let length = step_keys(row);
    let first_slot = spans.list[row].first_key + spans.list[row].first_row_keys - length;
    let splits = split_count(length);
    // The longest row decides how many workgroups there are.
    if IS_BATCH && group.y >= splits {
        return;
    }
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
            score_key(first_head, place_of(kv_head, first_slot + first + key), key);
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
            let value = unpack_octet(values[place_of(kv_head, first_slot + first + key) * OCTETS + thread % OCTETS]);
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

    if thread % OCTETS == 0u {
#for h in GROUP_HEADS
        stripe_tops[stripe * GROUP_HEADS + $h] = top[$h];
#endfor
    }
    workgroupBarrier();
#for h in GROUP_HEADS
    if first_head + $h >= first_own_head {
        merge_stripes(thread, $h, first_head + $h, group.y, splits, sum[$h], total[$h]);
    }
#endfor
}
