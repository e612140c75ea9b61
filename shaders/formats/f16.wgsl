// unpack2x16float is core WGSL, so half-precision weights need no shader-f16.
fn unpack(packet: Packet, i: u32) -> vec4f {
    return vec4f(unpack2x16float(packet.bits[2u * i]), unpack2x16float(packet.bits[2u * i + 1u]));
}
