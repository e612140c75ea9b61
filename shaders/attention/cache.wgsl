// Keys and values are f16, laid out [kv head][slot][dimension] and read in octets of 8 dimensions.
// Queries and outputs are f32, laid out [row][head][dimension].
#include common/span
#include attention/masks

@bind var<uniform> span: Span;
@bind var<storage> queries: array<vec4f>;
@bind var<storage> keys: array<vec4u>;
@bind var<storage> values: array<vec4u>;
@bind var<storage, read_write> output: array<vec4f>;

const OCTETS = HEAD_SIZE / 8u;
const HEAD_FOURS = HEAD_SIZE / 4u;
// Query heads that share a kv head.
const SHARING = HEADS / KV_HEADS;
// Scores are kept in units of log 2, for exp2.
const SCALE = 1.4426950409 / sqrt(f32(HEAD_SIZE));
// Stands for minus infinity, which WGSL does not promise to have.
const MASKED = -1e30;

fn unpack_octet(halves: vec4u) -> mat2x4f {
    return mat2x4f(
        vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y)),
        vec4f(unpack2x16float(halves.z), unpack2x16float(halves.w)),
    );
}
