// What mat-vec and matmul share. Both sum a quad of adjacent outputs and hand it to `finish`.
#include common/spans
#include common/weights
#include common/activations

#include linear/input_$INPUT
#if BIAS
@bind var<storage> bias: array<vec4f>;
#endif

#include linear/$STORE

// The same packet of each of a quad's rows.
fn load_quad(quad: u32, index: u32) -> array<Packet, 4> {
    return array(load_packet(quad, 0u, index), load_packet(quad, 1u, index), load_packet(quad, 2u, index), load_packet(quad, 3u, index));
}

// Column k holds the quad's four levels for input k.
fn unpack_quad(rows: array<Packet, 4>, i: u32) -> mat4x4f {
    return transpose(mat4x4f(unpack(rows[0], i), unpack(rows[1], i), unpack(rows[2], i), unpack(rows[3], i)));
}

fn multiply_add(w: mat4x4f, x: vec4f, sum: vec4f) -> vec4f {
    return fma(w[3], x.wwww, fma(w[2], x.zzzz, fma(w[1], x.yyyy, fma(w[0], x.xxxx, sum))));
}

fn finish(row: u32, quad: u32, sum: vec4f) {
    let column = FIRST_ROW / 4u + quad;
#if BIAS
    store(row, column, sum * row_scale(row) + bias[column]);
#else
    store(row, column, sum * row_scale(row));
#endif
}
