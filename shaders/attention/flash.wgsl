// Attention for many rows, with a running softmax over tiles of 8 keys: no score matrix exists.
//
// A workgroup takes one head. LANES threads split the head's dimensions, LANE_OCTETS each, and
// hold them in registers for THREAD_ROWS rows. STAGED passes each tile through workgroup memory,
// where the lanes also add their partial scores. Without it there is one lane and no barrier.
//
// With BATCHED, each run of STRIDE rows is a picture's tile, which sees only its own keys. Those are
// KEY_STRIDE slots apart. A stride of 0 stands for `span.keys`.
#include attention/cache

const THREADS = LANES * ROW_THREADS;
const GROUP_ROWS = ROW_THREADS * THREAD_ROWS;

#if STAGED
var<workgroup> key_tile: array<mat2x4f, 8u * OCTETS>;
var<workgroup> value_tile: array<mat2x4f, 8u * OCTETS>;
var<workgroup> partial_scores: array<mat2x4f, THREAD_ROWS * THREADS>;
#endif

// Always true, since a head has at most 16 octets, but a compiler cannot tell. On a CPU, the branch
// keeps it from interleaving the whole tile's arithmetic and spilling every register.
fn fence(length: u32, index: u32) -> bool {
#if STAGED
    return true;
#else
    return length * 16u > index;
#endif
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = group.x;
#if BATCHED
    let stride = select(STRIDE, span.keys, STRIDE == 0u);
    let groups = (stride + GROUP_ROWS - 1u) / GROUP_ROWS;
    let tile = group.y / groups;
    let first_key = tile * select(KEY_STRIDE, span.keys, KEY_STRIDE == 0u);
    let end = (tile + 1u) * stride;
    let group_row = tile * stride + group.y % groups * GROUP_ROWS;
#else
    let first_key = 0u;
    let end = span.rows;
    let group_row = group.y * GROUP_ROWS;
#endif
    let cache = head / SHARING * CAPACITY + first_key;
    // Neighbouring threads have the same lane, so that they read the same entry of a tile.
    let first_octet = select(thread / ROW_THREADS, 0u, LANES == 1u) * LANE_OCTETS;
    let first_row = group_row + thread % ROW_THREADS * THREAD_ROWS;
    // Under every mask, the first or the last row of the workgroup sees the most keys.
    let length = max($MASK(group_row), $MASK(group_row + GROUP_ROWS - 1u));

    var query: array<array<mat2x4f, LANE_OCTETS>, THREAD_ROWS>;
    var sum: array<array<mat2x4f, LANE_OCTETS>, THREAD_ROWS>;
    var top: array<f32, THREAD_ROWS>;
    var total: array<f32, THREAD_ROWS>;
#for m in THREAD_ROWS
    {
        let at = (min(first_row + $m, end - 1u) * HEADS + head) * HEAD_FOURS + first_octet * 2u;
#for o in LANE_OCTETS
        query[$m][$o] = mat2x4f(queries[at + 2u * $o], queries[at + 2u * $o + 1u]) * SCALE;
#endfor
        top[$m] = MASKED;
    }
#endfor

    for (var first = 0u; first < length; first += 8u) {
        // A slot past the end may hold anything, even NaN, so the last one is read in its place.
#if STAGED
        for (var at = thread; at < 8u * OCTETS; at += THREADS) {
            let source = (cache + min(first + at / OCTETS, length - 1u)) * OCTETS + at % OCTETS;
            key_tile[at] = unpack_octet(keys[source]);
            value_tile[at] = unpack_octet(values[source]);
        }
        workgroupBarrier();
#endif

        var score: array<mat2x4f, THREAD_ROWS>;
#for k in 8
        if fence(length, $k) {
            var product: array<vec4f, THREAD_ROWS>;
#for o in LANE_OCTETS
            {
#if STAGED
                let key = key_tile[$k * OCTETS + first_octet + $o];
#else
                let key = unpack_octet(keys[(cache + min(first + $k, length - 1u)) * OCTETS + $o]);
#endif
#for m in THREAD_ROWS
                product[$m] = fma(query[$m][$o][1], key[1], fma(query[$m][$o][0], key[0], select(product[$m], vec4f(), $o == 0u)));
#endfor
            }
#endfor
#for m in THREAD_ROWS
            score[$m][$k / 4u][$k % 4u] = dot(product[$m], vec4f(1.0));
#endfor
        }
#endfor

#if STAGED
#for m in THREAD_ROWS
        partial_scores[$m * THREADS + thread] = score[$m];
        score[$m] = mat2x4f();
#endfor
        workgroupBarrier();
        for (var other = thread % ROW_THREADS; other < THREADS; other += ROW_THREADS) {
#for m in THREAD_ROWS
            score[$m] += partial_scores[$m * THREADS + other];
#endfor
        }
#endif

        // The scores become weights, and what was summed so far is rescaled to the new maximum.
#for m in THREAD_ROWS
        {
            let visible = vec4u($MASK(first_row + $m));
            let low = select(vec4f(MASKED), score[$m][0], first + vec4u(0u, 1u, 2u, 3u) < visible);
            let high = select(vec4f(MASKED), score[$m][1], first + vec4u(4u, 5u, 6u, 7u) < visible);
            let pairs = max(low, high);
            let new_top = max(top[$m], max(max(pairs.x, pairs.y), max(pairs.z, pairs.w)));
            let fade = exp2(top[$m] - new_top);
            top[$m] = new_top;
            score[$m] = mat2x4f(exp2(low - new_top), exp2(high - new_top));
            total[$m] = total[$m] * fade + dot(score[$m][0] + score[$m][1], vec4f(1.0));
#for o in LANE_OCTETS
            sum[$m][$o] *= fade;
#endfor
        }
#endfor

#for o in LANE_OCTETS
        if fence(length, $o) {
#for k in 8
#if STAGED
            let value$k = value_tile[$k * OCTETS + first_octet + $o];
#else
            let value$k = unpack_octet(values[(cache + min(first + $k, length - 1u)) * OCTETS + $o]);
#endif
#for m in THREAD_ROWS
            sum[$m][$o][0] = fma(value$k[0], vec4f(score[$m][$k / 4u][$k % 4u]), sum[$m][$o][0]);
            sum[$m][$o][1] = fma(value$k[1], vec4f(score[$m][$k / 4u][$k % 4u]), sum[$m][$o][1]);
#endfor
#endfor
        }
#endfor
#if STAGED
        workgroupBarrier();
#endif
    }

#for m in THREAD_ROWS
    if first_row + $m < end {
        let at = ((first_row + $m) * HEADS + head) * HEAD_FOURS + first_octet * 2u;
#for o in LANE_OCTETS
        output[at + 2u * $o] = sum[$m][$o][0] / total[$m];
        output[at + 2u * $o + 1u] = sum[$m][$o][1] / total[$m];
#endfor
    }
#endfor
}
