// A block has an f16 scale for each row. With OFFSET, an f16 for the weight of the lowest level follows.
fn block_scales(quad: u32, block: u32) -> Scales {
    let scale = side_halves(block_start(quad, block));
#if OFFSET
    let offset = side_halves(block_start(quad, block) + 2u) - scale * LOWEST;
#else
    let offset = vec4f();
#endif
    return Scales(scale * UNIT, scale * UNIT, offset);
}
