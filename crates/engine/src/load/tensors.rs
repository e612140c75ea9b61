//! A checkpoint's tensors by name.

use std::collections::BTreeMap;

use ocellus_formats::safetensors::Tensor;

use super::rows::{Place, Rows};
use crate::{ErrorCode, Result};

/// Keeps sums and products of dimensions far from overflow.
pub(super) const MAX_DIMENSION: u64 = 1 << 24;

pub(crate) type Tensors = BTreeMap<String, Stored>;

pub(crate) struct Stored {
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// It as rows along its first dimension, or why it cannot be used. Such a tensor may go unused.
    pub rows: Result<Rows>,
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
        Self { shape: shape.clone(), rows }
    }

    /// A tensor that is put together from others.
    pub fn of(rows: Rows) -> Self {
        Self { shape: vec![rows.count.into(), rows.width.into()], rows: Ok(rows) }
    }

    pub fn values(&self) -> u64 {
        self.shape.iter().fold(1, |count, &side| count.saturating_mul(side))
    }
}
