//! Choosing a block's scale and levels.
//!
//! Only IEEE operations in a fixed order are used, so every platform gets the same bits.

use half::f16;

use crate::block::{BLOCK, Block};

/// Sums are kept in this many lanes, which vectorizes without changing their order.
const LANES: usize = 8;
/// The extreme weight is tried at these multiples of the lowest level. Past 1 it is clipped, and the rest get finer steps.
const STRETCHES: [f32; 6] = [0.9, 0.95, 1.0, 1.04, 1.08, 1.13];

/// The value of the greatest magnitude. A NaN counts as greatest, so it reaches the scale and is noticed.
fn extreme(values: &[f32; BLOCK]) -> f32 {
    // Rotating the sign to the lowest bit makes integers order by magnitude.
    f32::from_bits(values.iter().fold(0, |best, value| value.to_bits().rotate_left(1).max(best)).rotate_right(1))
}

/// Adding 1.5 * 2^23 rounds to an integer, ties to even, and leaves it in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// The nearest level, plus `ROUNDER`. Comparisons make the best vector code on every platform.
fn nearest(value: f32, lowest: f32) -> f32 {
    let value = if value < lowest { lowest } else { value };
    (if value > -lowest - 1.0 { -lowest - 1.0 } else { value }) + ROUNDER
}

fn sum(terms: &[f32; BLOCK]) -> f32 {
    let mut lanes = [0.0; LANES];
    for part in terms.as_chunks::<LANES>().0 {
        for (lane, term) in lanes.iter_mut().zip(part) {
            *lane += term;
        }
    }
    ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
}

/// Of the least-squares scales for the levels that each stretch gives, the one with the least error.
fn search(values: &[f32; BLOCK], extreme: f32, lowest: f32) -> f32 {
    // Large weights count for more, since they carry more of a layer's output.
    let spread = (sum(&values.map(|value| value * value)) / BLOCK as f32).sqrt();
    let importance = values.map(|value| value.abs() + spread);
    let (mut best_gain, mut best) = (0.0, extreme / lowest);
    for stretch in STRETCHES {
        let (inverse, mut products, mut squares) = (stretch * lowest / extreme, [0.0; BLOCK], [0.0; BLOCK]);
        for at in 0..BLOCK {
            let level = nearest(values[at] * inverse, lowest) - ROUNDER;
            (products[at], squares[at]) = (importance[at] * level * values[at], importance[at] * level * level);
        }
        let product = sum(&products);
        let scale = product / sum(&squares);
        if product * scale > best_gain {
            (best_gain, best) = (product * scale, scale);
        }
    }
    best
}

/// Levels of 4 to 8 bits. The extreme weight goes to the lowest whatever its sign, so that all levels are used.
pub(crate) fn quantize(values: &[f32; BLOCK], bits: u32) -> Block {
    let (extreme, lowest) = (extreme(values), -((1 << (bits - 1)) as f32));
    // At 8 bits a search gains nothing that shows.
    let scale = f16::from_f32(if bits == 8 { extreme / lowest } else { search(values, extreme, lowest) });
    let inverse = if scale.to_f32() == 0.0 { 0.0 } else { 1.0 / scale.to_f32() };
    let mut levels = [0; BLOCK];
    // The levels of a NaN would differ between platforms.
    for (level, value) in levels.iter_mut().zip(values).filter(|_| scale.is_finite()) {
        *level = nearest(value * inverse, lowest).to_bits() as i8;
    }
    Block { levels, halves: [scale, f16::ZERO], small: [0; 2] }
}
