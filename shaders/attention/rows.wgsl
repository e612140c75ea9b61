// What both forms of flash attention share. A workgroup takes GROUP_ROWS rows of one head, and keeps a
// running softmax over 8 keys at a time, so no score matrix exists.
//
// Each span has workgroups of its own, in the order of the list.
#include attention/cache

const GROUP_ROWS = ROW_THREADS * THREAD_ROWS;

// A workgroup's share of the work.
struct Share {
    head: u32,
    first_row: u32,
    // Rows from here on do not exist, or belong to the next span.
    end_row: u32,
    // The first slot that any of its rows sees. Its keys are counted from there.
    first_slot: u32,
    // The most keys that any of its rows sees.
    keys: u32,
    // A row sees its own number plus this many, up to `keys`. The sum wraps round.
    lead: u32,
}

fn share_of(piece: vec3u) -> Share {
    let group = spans.first_group + piece.xy;
    // The workgroup's span, that span's first row, and the workgroup's first row within it.
    var index = 0u;
    var start = 0u;
    var skipped = group.y * GROUP_ROWS;
    for (; index < 15u && skipped >= spans.list[index].rows; index++) {
        let rows = spans.list[index].rows;
        start += rows;
        skipped -= (rows + GROUP_ROWS - 1u) / GROUP_ROWS * GROUP_ROWS;
    }
    let span = spans.list[index];
    let unseen = keys_before_window(span.first_key, start + skipped);
    let most_keys = min(span.keys, span.first_row_keys + skipped + GROUP_ROWS - 1u);
    return Share(group.x, start + skipped, start + span.rows, span.first_key + unseen, most_keys - unseen, span.first_row_keys - start - unseen);
}

// The first key that a row sees, and the one after its last.
fn keys_of(share: Share, row: u32) -> vec2u {
    return vec2u(keys_before_window(share.first_slot, row), min(share.keys, share.lead + row));
}

// Where a key lies. A slot past the end may hold anything, even NaN, so the last one is read in its place.
fn key_place(share: Share, key: u32) -> u32 {
    return place_of(state_of(0u) * KV_HEADS + share.head / SHARING, share.first_slot + min(key, share.keys - 1u));
}

// A row's running softmax.
struct Softmax {
    top: f32,
    total: f32,
}

// What 8 keys add to a row's output.
struct Weights {
    // A weight for each key.
    keys: mat2x4f,
    // The factor that brings the sums so far to the new maximum.
    fade: f32,
}

// Takes in a row's scores for the 8 keys from `first_key` on. `seen` is from `keys_of`.
fn weigh(softmax: ptr<function, Softmax>, seen: vec2u, first_key: u32, scores: mat2x4f) -> Weights {
    // The difference wraps round for a key before the first that is seen.
    let first = first_key - seen.x;
    let visible = vec4u(seen.y - seen.x);
    let low = select(vec4f(MASKED), scores[0], first + vec4u(0u, 1u, 2u, 3u) < visible);
    let high = select(vec4f(MASKED), scores[1], first + vec4u(4u, 5u, 6u, 7u) < visible);
    let pairs = max(low, high);
    let top = max((*softmax).top, max(max(pairs.x, pairs.y), max(pairs.z, pairs.w)));
    let weights = Weights(mat2x4f(exp2(low - top), exp2(high - top)), exp2((*softmax).top - top));
    *softmax = Softmax(top, (*softmax).total * weights.fade + dot(weights.keys[0] + weights.keys[1], vec4f(1.0)));
    return weights;
}
