// One segment of a weight matrix: SEGMENT_ROWS rows of WIDTH weights, from row FIRST_ROW on.
//
// A row is padded with zeros to whole blocks of 32 weights, and a block is PACKETS 16-byte packets.
// A format's `unpack(packet, i)` gives the i-th four weights of a packet, i < FOURS, before scaling.
// Rows come in quads. Scales follow the last packet, a quad's four f16 for one block together. They
// share the binding because the fused QKV kernel needs all eight that WebGPU promises.
@bind var<storage> packets: array<vec4u>;

const BLOCKS = (WIDTH + 31u) / 32u;
const ROW_PACKETS = BLOCKS * PACKETS;
const QUADS = (SEGMENT_ROWS + 3u) / 4u;

#include formats/$FORMAT

fn block_scales(quad: u32, block: u32) -> vec4f {
#if SCALED
    let index = quad * BLOCKS + block;
    let at = 4u * QUADS * ROW_PACKETS + index / 2u;
    let word = index % 2u * 2u;
    return vec4f(unpack2x16float(packets[at][word]), unpack2x16float(packets[at][word + 1u])) * UNIT;
#else
    return vec4f(1.0);
#endif
}
