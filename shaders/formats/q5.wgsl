// As q4.wgsl, with one more bit below each nibble.
#include common/nibbles

const UNIT = 0x1p-27f;
const LOWEST = -16.0;

fn unpack(packet: Packet, i: u32) -> vec4f {
    let low = (vec4u(packet.extra.x >> (4u * i)) << vec4u(27u, 26u, 25u, 24u)) & vec4u(0x08000000u);
    return vec4f(bitcast<vec4i>(nibbles(packet, i) | low));
}
