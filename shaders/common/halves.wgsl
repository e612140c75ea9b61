// pack2x16float may round towards zero, which doubles the error and biases it. So the values are
// first rounded to f16's 10 fraction bits, to nearest with ties to even.
fn to_halves(values: vec4f) -> vec2u {
    let bits = bitcast<vec4u>(clamp(values, vec4f(-65504.0), vec4f(65504.0)));
    let rounded = bitcast<vec4f>((bits + 0xfffu + ((bits >> vec4u(13u)) & vec4u(1u))) & vec4u(0xffffe000u));
    return vec2u(pack2x16float(rounded.xy), pack2x16float(rounded.zw));
}
