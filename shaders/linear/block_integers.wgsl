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

// What one row has summed of a block, for each half of it where those have a scale each.
struct Products {
    levels: array<vec4f, 2>,
    inputs: array<vec4f, 2>,
}

fn scaled(products: Products, scales: Scales) -> vec4f {
    let total = dot(products.inputs[0], vec4f(1.0));
    var sum = (products.levels[0] - BIAS_OF_BYTES * total) * (scales.first * BYTE_UNIT);
#if TWO_SCALES
    sum += (products.levels[1] - BIAS_OF_BYTES * dot(products.inputs[1], vec4f(1.0))) * (scales.second * BYTE_UNIT);
#endif
#if OFFSET
    sum += total * scales.offset;
#endif
    return sum;
}

fn add_block(weights: Block, block: u32) {
#for r in ROWS
    var row$r = Products();
#endfor
#for eight in 4
    {
#if TWO_SCALES
        const part = $eight / 2u;
#else
        const part = 0u;
#endif
        let packets = weights.packets[2u * $eight / FOURS];
        let levels = array(quad_bytes(packets, 2u * $eight % FOURS), quad_bytes(packets, 2u * $eight % FOURS + 1u));
#for r in ROWS
        {
            let first = block_input($r, block, 2u * $eight);
            let second = block_input($r, block, 2u * $eight + 1u);
#if INTERLEAVED
            let x = array(vec4f(first.xz, second.xz), vec4f(first.yw, second.yw));
#else
            let x = array(first, second);
#endif
            row$r.levels[part] = multiply_add(levels[1], x[1], multiply_add(levels[0], x[0], row$r.levels[part]));
            row$r.inputs[part] += first + second;
        }
#endfor
    }
#endfor
#for r in ROWS
    sums[$r] += scaled(row$r, weights.scales);
#endfor
}
