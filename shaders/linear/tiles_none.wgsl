// For software adapters: each thread reads its operands itself, so there is no barrier. With one
// thread down, all threads read the same inputs.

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

fn products(place: Place) -> Sums {
    let first_row = first_row_of(place);
    var sums: Sums;
    for (var packet = 0u; packet < ROW_PACKETS; packet++) {
#for q in THREAD_QUADS
        let quad$q = min(place.group_quad + place.across + $q * QUAD_THREADS, QUADS - 1u);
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
            if first_row + $m < spans.rows {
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
    return sums;
}
