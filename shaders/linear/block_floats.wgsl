// The product of a block of mat-vec, for weights that are floats.

// Such a block would fill the registers, so it is read as it is used, and this only says which it is.
struct Block {
    quad: u32,
    first_packet: u32,
}

fn load_block(quad: u32, block: u32) -> Block {
    return Block(quad, block * PACKETS);
}

fn block_product(weights: Block, block: u32) -> vec4f {
    var sum = vec4f();
#for p in PACKETS
    let rows$p = load_quad(weights.quad, weights.first_packet + $p);
#for i in FOURS
    sum = multiply_add(unpack_quad(rows$p, $i), block_input(block, $p * FOURS + $i), sum);
#endfor
#endfor
    return sum;
}
