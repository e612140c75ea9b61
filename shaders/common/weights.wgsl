// One segment of a weight matrix: SEGMENT_ROWS rows of WIDTH weights, from row FIRST_ROW on.
// `layout.rs` in the formats crate defines the layout, and gives this file its constants.
//
// A row is padded with zeros to whole blocks of 32 weights, and a block is PACKETS 16-byte packets.
// A format's `unpack(packet, i)` gives the levels of the i-th four weights of a packet, i < FOURS.
// A weight is its level times a scale, plus an offset in the formats that have one.
//
// The integer formats also have `level_bytes(packet, i)`, which gives four levels as signed bytes.
// A byte times BYTE_UNIT is what `unpack` gives. In the INTERLEAVED formats, which keep two weights
// in a byte, an even i gives the even ones of eight weights, and the next i gives the odd ones.
//
// Rows come in quads. Side records follow the last packet, one for each quad and GROUP_BLOCKS blocks.
// They share the binding because the fused QKV kernel needs all eight that WebGPU promises.
// A record is HEADER_WORDS words, and for each block SCALE_WORDS words (see scales/) and then,
// for each of the four rows, EXTRA_BITS words with the lowest bits of its levels.
@bind var<storage> packets: array<vec4u>;

const BLOCKS = (WIDTH + 31u) / 32u;
const ROW_PACKETS = BLOCKS * PACKETS;
const QUADS = (SEGMENT_ROWS + 3u) / 4u;
const BLOCK_WORDS = SCALE_WORDS + 4u * EXTRA_BITS;
const BYTE_UNIT = 0x1p24f;

struct Packet {
    bits: vec4u,
    extra: vec2u,
}

// A block's factors, with a component for each row of the quad.
struct Scales {
    first: vec4f,
    // For the last 16 weights.
    second: vec4f,
    offset: vec4f,
}

fn record_start(quad: u32, block: u32) -> u32 {
    return (quad * BLOCKS + block) / GROUP_BLOCKS * (HEADER_WORDS + GROUP_BLOCKS * BLOCK_WORDS);
}

fn block_start(quad: u32, block: u32) -> u32 {
    return record_start(quad, block) + HEADER_WORDS + block % GROUP_BLOCKS * BLOCK_WORDS;
}

fn side_word(at: u32) -> u32 {
    let packet = at / 4u;
    // Not `at % 4u`: where `at` is known to be odd, FXC takes that for 1, even if it is 3.
    return packets[4u * QUADS * ROW_PACKETS + packet][at - 4u * packet];
}

// WGSL lets unpack2x16float read a subnormal half as zero, and the factors of GGUF's K types are
// often that small. So those are converted as integers, in units of 2^-24.
fn side_halves(at: u32) -> vec4f {
    let words = vec2u(side_word(at), side_word(at + 1u));
    let bits = vec4u(words.x, words.x >> 16u, words.y, words.y >> 16u);
    let magnitude = bits & vec4u(0x7fffu);
    let signed_unit = bitcast<vec4f>(((bits << vec4u(16u)) & vec4u(0x80000000u)) | vec4u(0x33800000u));
    let normal = vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    return select(normal, vec4f(vec4i(magnitude)) * signed_unit, magnitude < vec4u(0x400u));
}

#include formats/$FORMAT
#include scales/$SCALES

fn load_packet(quad: u32, row: u32, index: u32) -> Packet {
    var packet = Packet(packets[(4u * quad + row) * ROW_PACKETS + index], vec2u());
#for bit in EXTRA_BITS
    packet.extra[$bit] = side_word(block_start(quad, index) + SCALE_WORDS + row * EXTRA_BITS + $bit);
#endfor
    return packet;
}

// The scale of the `four`-th four weights of a block.
fn scale_of(scales: Scales, four: u32) -> vec4f {
#if TWO_SCALES
    return select(scales.second, scales.first, four < 4u);
#else
    return scales.first;
#endif
}

// The `four`-th four weights of a block, for one row of the quad.
fn row_weights(packet: Packet, scales: Scales, row: u32, four: u32) -> vec4f {
    return unpack(packet, four % FOURS) * scale_of(scales, four)[row] + scales.offset[row];
}
