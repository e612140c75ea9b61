// GGUF's K types: the header has f16 factors for eight blocks, and a block has two signed bytes for each row.
// With OFFSET, they multiply one factor each, and give the scale and minus the weight of the lowest level.
// Without, both multiply the one factor, and give the scales of the block's two halves.
fn side_bytes(at: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(side_word(at)) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}

fn block_scales(quad: u32, block: u32) -> Scales {
    let factor = side_halves(record_start(quad, block));
    let scale = factor * side_bytes(block_start(quad, block));
    let other = side_bytes(block_start(quad, block) + 1u);
#if OFFSET
    return Scales(scale * UNIT, scale * UNIT, -side_halves(record_start(quad, block) + 2u) * other - scale * LOWEST);
#else
    return Scales(scale * UNIT, factor * other * UNIT, vec4f());
#endif
}
