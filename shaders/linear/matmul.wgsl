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
#include linear/tiles_$TILES
#else
fn quad_weights(rows: array<Packet, 4>, scales: Scales, i: u32) -> mat4x4f {
    let levels = unpack_quad(rows, i);
    // Only formats with one packet in a block have two scales.
    let scale = scale_of(scales, i);
    var weights = mat4x4f(levels[0] * scale, levels[1] * scale, levels[2] * scale, levels[3] * scale);
#if OFFSET
    weights += mat4x4f(scales.offset, scales.offset, scales.offset, scales.offset);
#endif
    return weights;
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
#if INT8
#for q in THREAD_QUADS
#for k in 8
        let w$q$k = weight_tile[$k * GROUP_QUADS + across + $q * QUAD_THREADS];
#endfor
        let scale$q = weight_scales[across + $q * QUAD_THREADS];
#endfor
#for m in THREAD_ROWS
        {
            let low = input_tile[(down + $m) * 2u];
            let high = input_tile[(down + $m) * 2u + 1u];
#for q in THREAD_QUADS
            let products$q = vec4i(
                dot_sixteen(w$q0u, low) + dot_sixteen(w$q4u, high),
                dot_sixteen(w$q1u, low) + dot_sixteen(w$q5u, high),
                dot_sixteen(w$q2u, low) + dot_sixteen(w$q6u, high),
                dot_sixteen(w$q3u, low) + dot_sixteen(w$q7u, high),
            );
            sums[$m][$q] = fma(vec4f(products$q), scale$q * input_scales[down + $m], sums[$m][$q]);
#endfor
        }
#endfor
#else
        for (var four = 0u; four < 8u; four++) {
#for q in THREAD_QUADS
            let w$q = staged_weights(four, across + $q * QUAD_THREADS);
#endfor
#for m in THREAD_ROWS
            let x$m = vec4f(input_tile[(down + $m) * 8u + four]);
#for q in THREAD_QUADS
            sums[$m][$q] = multiply_add(w$q, x$m, sums[$m][$q]);
#endfor
#endfor
        }
#endif
        workgroupBarrier();
    }
#else
    for (var packet = 0u; packet < ROW_PACKETS; packet++) {
#for q in THREAD_QUADS
        let quad$q = min(first_quad + $q * QUAD_THREADS, QUADS - 1u);
        let rows$q = load_quad(quad$q, packet);
        let scales$q = block_scales(quad$q, packet / PACKETS);
#endfor
        for (var first = 0u; first < FOURS; first += STEP) {
#for i in STEP
#for q in THREAD_QUADS
            let w$i$q = quad_weights(rows$q, scales$q, first + $i);
#endfor
#endfor
            // A branch for each row also keeps a CPU's compiler from interleaving all rows and spilling.
#for m in THREAD_ROWS
            if first_row + $m < span.rows {
#for i in STEP
                let x$i = input_four(first_row + $m, packet * FOURS + first + $i);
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
