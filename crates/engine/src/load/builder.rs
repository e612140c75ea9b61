//! What model code declares its weights and buffers with.

use ocellus_formats::{Dtype, Encoding};
use ocellus_gpu::{BufferId, Format, Linear, Matrix, Norm, Plan, Role, Segment, Tuning};

use super::Checkpoint;
use super::rows::{Place, Rows};
use crate::{ErrorCode, Quant, Result};

/// How much quantizing a matrix stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// As much as was asked for.
    Any,
    /// Down to q8.
    High,
    /// None.
    Exact,
}

/// Where some rows go.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Segment(Segment, Encoding),
    /// A plain array of `f32`.
    Vector(BufferId),
}

pub(crate) struct Builder<'a> {
    pub checkpoint: &'a Checkpoint,
    pub plan: Plan,
    pub tuning: Tuning,
    /// Never `Auto`.
    pub(super) quant: Quant,
    pub(super) uploads: Vec<(Rows, Target)>,
}

/// Keeps sums and products of dimensions far from overflow.
const MAX_DIMENSION: u64 = 1 << 24;

impl Builder<'_> {
    pub fn has(&self, tensor: &str) -> bool {
        self.checkpoint.tensors.contains_key(tensor)
    }

    /// A tensor as rows along its first dimension, whatever its shape.
    pub fn tensor(&self, name: &str) -> Result<Rows> {
        let Some((shard, tensor)) = self.checkpoint.tensors.get(name) else {
            let message =
                format!("the checkpoint lacks the tensor {name}; check that its weights belong to its config.json");
            return Err(ErrorCode::InvalidCheckpoint.with(message));
        };
        let dtype = *tensor.dtype.as_ref().map_err(|dtype| {
            ErrorCode::UnsupportedModel
                .with(format!("the tensor {name} has the type {dtype}; use an F16, BF16 or F32 checkpoint"))
        })?;
        let count = tensor.shape.first().copied().unwrap_or(1);
        let width = ((tensor.bytes.end - tensor.bytes.start) / dtype.size()).checked_div(count).unwrap_or(0);
        if ![count, width].iter().all(|side| (1..=MAX_DIMENSION).contains(side)) {
            return Err(
                ErrorCode::InvalidCheckpoint.with(format!("the tensor {name} has the shape {:?}", tensor.shape))
            );
        }
        Ok(Rows::of_tensor(
            name,
            Place { shard: *shard, offset: tensor.bytes.start, dtype },
            count as u32,
            width as u32,
        ))
    }

    /// A tensor that must have `count` rows of `width` values.
    pub fn rows(&self, name: &str, count: u32, width: u32) -> Result<Rows> {
        let rows = self.tensor(name)?;
        if (rows.count, rows.width) != (count, width) {
            let shape = &self.checkpoint.tensors[name].1.shape;
            let expected = if width == 1 { vec![count] } else { vec![count, width] };
            let message = format!("the tensor {name} has the shape {shape:?}, but config.json implies {expected:?}");
            return Err(ErrorCode::InvalidCheckpoint.with(message));
        }
        Ok(rows)
    }

    pub fn matrix(&mut self, rows: Rows, precision: Precision) -> Result<Matrix> {
        if !rows.width.is_multiple_of(4) {
            let message = format!("{} is {} wide; only multiples of 4 are supported", rows.label, rows.width);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let (format, encoding) = match (self.quant, precision) {
            (Quant::None, _) | (_, Precision::Exact) => (float_format(rows.dtype), Encoding::Float(rows.dtype)),
            (Quant::Q4, Precision::Any) => (Format::Q4, Encoding::Q4),
            _ => (Format::Q8, Encoding::Q8),
        };
        let matrix = self.plan.matrix(&rows.label, format, rows.count, rows.width);
        self.uploads.extend(matrix.segments.iter().map(|&segment| (rows.clone(), Target::Segment(segment, encoding))));
        Ok(matrix)
    }

    /// All of the view's values, as `f32`.
    pub fn vector(&mut self, rows: Rows) -> BufferId {
        let buffer = self.plan.buffer(&rows.label, Role::Weights, 4 * u64::from(rows.count) * u64::from(rows.width));
        self.uploads.push((rows, Target::Vector(buffer)));
        buffer
    }

    /// The layer `name`: its `.weight`, and its `.bias` if it has one.
    pub fn linear(&mut self, name: &str, outputs: u32, inputs: u32, precision: Precision) -> Result<Linear> {
        self.fused([(name, outputs)], inputs, precision, |[rows]| rows)
    }

    /// Several layers on the same input as one. `arrange` joins their weights, and likewise their biases.
    pub fn fused<const N: usize>(
        &mut self,
        layers: [(&str, u32); N],
        inputs: u32,
        precision: Precision,
        arrange: impl Fn([Rows; N]) -> Rows,
    ) -> Result<Linear> {
        let gather = |suffix: &str, width: u32| {
            let parts = layers.iter().map(|(name, outputs)| self.rows(&format!("{name}{suffix}"), *outputs, width));
            let parts = parts.collect::<Result<Vec<Rows>>>()?;
            Ok(arrange(std::array::from_fn(|index| parts[index].clone())))
        };
        let biased = layers.iter().any(|(name, _)| self.has(&format!("{name}.bias")));
        let (weights, bias): (Result<Rows>, _) =
            (gather(".weight", inputs), biased.then(|| gather(".bias", 1)).transpose()?);
        Ok(Linear { matrix: self.matrix(weights?, precision)?, bias: bias.map(|bias| self.vector(bias)) })
    }

    pub fn rms_norm(&mut self, name: &str, width: u32, epsilon: f32) -> Result<Norm> {
        if !(0.0..=1.0).contains(&epsilon) {
            return Err(crate::Error::in_file("config.json", format!("gives a norm the epsilon {epsilon}")));
        }
        Ok(Norm { gain: self.vector(self.rows(&format!("{name}.weight"), width, 1)?), bias: None, epsilon })
    }

    pub fn layer_norm(&mut self, name: &str, width: u32, epsilon: f32) -> Result<Norm> {
        let bias = self.vector(self.rows(&format!("{name}.bias"), width, 1)?);
        Ok(Norm { bias: Some(bias), ..self.rms_norm(name, width, epsilon)? })
    }
}

fn float_format(dtype: Dtype) -> Format {
    match dtype {
        Dtype::F16 => Format::F16,
        Dtype::Bf16 => Format::Bf16,
        Dtype::F32 => Format::F32,
    }
}
