//! Rotary position embeddings, as tables of angles for the kernels.

use std::f32::consts::TAU;

use ocellus_plan::Heads;
use serde_json::Value;

use super::rope_settings::{Scaling, Settings};
use crate::{Error, Result};

pub(crate) struct Rope {
    /// The dimensions that turn.
    head_size: u32,
    /// The pairs after those, which stay.
    still_pairs: usize,
    theta: f32,
    scaling: Scaling,
    factor: f32,
    divisors: Vec<f32>,
    trained: u32,
    /// How many pairs turn with time, rows and columns, if positions have those three axes.
    sections: Option<[u16; 3]>,
    /// Whether those axes take turns from pair to pair. Otherwise each has its pairs side by side.
    pub interleaves: bool,
}

/// The cosine and sine of an angle. The host computes them because WGSL's `cos` is only accurate
/// up to pi. The angle is an `f32`, as the reference's is.
pub(crate) fn rotation(position: u32, frequency: f32) -> [f32; 2] {
    let angle = position as f32 * frequency;
    [angle.cos(), angle.sin()]
}

impl Rope {
    /// `trained` is `max_position_embeddings`.
    pub fn new(config: &Value, head_size: u32, trained: u32) -> Result<Self> {
        let Settings { theta, scaling, factor, divisors, sections, interleaves } = Settings::read(config)?;
        let rope = Self { head_size, still_pairs: 0, theta, scaling, factor, divisors, trained, sections, interleaves };
        let covers_head = sections.is_none_or(|pairs| 2 * pairs.map(u32::from).iter().sum::<u32>() == head_size);
        if !(2..=Heads::MAX_SIZE).contains(&head_size)
            || head_size % 2 == 1
            || !covers_head
            || factor < 1.0
            || !rope.frequencies(0).iter().all(|frequency| frequency.is_finite())
        {
            return Err(Error::in_file("config.json", "has RoPE settings that cannot be right"));
        }
        Ok(rope)
    }

    /// The same for the first dimensions of a head of this size.
    pub fn within(self, size: u32) -> Result<Self> {
        let too_many = || Error::in_file("config.json", "has a partial_rotary_factor above 1");
        Ok(Self { still_pairs: size.checked_sub(self.head_size).ok_or_else(too_many)? as usize / 2, ..self })
    }

    /// The values that [`Rope::rotations`] gives for a token.
    pub fn width(&self) -> u32 {
        self.head_size + 2 * self.still_pairs as u32
    }

    /// The plain frequencies for `size` dimensions.
    pub fn plain(theta: f32, size: u32) -> impl Iterator<Item = f32> {
        (0..size / 2).map(move |pair| 1.0 / theta.powf((2 * pair) as f32 / size as f32))
    }

    /// The bits of the rotations for a tower's patches. The first half of a head's pairs turns with the first number of
    /// a patch's place, and the second half with the other.
    pub fn of_patches(places: impl Iterator<Item = [u32; 2]>, theta: f32, head_size: u32) -> Vec<u32> {
        let frequencies: Vec<f32> = Self::plain(theta, head_size / 2).collect();
        let turns = places
            .flatten()
            .flat_map(|place| frequencies.iter().flat_map(move |&frequency| rotation(place, frequency)));
        turns.map(f32::to_bits).collect()
    }

    /// The longest sequence that the checkpoint allows.
    pub fn reach(&self) -> u32 {
        let stretches = matches!(self.scaling, Scaling::Linear | Scaling::Dynamic);
        if stretches { (self.trained as f32 * self.factor) as u32 } else { self.trained }
    }

    /// Whether positions have a time, a row and a column.
    pub fn has_axes(&self) -> bool {
        self.sections.is_some()
    }

    /// Whether the angles in a sequence of `length` tokens differ from those of the same slots in a shorter one.
    pub fn stretches(&self, length: u32) -> bool {
        self.scaling == Scaling::Dynamic && length > self.trained
    }

    /// Radians a position for each pair of dimensions, in a sequence of `length` tokens.
    fn frequencies(&self, length: u32) -> Vec<f32> {
        let (mut theta, size, factor) = (self.theta, self.head_size as f32, self.factor);
        if self.stretches(length) {
            theta *= (factor * length as f32 / self.trained as f32 - (factor - 1.0)).powf(size / (size - 2.0));
        }
        let scale = |frequency: f32| match self.scaling {
            Scaling::Linear => frequency / factor,
            Scaling::Banded { low, high, trained } => {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / factor + kept * frequency
            }
            _ => frequency,
        };
        let divisors = self.divisors.iter().chain(std::iter::repeat(&1.0));
        Self::plain(theta, self.head_size)
            .zip(divisors)
            .map(|(frequency, divisor)| scale(frequency) / divisor)
            .collect()
    }

    /// For each pair, the axis that it turns with.
    fn axes(&self) -> Vec<usize> {
        let all = self.head_size as usize / 2;
        let pairs = self.sections.map_or([all, 0, 0], |sections| sections.map(usize::from));
        if self.interleaves {
            // Time takes the turns of an axis that has had its share.
            (0..all).map(|pair| if pair < 3 * pairs[pair % 3] { pair % 3 } else { 0 }).collect()
        } else {
            (0..3).flat_map(|axis| std::iter::repeat_n(axis, pairs[axis])).collect()
        }
    }

    /// The rotation of each pair for tokens with these times, rows and columns. `length` is that of the sequence as the
    /// reference sees it: it reads a prompt at once, and each later token in a sequence that ends with that token.
    pub fn rotations(&self, positions: impl Iterator<Item = [u32; 3]>, length: u32) -> Vec<[f32; 2]> {
        let frequencies = self.frequencies(length);
        let axes = self.axes();
        let mut rotations = Vec::new();
        for position in positions {
            rotations
                .extend(frequencies.iter().zip(&axes).map(|(&frequency, &axis)| rotation(position[axis], frequency)));
            rotations.extend(std::iter::repeat_n([1.0, 0.0], self.still_pairs));
        }
        rotations
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scaling_has_the_frequencies_of_transformers() {
        let cases: Vec<Value> = serde_json::from_str(include_str!("../../../../tests/fixtures/rope.json")).unwrap();
        assert_eq!(cases.len(), 5);
        for case in cases {
            let rope =
                Rope::new(&case["config"], 64, case["config"]["max_position_embeddings"].as_u64().unwrap() as u32)
                    .unwrap();
            let expected = case["frequencies"].as_array().unwrap();
            let actual = rope.frequencies(case["length"].as_u64().unwrap() as u32);
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(expected) {
                assert!(
                    (f64::from(*actual) / expected.as_f64().unwrap() - 1.0).abs() < 2e-6,
                    "{}: {actual} {expected}",
                    case["config"]
                );
            }
        }
    }
}
