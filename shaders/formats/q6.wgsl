// As q4.wgsl, with two more bits below each nibble.
#include common/nibbles

const UNIT = 0x1p-26f;

fn unpack(packet: Packet, i: u32) -> vec4f {
    let low = (vec4u(packet.extra[i / 4u] >> (8u * (i % 4u))) << vec4u(26u, 24u, 22u, 20u)) & vec4u(0x0c000000u);
    return vec4f(bitcast<vec4i>(nibbles(packet, i) | low));
}

fn level_bytes(packet: Packet, i: u32) -> u32 {
    // The word's 16 low bits are spread out, until each byte has those of two adjacent weights.
    var low = (packet.extra[i / 4u] >> (i / 2u % 2u * 16u)) & 0xffffu;
    low = (low | (low << 8u)) & 0x00ff00ffu;
    low |= low << 4u;
    return nibble_bytes(packet, i) | ((low << (2u - 2u * (i % 2u))) & 0x0c0c0c0cu);
}
