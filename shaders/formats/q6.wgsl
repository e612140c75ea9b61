// As q4.wgsl, with two more bits below each nibble.
#include common/nibbles

const UNIT = 0x1p-26f;

fn unpack(packet: Packet, i: u32) -> vec4f {
    let low = (vec4u(packet.extra[i / 4u] >> (8u * (i % 4u))) << vec4u(26u, 24u, 22u, 20u)) & vec4u(0x0c000000u);
    return vec4f(bitcast<vec4i>(nibbles(packet, i) | low));
}
