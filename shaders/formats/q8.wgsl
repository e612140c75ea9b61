// Two's-complement bytes, lowest first, converted at the top of a word as in q4.wgsl.
const UNIT = 0x1p-24f;

fn unpack(packet: Packet, i: u32) -> vec4f {
    return vec4f(bitcast<vec4i>((vec4u(packet.bits[i]) << vec4u(24u, 16u, 8u, 0u)) & vec4u(0xff000000u)));
}

fn level_bytes(packet: Packet, i: u32) -> u32 {
    return packet.bits[i];
}
