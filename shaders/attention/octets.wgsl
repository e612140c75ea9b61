// The buffers of attention/cache.wgsl, for kernels that read a head as OCTETS octets of 8 dimensions.
@bind var<storage> queries: array<vec4f>;
@bind var<storage> keys: array<vec4u>;
@bind var<storage> values: array<vec4u>;
@bind var<storage, read_write> output: array<vec4f>;

const HEAD_FOURS = HEAD_SIZE / 4u;

fn unpack_octet(halves: vec4u) -> mat2x4f {
    return mat2x4f(
        vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y)),
        vec4f(unpack2x16float(halves.z), unpack2x16float(halves.w)),
    );
}
