// One input row times a matrix, for decoding. A workgroup takes GROUP_QUADS quads of the matrix,
// and LANES threads share a quad, each taking every LANES-th block.
//
// With NORM the input is RMS-normalized on the way: the gain is applied as it is read, and the
// factor 1 / rms, which is the same for every term, is applied to the sum.
#include linear/common
#if NORM
@bind var<storage> gain: array<vec4f>;
#endif

const THREADS = LANES * GROUP_QUADS;

#if STAGED
// A block of input for each lane. Nine entries a block put the lanes on different memory banks.
var<workgroup> staged: array<vec4f, LANES * 9u>;
var<workgroup> sums: array<vec4f, THREADS>;
var<workgroup> all_squares: array<f32, THREADS>;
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
    var sum = vec4f();
#for p in PACKETS
    {
        let rows = load_quad(quad, block * PACKETS + $p);
#for i in FOURS
#if STAGED
        sum = multiply_add(unpack_quad(rows, $i), staged[lane * 9u + $p * FOURS + $i], sum);
#else
        sum = multiply_add(unpack_quad(rows, $i), read_input(block * 8u + $p * FOURS + $i), sum);
#endif
#endfor
    }
#endfor
    return sum * block_scales(quad, block);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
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
    sums[thread] = sum;
    all_squares[thread] = dot(squares, vec4f(1.0));
    workgroupBarrier();
    // Each lane adds a column of the squares; the first then adds the lanes.
    var square_sum = 0.0;
#if NORM
    for (var other = lane; other < THREADS; other += LANES) {
        square_sum += all_squares[other];
    }
    workgroupBarrier();
    all_squares[thread] = square_sum;
    workgroupBarrier();
#endif
    if lane != 0u {
        return;
    }
    for (var other = 1u; other < LANES; other++) {
        sum += sums[thread + other];
#if NORM
        square_sum += all_squares[thread + other];
#endif
    }
#else
    for (var block = 0u; block < BLOCKS; block++) {
        sum += block_product(quad, block, 0u);
    }
    let square_sum = dot(squares, vec4f(1.0));
#endif

#if NORM
    sum *= inverseSqrt(square_sum / f32(WIDTH) + EPSILON);
#endif
    if wanted < QUADS {
        finish(0u, quad, sum);
    }
}
