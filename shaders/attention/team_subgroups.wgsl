// How a team of flash.wgsl swaps values when it lies within a subgroup.
#if BROWSER
enable subgroups;
#endif

fn from_lane(scores: mat2x4f, distance: u32) -> mat2x4f {
    return mat2x4f(subgroupShuffleXor(scores[0], distance), subgroupShuffleXor(scores[1], distance));
}

// The scores of the thread's own row, summed over the lanes.
fn own_scores(thread: u32, scores: RowScores) -> mat2x4f {
    var sum = scores[0];
#for m in THREAD_ROWS
    if $m > 0u {
        sum += from_lane(scores[$m], $m);
    }
#endfor
    // In a team with more lanes than rows, several lanes own the same row.
    for (var distance = THREAD_ROWS; distance < LANES; distance *= 2u) {
        sum += from_lane(sum, distance);
    }
    return sum;
}

// The weights of each of the thread's rows, from the lanes that own them.
fn team_weights(thread: u32, own: Weights) -> RowWeights {
    var weights: RowWeights;
    weights[0] = own;
#for m in THREAD_ROWS
    if $m > 0u {
        weights[$m] = Weights(from_lane(own.keys, $m), subgroupShuffleXor(own.fade, $m));
    }
#endfor
    return weights;
}
