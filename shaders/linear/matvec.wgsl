// One input row times a matrix, for decoding. A workgroup takes GROUP_QUADS quads of the matrix,
// and LANES threads share a quad, each taking every LANES-th block.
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
// A block of input for each lane. Nine entries a block put the lanes on different memory banks.
var<workgroup> staged: array<array<vec4f, 9>, LANES>;
#endif

var<private> squares: vec4f;

fn read_input(four: u32) -> vec4f {
    let x = input[within_row(four)];
#if NORM
    squares = fma(x, select(x, vec4f(), WIDTH % 32u != 0u && four >= WIDTH4), squares);
    return x * gain[within_row(four)];
#else
    return x;
#endif
}

// The `four`-th four inputs of a block.
fn block_input(block: u32, four: u32) -> vec4f {
#if STAGED
    return staged[block % LANES][four];
#else
    return read_input(block * 8u + four);
#endif
}

#include linear/block_$BLOCK

#include common/main
    let lane = thread % LANES;
    let wanted = group.x * GROUP_QUADS + thread / LANES;
    let quad = min(wanted, QUADS - 1u);
    var sum = vec4f();

#if STAGED
    for (var first = 0u; first < BLOCKS; first += LANES) {
        // The weights are on their way while the inputs are staged.
        let weights = load_block(quad, min(first + lane, BLOCKS - 1u));
        for (var four = thread; four < min(LANES, BLOCKS - first) * 8u; four += THREADS) {
            staged[four / 8u][four % 8u] = read_input(first * 8u + four);
        }
        workgroupBarrier();
        if first + lane < BLOCKS {
            sum += block_product(weights, first + lane);
        }
        workgroupBarrier();
    }
    sum = sum_across(thread, LANES, subgroup_size, sum);
#if NORM
    // Each input was read by one thread of the workgroup. Adding the runs of lanes first keeps both loops short.
    squares = sum_across(thread, LANES, subgroup_size, squares);
    terms[thread] = squares;
    workgroupBarrier();
    squares = vec4f();
    for (var other = 0u; other < THREADS; other += LANES) {
        squares += terms[other];
    }
#endif
#else
    for (var block = 0u; block < BLOCKS; block++) {
        sum += block_product(load_block(quad, block), block);
    }
#endif

#if NORM
    sum *= inverseSqrt(dot(squares, vec4f(1.0)) / f32(WIDTH) + EPSILON);
#endif
    if wanted < QUADS && lane == 0u {
        finish(0u, quad, sum);
    }
}
