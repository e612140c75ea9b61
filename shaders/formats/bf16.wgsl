// A bfloat16 is the upper half of an f32.
fn unpack(packet: Packet, i: u32) -> vec4f {
    let a = packet.bits[2u * i];
    let b = packet.bits[2u * i + 1u];
    return bitcast<vec4f>(vec4u(a << 16u, a & 0xffff0000u, b << 16u, b & 0xffff0000u));
}
