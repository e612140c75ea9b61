fn unpack(packet: vec4u, i: u32) -> vec4f {
    return bitcast<vec4f>(packet);
}
