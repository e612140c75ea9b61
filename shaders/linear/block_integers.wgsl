// The product of a block of mat-vec, for weights that are integers.

struct Block {
    packets: array<array<Packet, 4>, PACKETS>,
    scales: Scales,
}

fn load_block(quad: u32, block: u32) -> Block {
    var weights: Block;
#for p in PACKETS
    weights.packets[$p] = load_quad(quad, block * PACKETS + $p);
#endfor
    weights.scales = block_scales(quad, block);
    return weights;
}

#if STAGED
// Converting an integer is slow on many GPUs, while a half goes into a multiply-add almost for free.
// So a byte is put into the fraction of the half 1024, with its sign bit flipped to add 128.
const BIAS_OF_BYTES = 1152.0;

fn byte_values(bytes: u32) -> vec4f {
    let even = unpack2x16float((bytes & 0x00ff00ffu) ^ 0x64806480u);
    let odd = unpack2x16float(((bytes >> 8u) & 0x00ff00ffu) ^ 0x64806480u);
    return vec4f(even.x, odd.x, even.y, odd.y);
}
#else
const BIAS_OF_BYTES = 0.0;

fn byte_values(bytes: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(bytes) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}
#endif

// Column k holds the quad's four levels for byte k, each plus BIAS_OF_BYTES.
fn quad_bytes(rows: array<Packet, 4>, i: u32) -> mat4x4f {
    return transpose(mat4x4f(
        byte_values(level_bytes(rows[0], i)),
        byte_values(level_bytes(rows[1], i)),
        byte_values(level_bytes(rows[2], i)),
        byte_values(level_bytes(rows[3], i)),
    ));
}

fn block_product(weights: Block, block: u32) -> vec4f {
    // For the block's two halves, where those have a scale each.
    var sums: array<vec4f, 2>;
    var inputs: array<vec4f, 2>;
#for eight in 4
    {
#if TWO_SCALES
        const part = $eight / 2u;
#else
        const part = 0u;
#endif
        let first = block_input(block, 2u * $eight);
        let second = block_input(block, 2u * $eight + 1u);
#if INTERLEAVED
        let x = array(vec4f(first.xz, second.xz), vec4f(first.yw, second.yw));
#else
        let x = array(first, second);
#endif
        let rows = weights.packets[2u * $eight / FOURS];
        sums[part] = multiply_add(quad_bytes(rows, 2u * $eight % FOURS), x[0], sums[part]);
        sums[part] = multiply_add(quad_bytes(rows, 2u * $eight % FOURS + 1u), x[1], sums[part]);
        inputs[part] += first + second;
    }
#endfor
    let total = dot(inputs[0], vec4f(1.0));
    var sum = (sums[0] - BIAS_OF_BYTES * total) * (weights.scales.first * BYTE_UNIT);
#if TWO_SCALES
    sum += (sums[1] - BIAS_OF_BYTES * dot(inputs[1], vec4f(1.0))) * (weights.scales.second * BYTE_UNIT);
#endif
#if OFFSET
    sum += total * weights.scales.offset;
#endif
    return sum;
}
