fn unpack(packet: Packet, i: u32) -> vec4f {
    return bitcast<vec4f>(packet.bits);
}
