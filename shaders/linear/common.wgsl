// What mat-vec and matmul share. Both sum a quad of adjacent outputs and hand it to `finish`.
#include common/span
#include common/weights
#include common/activations

@bind var<uniform> span: Span;
@bind var<storage> input: array<vec4f>;
#if BIAS
@bind var<storage> bias: array<vec4f>;
#endif

#include linear/$STORE

const WIDTH4 = WIDTH / 4u;

// The last block may reach past the end of a row. Its weights are zero there, so any finite value
// will do: the row's last is read again.
fn within_row(four: u32) -> u32 {
    if WIDTH % 32u == 0u {
        return four;
    }
    return min(four, WIDTH4 - 1u);
}

// The same packet of each of a quad's rows.
fn load_quad(quad: u32, packet: u32) -> array<vec4u, 4> {
    let at = quad * 4u * ROW_PACKETS + packet;
    return array(packets[at], packets[at + ROW_PACKETS], packets[at + 2u * ROW_PACKETS], packets[at + 3u * ROW_PACKETS]);
}

// Column k holds the quad's four weights for input k.
fn unpack_quad(rows: array<vec4u, 4>, i: u32) -> mat4x4f {
    return transpose(mat4x4f(unpack(rows[0], i), unpack(rows[1], i), unpack(rows[2], i), unpack(rows[3], i)));
}

fn multiply_add(w: mat4x4f, x: vec4f, sum: vec4f) -> vec4f {
    return fma(w[3], x.wwww, fma(w[2], x.zzzz, fma(w[1], x.yyyy, fma(w[0], x.xxxx, sum))));
}

fn finish(row: u32, quad: u32, sum: vec4f) {
    let column = FIRST_ROW / 4u + quad;
#if BIAS
    store(row, column, sum + bias[column]);
#else
    store(row, column, sum);
#endif
}
