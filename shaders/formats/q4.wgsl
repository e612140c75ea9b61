// Two's-complement nibbles, lowest first. A nibble is moved to the top of a word and converted
// there; UNIT, folded into the scale, takes the factor out again.
const UNIT = 0x1p-28f;

fn unpack(packet: vec4u, i: u32) -> vec4f {
    let word = packet[i / 2u] << (16u - 16u * (i % 2u));
    return vec4f(bitcast<vec4i>((vec4u(word) << vec4u(12u, 8u, 4u, 0u)) & vec4u(0xf0000000u)));
}
