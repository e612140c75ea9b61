// The rows of a decode step times a matrix. A workgroup takes GROUP_QUADS quads of the matrix for ROWS rows, which
// share one read of the weights. LANES threads share a quad, each taking every LANES-th block.
//
// With NORM the input is RMS-normalized on the way: the gain is applied as it is read, and the
// factor 1 / rms, which is the same for every term, is applied to the sum.
#include linear/common
#include common/sums
#if NORM
@bind var<storage> gain: array<vec4f>;
#endif

const THREADS = LANES * GROUP_QUADS;

#if STAGED
// For each row, a block of input for each lane. Nine entries a block put the lanes on different memory banks.
var<workgroup> staged: array<array<array<vec4f, 9>, LANES>, ROWS>;
#endif

// Where each row starts in the input.
var<private> starts: array<u32, ROWS>;
var<private> squares: array<vec4f, ROWS>;
var<private> sums: array<vec4f, ROWS>;

fn read_input(row: u32, four: u32) -> vec4f {
    let x = input[starts[row] + within_row(four)];
#if NORM
    squares[row] = fma(x, select(x, vec4f(), WIDTH % 32u != 0u && four >= WIDTH4), squares[row]);
    return x * gain[within_row(four)];
#else
    return x;
#endif
}

// The `four`-th four inputs of a block.
fn block_input(row: u32, block: u32, four: u32) -> vec4f {
#if STAGED
    return staged[row][block % LANES][four];
#else
    return read_input(row, block * 8u + four);
#endif
}

#include linear/block_$BLOCK

// Adds up what all threads have of a row's sum, and applies the norm.
fn whole_sum(thread: u32, subgroup_size: u32, own_sum: vec4f, own_squares: vec4f) -> vec4f {
    var sum = own_sum;
    var all_squares = own_squares;
#if STAGED
    sum = sum_across(thread, LANES, subgroup_size, sum);
#if NORM
    // Each input was read by one thread of the workgroup. Adding the runs of lanes first keeps both loops short.
    terms[thread] = sum_across(thread, LANES, subgroup_size, own_squares);
    workgroupBarrier();
    all_squares = vec4f();
    for (var other = 0u; other < THREADS; other += LANES) {
        all_squares += terms[other];
    }
#if BATCH
    workgroupBarrier();
#endif
#endif
#endif
#if NORM
    sum *= inverseSqrt(dot(all_squares, vec4f(1.0)) / f32(WIDTH) + EPSILON);
#endif
    return sum;
}

#include common/main
    // Workgroups with the same weights are adjacent, so that the second finds them in a cache.
    let first_row = select(0u, group.x * ROWS, IS_BATCH);
    let wanted = select(group.x, group.y, IS_BATCH) * GROUP_QUADS + thread / LANES;
    let quad = min(wanted, QUADS - 1u);
    let lane = thread % LANES;
#if BATCH
#for r in ROWS
    starts[$r] = min(first_row + $r, spans.rows - 1u) * WIDTH4;
#endfor
#endif

#if STAGED
    for (var first = 0u; first < BLOCKS; first += LANES) {
        // The weights are on their way while the inputs are staged.
        let weights = load_block(quad, min(first + lane, BLOCKS - 1u));
        for (var four = thread; four < min(LANES, BLOCKS - first) * 8u; four += THREADS) {
#for r in ROWS
            staged[$r][four / 8u][four % 8u] = read_input($r, first * 8u + four);
#endfor
        }
        workgroupBarrier();
        if first + lane < BLOCKS {
            add_block(weights, first + lane);
        }
        workgroupBarrier();
    }
#else
    for (var block = 0u; block < BLOCKS; block++) {
        add_block(load_block(quad, block), block);
    }
#endif

#for r in ROWS
    sums[$r] = whole_sum(thread, subgroup_size, sums[$r], squares[$r]);
#endfor
#for r in ROWS
    if wanted < QUADS && lane == 0u && ($r == 0u || first_row + $r < spans.rows) {
        finish(first_row + $r, quad, sums[$r]);
    }
#endfor
}
