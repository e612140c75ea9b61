// Many input rows times a matrix, for prefill and vision. A thread keeps THREAD_ROWS rows of
// THREAD_QUADS quads in registers; a workgroup is QUAD_THREADS threads across and ROW_THREADS down.
//
// STAGED passes each block of inputs and unpacked weights through workgroup memory. Without it
// there is no barrier, and with one thread down, all threads read the same inputs.
#include linear/common

const THREADS = QUAD_THREADS * ROW_THREADS;
const GROUP_QUADS = QUAD_THREADS * THREAD_QUADS;
const GROUP_ROWS = ROW_THREADS * THREAD_ROWS;

#if STAGED
// Indexed [row][four].
var<workgroup> input_tile: array<vec4f, GROUP_ROWS * 8u>;
// Indexed [four][row of the quad][quad], so that neighbouring threads use neighbouring entries.
var<workgroup> weight_tile: array<vec4f, 32u * GROUP_QUADS>;

fn stage(group: vec3u, thread: u32, block: u32) {
    for (var at = thread; at < GROUP_ROWS * 8u; at += THREADS) {
        let row = min(group.y * GROUP_ROWS + at / 8u, span.rows - 1u);
        input_tile[at] = input[row * WIDTH4 + within_row(block * 8u + at % 8u)];
    }
    for (var at = thread; at < 4u * GROUP_QUADS * PACKETS; at += THREADS) {
        let place = at % (4u * GROUP_QUADS);
        let part = at / (4u * GROUP_QUADS);
        let quad = min(group.x * GROUP_QUADS + place % GROUP_QUADS, QUADS - 1u);
        let packet = packets[(quad * 4u + place / GROUP_QUADS) * ROW_PACKETS + block * PACKETS + part];
        let scale = block_scales(quad, block)[place / GROUP_QUADS];
#for i in FOURS
        weight_tile[(part * FOURS + $i) * 4u * GROUP_QUADS + place] = unpack(packet, $i) * scale;
#endfor
    }
}

fn staged_weights(four: u32, quad: u32) -> mat4x4f {
    let at = four * 4u * GROUP_QUADS + quad;
    return transpose(mat4x4f(
        weight_tile[at],
        weight_tile[at + GROUP_QUADS],
        weight_tile[at + 2u * GROUP_QUADS],
        weight_tile[at + 3u * GROUP_QUADS],
    ));
}
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let across = thread % QUAD_THREADS;
    // Spelled out for one thread down, so that the compiler knows that rows are uniform.
    let down = select(thread / QUAD_THREADS, 0u, ROW_THREADS == 1u) * THREAD_ROWS;
    let first_quad = group.x * GROUP_QUADS + across;
    let first_row = group.y * GROUP_ROWS + down;
    var sums: array<array<vec4f, THREAD_QUADS>, THREAD_ROWS>;

#if STAGED
    for (var block = 0u; block < BLOCKS; block++) {
        stage(group, thread, block);
        workgroupBarrier();
        for (var four = 0u; four < 8u; four++) {
#for q in THREAD_QUADS
            let w$q = staged_weights(four, across + $q * QUAD_THREADS);
#endfor
#for m in THREAD_ROWS
            let x$m = input_tile[(down + $m) * 8u + four];
#for q in THREAD_QUADS
            sums[$m][$q] = multiply_add(w$q, x$m, sums[$m][$q]);
#endfor
#endfor
        }
        workgroupBarrier();
    }
#else
    for (var packet = 0u; packet < ROW_PACKETS; packet++) {
#for q in THREAD_QUADS
        let quad$q = min(first_quad + $q * QUAD_THREADS, QUADS - 1u);
        let rows$q = load_quad(quad$q, packet);
        let scale$q = block_scales(quad$q, packet / PACKETS);
#endfor
        for (var first = 0u; first < FOURS; first += STEP) {
#for i in STEP
#for q in THREAD_QUADS
            let raw$i$q = unpack_quad(rows$q, first + $i);
            let w$i$q = mat4x4f(raw$i$q[0] * scale$q, raw$i$q[1] * scale$q, raw$i$q[2] * scale$q, raw$i$q[3] * scale$q);
#endfor
#endfor
            // A branch for each row also keeps a CPU's compiler from interleaving all rows and spilling.
#for m in THREAD_ROWS
            if first_row + $m < span.rows {
#for i in STEP
                let x$i = input[(first_row + $m) * WIDTH4 + within_row(packet * FOURS + first + $i)];
#for q in THREAD_QUADS
                sums[$m][$q] = multiply_add(w$i$q, x$i, sums[$m][$q]);
#endfor
#endfor
            }
#endfor
        }
    }
#endif

    // The copy lets `sums` be indexed by constants alone, and so stay in registers, without
    // repeating the code of `finish` for each row. The loop's bound is not a constant for the same reason.
    var results = sums;
    for (var at = 0u; at < min(THREAD_ROWS, span.rows) * THREAD_QUADS; at++) {
        let row = first_row + at / THREAD_QUADS;
        let quad = first_quad + at % THREAD_QUADS * QUAD_THREADS;
        if row < span.rows && quad < QUADS {
            finish(row, quad, results[at / THREAD_QUADS][at % THREAD_QUADS]);
        }
    }
}
