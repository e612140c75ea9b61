// What both forms of flash attention share. A workgroup takes GROUP_ROWS rows of one head, and keeps a
// running softmax over 8 keys at a time, so no score matrix exists.
//
// With BATCHED, each run of STRIDE rows is a picture's tile, which sees only its own keys. Those are
// KEY_STRIDE slots apart. A stride of 0 stands for `span.keys`.
#include attention/cache

const GROUP_ROWS = ROW_THREADS * THREAD_ROWS;

// A workgroup's share of the work.
struct Share {
    head: u32,
    first_row: u32,
    // Rows from here on do not exist, or belong to the next tile.
    end_row: u32,
    // Its first key's slot, counted through all kv heads.
    first_slot: u32,
    // The most keys that any of its rows sees.
    keys: u32,
}

fn share_of(piece: vec3u) -> Share {
    let group = span.first_group + piece.xy;
#if BATCHED
    let stride = select(STRIDE, span.keys, STRIDE == 0u);
    let groups = (stride + GROUP_ROWS - 1u) / GROUP_ROWS;
    let tile = group.y / groups;
    let first_key = tile * select(KEY_STRIDE, span.keys, KEY_STRIDE == 0u);
    let end_row = (tile + 1u) * stride;
    let first_row = tile * stride + group.y % groups * GROUP_ROWS;
#else
    let first_key = 0u;
    let end_row = span.rows;
    let first_row = group.y * GROUP_ROWS;
#endif
    // Under every mask, the first or the last row of the workgroup sees the most keys.
    let most_keys = max($MASK(first_row), $MASK(first_row + GROUP_ROWS - 1u));
    return Share(group.x, first_row, end_row, group.x / SHARING * CAPACITY + first_key, most_keys);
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

// Takes in a row's scores for the 8 keys from `first_key` on.
fn weigh(softmax: ptr<function, Softmax>, row: u32, first_key: u32, scores: mat2x4f) -> Weights {
    let visible = vec4u($MASK(row));
    let low = select(vec4f(MASKED), scores[0], first_key + vec4u(0u, 1u, 2u, 3u) < visible);
    let high = select(vec4f(MASKED), scores[1], first_key + vec4u(4u, 5u, 6u, 7u) < visible);
    let pairs = max(low, high);
    let top = max((*softmax).top, max(max(pairs.x, pairs.y), max(pairs.z, pairs.w)));
    let weights = Weights(mat2x4f(exp2(low - top), exp2(high - top)), exp2((*softmax).top - top));
    *softmax = Softmax(top, (*softmax).total * weights.fade + dot(weights.keys[0] + weights.keys[1], vec4f(1.0)));
    return weights;
}
