// Attention for many rows, on a software adapter. A thread holds THREAD_ROWS whole rows, and all
// threads read the same key at once, so there is no barrier.
#include attention/rows
#include attention/octets

// Always true, since a head has at most 16 octets, but a compiler cannot tell. The branch keeps it
// from interleaving the arithmetic of all 8 keys and spilling every register.
fn fence(share: Share, index: u32) -> bool {
    return share.keys * 16u > index;
}

@compute @workgroup_size(ROW_THREADS)
fn main(@builtin(workgroup_id) piece: vec3u, @builtin(local_invocation_index) thread: u32) {
    let share = share_of(piece);
    let first_row = share.first_row + thread * THREAD_ROWS;

    var query: array<array<mat2x4f, OCTETS>, THREAD_ROWS>;
    var sum: array<array<mat2x4f, OCTETS>, THREAD_ROWS>;
#for m in THREAD_ROWS
    var softmax$m = Softmax(MASKED, 0.0);
    {
        let at = (min(first_row + $m, share.end_row - 1u) * HEADS + share.head) * HEAD_FOURS;
#for o in OCTETS
        query[$m][$o] = mat2x4f(queries[at + 2u * $o], queries[at + 2u * $o + 1u]) * SCALE;
#endfor
    }
#endfor

    for (var first = 0u; first < share.keys; first += 8u) {
        var score: array<mat2x4f, THREAD_ROWS>;
#for k in 8
        if fence(share, $k) {
            var product: array<vec4f, THREAD_ROWS>;
#for o in OCTETS
            {
                let key = unpack_octet(keys[key_place(share, first + $k) * OCTETS + $o]);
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

#for m in THREAD_ROWS
        let weights$m = weigh(&softmax$m, keys_of(share, first_row + $m), first, score[$m]);
#for o in OCTETS
        sum[$m][$o] *= weights$m.fade;
#endfor
#endfor

#for o in OCTETS
        if fence(share, $o) {
#for k in 8
            let value$k = unpack_octet(values[key_place(share, first + $k) * OCTETS + $o]);
#for m in THREAD_ROWS
            sum[$m][$o][0] = fma(value$k[0], vec4f(weights$m.keys[$k / 4u][$k % 4u]), sum[$m][$o][0]);
            sum[$m][$o][1] = fma(value$k[1], vec4f(weights$m.keys[$k / 4u][$k % 4u]), sum[$m][$o][1]);
#endfor
#endfor
        }
#endfor
    }

#for m in THREAD_ROWS
    if first_row + $m < share.end_row {
        let at = ((first_row + $m) * HEADS + share.head) * HEAD_FOURS;
#for o in OCTETS
        output[at + 2u * $o] = sum[$m][$o][0] / softmax$m.total;
        output[at + 2u * $o + 1u] = sum[$m][$o][1] / softmax$m.total;
#endfor
    }
#endfor
}
