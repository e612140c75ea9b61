//! What a LoRA adapter adds to one tensor: the product of two thin matrices.

use std::ops::Range;

use ocellus_formats::Dtype;

use super::chunk::Extent;
use super::rows::Place;

/// One of the two matrices, in the adapter's file.
#[derive(Clone, PartialEq)]
pub(crate) struct Factor {
    pub extent: Extent,
    pub dtype: Dtype,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Update {
    /// The tensor that it changes.
    pub tensor: Extent,
    pub rank: usize,
    pub scale: f32,
    /// `rank` values for each row of the tensor.
    pub left: Factor,
    /// `rank` rows as wide as the tensor's.
    pub right: Factor,
    /// Whether the file has both factors transposed, as it does for an embedding.
    pub is_transposed: bool,
}

/// An update with the values of its factors.
pub(crate) struct Product {
    tensor: Extent,
    rank: usize,
    /// Already scaled.
    left: Vec<f32>,
    right: Vec<f32>,
}

fn contains((shard, range): &(usize, Range<u64>), place: Place) -> bool {
    *shard == place.shard && range.contains(&place.offset)
}

fn transpose(values: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| values[column..].iter().step_by(width).copied()).collect()
}

impl Update {
    pub fn changes(&self, place: Place) -> bool {
        contains(&self.tensor, place)
    }

    /// `bytes_of` gives the contents of a factor's extent.
    pub(crate) fn product<'a>(&self, bytes_of: impl Fn(&Extent) -> &'a [u8]) -> Product {
        let [mut left, mut right] = [&self.left, &self.right].map(|Factor { extent, dtype }| {
            let mut values = Vec::new();
            dtype.decode(bytes_of(extent), &mut values);
            values
        });
        if self.is_transposed {
            (left, right) = (transpose(&left, left.len() / self.rank), transpose(&right, self.rank));
        }
        left.iter_mut().for_each(|value| *value *= self.scale);
        Product { tensor: self.tensor.clone(), rank: self.rank, left, right }
    }
}

impl Product {
    pub fn changes(&self, place: Place) -> bool {
        contains(&self.tensor, place)
    }

    /// The updated values, as F32, of the part of the tensor that starts at `place` and holds `stored`.
    pub fn merge(&self, place: Place, stored: &[u8]) -> Vec<u8> {
        let (mut values, width) = (Vec::new(), self.right.len() / self.rank);
        place.dtype.decode(stored, &mut values);
        let first = (place.offset - self.tensor.1.start) / place.dtype.bytes(1);
        let (mut row, mut column) = ((first / width as u64) as usize, (first % width as u64) as usize);
        let mut rest = values.as_mut_slice();
        while !rest.is_empty() {
            let (run, later) = rest.split_at_mut(rest.len().min(width - column));
            for (weight, right) in self.left[row * self.rank..].iter().zip(self.right.chunks_exact(width)) {
                run.iter_mut().zip(&right[column..]).for_each(|(value, right)| *value += weight * right);
            }
            (rest, row, column) = (later, row + 1, 0);
        }
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }
}
