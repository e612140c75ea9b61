// The matrix holds the query rows, then the key rows, then the value rows. Queries stay f32; keys
// and values go to their slot of the cache (see attention/cache.wgsl).
#include common/halves

@bind var<storage, read_write> queries: array<vec4f>;
@bind var<storage, read_write> keys: array<vec2u>;
@bind var<storage, read_write> values: array<vec2u>;
#if ROTARY
// For each row, (cos, sin) for each pair of adjacent dimensions of a head.
@bind var<storage> rotations: array<vec4f>;
#endif

const HEAD_QUADS = HEAD_SIZE / 4u;
const QUERY_QUADS = HEADS * HEAD_QUADS;
const KEY_QUADS = KV_HEADS * HEAD_QUADS;

fn store(row: u32, quad: u32, value: vec4f) {
    let slot = slot_of(row) % CAPACITY;
    var turned = value;
#if ROTARY
    if quad < QUERY_QUADS + KEY_QUADS {
        let turn = rotations[row * HEAD_QUADS + quad % HEAD_QUADS];
        turned = value * turn.xxzz + value.yxwz * turn.yyww * vec4f(-1.0, 1.0, -1.0, 1.0);
    }
#endif
    if quad < QUERY_QUADS {
        queries[row * QUERY_QUADS + quad] = turned;
        return;
    }
    let head = (quad - QUERY_QUADS) / HEAD_QUADS;
    let at = ((state_of(row) * KV_HEADS + head % KV_HEADS) * CAPACITY + slot) * HEAD_QUADS + quad % HEAD_QUADS;
    let halves = to_halves(turned);
    if head < KV_HEADS {
        keys[at] = halves;
    } else {
        values[at] = halves;
    }
}
