// As q4.wgsl, with one more bit below each nibble.
#include common/nibbles

const UNIT = 0x1p-27f;
const LOWEST = -16.0;

fn unpack(packet: Packet, i: u32) -> vec4f {
    let low = (vec4u(packet.extra.x >> (4u * i)) << vec4u(27u, 26u, 25u, 24u)) & vec4u(0x08000000u);
    return vec4f(bitcast<vec4i>(nibbles(packet, i) | low));
}

fn level_bytes(packet: Packet, i: u32) -> u32 {
    let low = (packet.extra.x >> (i / 2u * 8u + i % 2u)) & 0x55u;
    // The product holds four shifted copies, which put bits 0, 2, 4 and 6 at bit 3 of each byte.
    return nibble_bytes(packet, i) | ((low * 0x208208u) & 0x08080808u);
}
