// Matmul on cooperative matrices of SIZE x SIZE, with f16 operands and f32 sums. Native back ends only.
//
// A workgroup takes GROUP_ROWS rows of GROUP_COLUMNS outputs, and each of four subgroups a quarter
// of that. THREADS is four times the adapter's widest subgroup; where a driver picks narrower ones,
// the further subgroups only help to stage.
enable wgpu_cooperative_matrix;
#include linear/common

alias Inputs = $MATRIX<f16, A>;
alias Weights = $MATRIX<f16, B>;
alias Sums = $MATRIX<f32, C>;

const GROUP_ROWS = 2u * DOWN * SIZE;
const GROUP_COLUMNS = 2u * ACROSS * SIZE;
// A block and 16 bytes, which puts neighbouring lines of a tile on other memory banks.
const LINE = 40u;

var<workgroup> input_tile: array<f16, GROUP_ROWS * LINE>;
var<workgroup> weight_tile: array<f16, GROUP_COLUMNS * LINE>;
// SIZE rows from the upper half of the workgroup's rows, and SIZE from the lower.
var<workgroup> results: array<f32, 2u * SIZE * GROUP_COLUMNS>;

fn stage(group: vec2u, thread: u32, block: u32) {
    for (var at = thread; at < GROUP_ROWS * 8u; at += THREADS) {
        let four = input_four(min(group.y * GROUP_ROWS + at / 8u, spans.rows - 1u), block * 8u + at % 8u);
#for k in 4
        input_tile[at / 8u * LINE + at % 8u * 4u + $k] = four[$k];
#endfor
    }
    // Two threads share a block of a row, so that a 4-bit matrix keeps as many busy as the inputs do.
    for (var at = thread; at < GROUP_COLUMNS * 2u; at += THREADS) {
        let quad = min(group.x * (GROUP_COLUMNS / 4u) + at / 8u, QUADS - 1u);
        let scales = block_scales(quad, block);
#for i in 4
        {
            let index = at % 2u * 4u + $i;
            let packet = load_packet(quad, at / 2u % 4u, block * PACKETS + index / FOURS);
            let four = Four(row_weights(packet, scales, at / 2u % 4u, index));
#for k in 4
            weight_tile[at / 2u * LINE + index * 4u + $k] = four[$k];
#endfor
        }
#endfor
    }
}

fn finish_rows(group: vec2u, thread: u32, first: u32) {
    for (var at = thread; at < 2u * SIZE * GROUP_COLUMNS / 4u; at += THREADS) {
        let line = at / (GROUP_COLUMNS / 4u);
        let row = group.y * GROUP_ROWS + line / SIZE * DOWN * SIZE + first + line % SIZE;
        let quad = group.x * (GROUP_COLUMNS / 4u) + at % (GROUP_COLUMNS / 4u);
        if row < spans.rows && quad < QUADS {
            finish(row, quad, vec4f(results[4u * at], results[4u * at + 1u], results[4u * at + 2u], results[4u * at + 3u]));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) piece: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let group = spans.first_group + piece.xy;
    let multiplies = subgroup < 4u;
    let half = subgroup / 2u;
    let first_column = subgroup % 2u * ACROSS * SIZE;
#for m in DOWN
#for n in ACROSS
    var sum$m$n = Sums();
#endfor
#endfor

    for (var block = 0u; block < BLOCKS; block++) {
        stage(group, thread, block);
        workgroupBarrier();
        for (var k = 0u; k < 32u && multiplies; k += SIZE) {
#for n in ACROSS
            let weights$n = coopLoad<Weights>(&weight_tile[(first_column + $n * SIZE) * LINE + k], LINE);
#endfor
#for m in DOWN
            let inputs$m = coopLoadT<Inputs>(&input_tile[(half * DOWN + $m) * SIZE * LINE + k], LINE);
#for n in ACROSS
            sum$m$n = coopMultiplyAdd(inputs$m, weights$n, sum$m$n);
#endfor
#endfor
        }
        workgroupBarrier();
    }

#for m in DOWN
    if multiplies {
#for n in ACROSS
        coopStoreT(sum$m$n, &results[half * SIZE * GROUP_COLUMNS + first_column + $n * SIZE], GROUP_COLUMNS);
#endfor
    }
    workgroupBarrier();
    finish_rows(group, thread, $m * SIZE);
    workgroupBarrier();
#endfor
}
