// The i-th four nibbles of a packet, lowest first, each at the top of a word.
fn nibbles(packet: Packet, i: u32) -> vec4u {
    let word = packet.bits[i / 2u] << (16u - 16u * (i % 2u));
    return (vec4u(word) << vec4u(12u, 8u, 4u, 0u)) & vec4u(0xf0000000u);
}

// Every second nibble of the packet's word i / 2, starting at nibble i % 2, each at the top of a byte.
fn nibble_bytes(packet: Packet, i: u32) -> u32 {
    return (packet.bits[i / 2u] << (4u - 4u * (i % 2u))) & 0xf0f0f0f0u;
}
