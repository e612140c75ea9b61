//! A checkpoint's tensors by name.

use std::cell::Cell;
use std::collections::BTreeMap;

use ocellus_formats::safetensors::Tensor;

use super::rows::{Place, Rows};
use crate::{ErrorCode, Result};

/// Keeps sums and products of dimensions far from overflow.
pub(crate) const MAX_DIMENSION: u64 = 1 << 24;

pub(crate) type Tensors = BTreeMap<String, Stored>;

#[derive(Clone)]
pub(crate) struct Stored {
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// It as rows along its first dimension, or why it cannot be used. Such a tensor may go unused.
    pub rows: Result<Rows>,
    /// Whether the model uses it, or is known to do without it.
    pub is_accounted_for: Cell<bool>,
}

/// Whether a tensor is one of the buffers that some versions of transformers save, and all compute from the config.
fn is_derived(name: &str) -> bool {
    ["inv_freq", "position_ids", "cos_cached", "sin_cached"].iter().any(|ending| name.ends_with(ending))
}

/// A warning about the tensors that the model has not accounted for, if there are any.
pub(crate) fn unused(tensors: &Tensors) -> Option<String> {
    let mut names = tensors.iter().filter(|(_, stored)| !stored.is_accounted_for.get()).map(|(name, _)| name);
    let (first, more) = (names.next()?, names.count());
    let which =
        if more == 0 { format!("the tensor {first:.200}") } else { format!("{first:.200} and {more} more tensors") };
    Some(format!(
        "the model that the config describes has no use for {which}; check that the weights belong to the config"
    ))
}

impl Stored {
    pub fn new(name: &str, shard: usize, Tensor { dtype, shape, bytes }: &Tensor) -> Self {
        let count = shape.first().copied().unwrap_or(1);
        let width = shape.iter().skip(1).fold(1, |width: u64, &side| width.saturating_mul(side));
        let rows = match dtype {
            Err(dtype) => {
                let types = "F32, F16 and BF16, and in GGUF Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K and Q6_K";
                Err(ErrorCode::UnsupportedModel
                    .with(format!("the tensor {name} has the type {dtype}; supported are {types}")))
            }
            Ok(dtype)
                if [count, width].iter().all(|side| (1..=MAX_DIMENSION).contains(side))
                    && width % dtype.unit().0 == 0 =>
            {
                Ok(Rows::of_tensor(
                    name,
                    Place { shard, offset: bytes.start, dtype: *dtype },
                    count as u32,
                    width as u32,
                ))
            }
            Ok(_) => Err(ErrorCode::InvalidCheckpoint.with(format!("the tensor {name} has the shape {shape:?}"))),
        };
        Self { shape: shape.clone(), rows, is_accounted_for: is_derived(name).into() }
    }

    /// A tensor that is put together from others.
    pub fn of(rows: Rows) -> Self {
        Self { shape: vec![rows.count.into(), rows.width.into()], rows: Ok(rows), is_accounted_for: false.into() }
    }

    /// Whether its sides are these, in this order. Sides of 1 change nothing about the values' order, and do not count.
    pub fn has_shape(&self, sides: &[u32]) -> bool {
        let expected = sides.iter().map(|&side| u64::from(side)).filter(|&side| side != 1);
        self.shape.iter().copied().filter(|&side| side != 1).eq(expected)
    }

    pub fn values(&self) -> u64 {
        self.shape.iter().fold(1, |count, &side| count.saturating_mul(side))
    }
}
