// The product of a block of mat-vec, for weights that are floats.

// Such a block would fill the registers, so it is read as it is used, and this only says which it is.
struct Block {
    quad: u32,
    first_packet: u32,
}

fn load_block(quad: u32, block: u32) -> Block {
    return Block(quad, block * PACKETS);
}

fn add_block(weights: Block, block: u32) {
    var products: array<vec4f, ROWS>;
#for p in PACKETS
    let rows$p = load_quad(weights.quad, weights.first_packet + $p);
#for i in FOURS
    {
        let quad = unpack_quad(rows$p, $i);
#for r in ROWS
        products[$r] = multiply_add(quad, block_input($r, block, $p * FOURS + $i), products[$r]);
#endfor
    }
#endfor
#endfor
#for r in ROWS
    sums[$r] += products[$r];
#endfor
}
