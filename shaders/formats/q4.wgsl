// Two's-complement nibbles. A level is converted at the top of a word; UNIT, folded into the scale,
// takes that factor out again.
#include common/nibbles

const UNIT = 0x1p-28f;
const LOWEST = -8.0;

fn unpack(packet: Packet, i: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(nibbles(packet, i)));
}

fn level_bytes(packet: Packet, i: u32) -> u32 {
    return nibble_bytes(packet, i);
}
