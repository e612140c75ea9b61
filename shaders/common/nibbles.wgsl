// The i-th four nibbles of a packet, lowest first, each at the top of a word.
fn nibbles(packet: Packet, i: u32) -> vec4u {
    let word = packet.bits[i / 2u] << (16u - 16u * (i % 2u));
    return (vec4u(word) << vec4u(12u, 8u, 4u, 0u)) & vec4u(0xf0000000u);
}
