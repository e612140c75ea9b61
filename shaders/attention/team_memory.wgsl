// How a team of flash.wgsl swaps values through workgroup memory. The two functions are called in
// turn, so the barrier of each also keeps the other's array from being written too early.

// Indexed [row, as the thread numbers it][thread].
var<workgroup> partial_scores: array<mat2x4f, THREAD_ROWS * THREADS>;
// Indexed by the workgroup's row.
var<workgroup> row_weights: array<Weights, GROUP_ROWS>;

// The scores of the thread's own row, summed over the lanes.
fn own_scores(thread: u32, scores: RowScores) -> mat2x4f {
#for m in THREAD_ROWS
    partial_scores[$m * THREADS + thread] = scores[$m];
#endfor
    workgroupBarrier();
    var sum = scores[0];
    for (var distance = 1u; distance < LANES; distance++) {
        sum += partial_scores[distance % THREAD_ROWS * THREADS + (thread ^ distance)];
    }
    return sum;
}

// The weights of each of the thread's rows, from the lanes that own them.
fn team_weights(thread: u32, own: Weights) -> RowWeights {
    let own_row = thread / LANES * THREAD_ROWS + thread % THREAD_ROWS;
    if thread % LANES < THREAD_ROWS {
        row_weights[own_row] = own;
    }
    workgroupBarrier();
    var weights: RowWeights;
#for m in THREAD_ROWS
    weights[$m] = row_weights[own_row ^ $m];
#endfor
    return weights;
}
