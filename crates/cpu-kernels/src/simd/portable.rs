//! Vectors as arrays, which the compiler vectorizes as far as it can.

use core::array::from_fn;

use super::Simd;
use crate::InstructionSet;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

type Floats = [f32; 4];
type Words = [u32; 4];

#[inline(always)]
fn each<T: Copy>(a: [T; 4], b: [T; 4], join: impl Fn(T, T) -> T) -> [T; 4] {
    [join(a[0], b[0]), join(a[1], b[1]), join(a[2], b[2]), join(a[3], b[3])]
}

macro_rules! inlined {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? $body
    )*};
}

impl Simd for Portable {
    const SET: InstructionSet = InstructionSet::Portable;
    const LANES: usize = 4;
    const SUM_VECTORS: usize = 2;

    type Floats = Floats;
    type Words = Words;
    type Short = Self;

    #[inline(never)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    inlined! {
        fn short() -> Self { Self }
        fn splat(value: f32) -> Floats { [value; 4] }
        fn load(values: &[f32]) -> Floats { values.as_chunks().0[0] }
        fn store(values: &mut [f32], vector: Floats) { values.as_chunks_mut().0[0] = vector }
        fn add(a: Floats, b: Floats) -> Floats { each(a, b, |a, b| a + b) }
        fn sub(a: Floats, b: Floats) -> Floats { each(a, b, |a, b| a - b) }
        fn mul(a: Floats, b: Floats) -> Floats { each(a, b, |a, b| a * b) }
        fn div(a: Floats, b: Floats) -> Floats { each(a, b, |a, b| a / b) }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { Self.add(Self.mul(a, b), c) }
        fn at_least(value: Floats, bound: Floats) -> Floats { each(value, bound, |a, b| if b > a { b } else { a }) }
        fn at_most(value: Floats, bound: Floats) -> Floats { each(value, bound, |a, b| if b < a { b } else { a }) }
        fn bits(vector: Floats) -> Words { bytemuck::cast(vector) }
        fn with_bits(vector: Words) -> Floats { bytemuck::cast(vector) }
        fn convert(vector: Words) -> Floats { from_fn(|lane| vector[lane].cast_signed() as f32) }
        fn splat_word(word: u32) -> Words { [word; 4] }
        fn add_words(a: Words, b: Words) -> Words { each(a, b, u32::wrapping_add) }
        fn add_halves(a: Words, b: Words) -> Words {
            let [a, b]: [[u16; 8]; 2] = bytemuck::cast([a, b]);
            bytemuck::cast::<[u16; 8], _>(from_fn(|half| a[half].wrapping_add(b[half])))
        }
        fn and(a: Words, b: Words) -> Words { each(a, b, |a, b| a & b) }
        fn or(a: Words, b: Words) -> Words { each(a, b, |a, b| a | b) }
        fn xor(a: Words, b: Words) -> Words { each(a, b, |a, b| a ^ b) }
        fn shift_left(vector: Words, bits: u32) -> Words { each(vector, [bits; 4], |a, b| a << b) }
        fn shift_right(vector: Words, bits: u32) -> Words { each(vector, [bits; 4], |a, b| a >> b) }
        fn load_u16(values: &[u16]) -> Words { from_fn(|lane| values[lane].into()) }
        fn load_i8(values: &[i8]) -> Floats { from_fn(|lane| values[lane].into()) }
        fn dot_pairs(a: Words, b: Words) -> Words {
            let [a, b]: [[i16; 8]; 2] = bytemuck::cast([a, b]);
            let product = |half: usize| i32::from(a[half]) * i32::from(b[half]);
            from_fn(|lane| product(2 * lane).wrapping_add(product(2 * lane + 1)).cast_unsigned())
        }
    }
}
