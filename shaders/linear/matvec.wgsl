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
var<workgroup> staged: array<vec4f, LANES * 9u>;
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

fn block_product(quad: u32, block: u32, lane: u32) -> vec4f {
    // For the block's two halves, where those have a scale each.
    var sums: array<vec4f, 2>;
    var inputs = vec4f();
#for p in PACKETS
    let rows$p = load_quad(quad, block * PACKETS + $p);
#for i in FOURS
    {
#if STAGED
        let x = staged[lane * 9u + $p * FOURS + $i];
#else
        let x = read_input(block * 8u + $p * FOURS + $i);
#endif
#if TWO_SCALES
        sums[$i / 4u] = multiply_add(unpack_quad(rows$p, $i), x, sums[$i / 4u]);
#else
        sums[0] = multiply_add(unpack_quad(rows$p, $i), x, sums[0]);
#endif
#if OFFSET
        inputs += x;
#endif
    }
#endfor
#endfor
    let scales = block_scales(quad, block);
    var sum = sums[0] * scales.first;
#if TWO_SCALES
    sum += sums[1] * scales.second;
#endif
#if OFFSET
    sum += dot(inputs, vec4f(1.0)) * scales.offset;
#endif
    return sum;
}

#include common/main
    let lane = thread % LANES;
    let wanted = group.x * GROUP_QUADS + thread / LANES;
    let quad = min(wanted, QUADS - 1u);
    var sum = vec4f();

#if STAGED
    for (var first = 0u; first < BLOCKS; first += LANES) {
        for (var four = thread; four < min(LANES, BLOCKS - first) * 8u; four += THREADS) {
            staged[four + four / 8u] = read_input(first * 8u + four);
        }
        workgroupBarrier();
        if first + lane < BLOCKS {
            sum += block_product(quad, first + lane, lane);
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
        sum += block_product(quad, block, 0u);
    }
#endif

#if NORM
    sum *= inverseSqrt(dot(squares, vec4f(1.0)) / f32(WIDTH) + EPSILON);
#endif
    if wanted < QUADS && lane == 0u {
        finish(0u, quad, sum);
    }
}
