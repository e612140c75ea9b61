fn block_scales(quad: u32, block: u32) -> Scales {
    return Scales(vec4f(1.0), vec4f(1.0), vec4f());
}
