//! What model code declares its weights and buffers with.

use std::ops::Range;

use ocellus_formats::Dtype;
use ocellus_gpu::{BufferId, Format, Linear, Matrix, Norm, Plan, Role, Segment, Tuning};

use super::Checkpoint;
use super::chunk::{Chunk, chunk_bytes, chunks};
use super::rows::{Place, Rows};
use super::tensors::MAX_DIMENSION;
use crate::{ErrorCode, Limits, Quant, Result};

/// How much quantizing a matrix stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// As much as was asked for.
    Any,
    /// Down to this type, where q4 was asked for.
    AtLeast(Dtype),
    /// Down to q8.
    High,
    /// None.
    Exact,
}

impl Precision {
    /// The same, but down to `dtype` at most.
    pub fn at_least(self, dtype: Dtype) -> Self {
        if self == Self::Any { Self::AtLeast(dtype) } else { self }
    }
}

/// Where some rows go.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Segment(Segment, Dtype),
    /// A plain array of `f32`.
    Vector(BufferId),
    /// A packed model's file.
    File(Dtype),
}

pub(crate) struct Builder<'a> {
    pub checkpoint: &'a Checkpoint,
    pub plan: Plan,
    pub tuning: Tuning,
    /// Never `Auto`.
    quant: Quant,
    uploads: Vec<(Rows, Target)>,
    pub limits: Limits,
    /// The context that is being planned, unless the decoder allows less.
    pub context: u32,
    /// What the user should know about this model.
    pub warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        plan: Plan,
        tuning: Tuning,
        quant: Quant,
        limits: Limits,
        context: u32,
    ) -> Self {
        Self { checkpoint, plan, tuning, quant, uploads: Vec::new(), limits, context, warnings: Vec::new() }
    }

    /// What stands before `ending` in the name of the tensor that ends so; empty if there is none.
    /// Versions of transformers nest the same parts under different prefixes.
    pub fn prefix(&self, ending: &str) -> &'a str {
        let mut prefixes = self.checkpoint.tensors.keys().filter_map(|name| name.strip_suffix(ending));
        prefixes.find(|prefix| prefix.is_empty() || prefix.ends_with('.')).unwrap_or_default()
    }

    /// The weights declared so far, in the pieces that they are loaded in.
    pub fn chunks(&self) -> Vec<Chunk> {
        let sizes = self.uploads.iter().map(|(rows, target)| match target {
            Target::Segment(segment, _) if segment.first_row > 0 => 0,
            _ => rows.dtype.bytes(u64::from(rows.count) * u64::from(rows.width)),
        });
        let bytes = chunk_bytes(sizes.sum());
        self.uploads.iter().flat_map(|(rows, target)| chunks(rows, *target, bytes)).collect()
    }

    pub fn has(&self, tensor: &str) -> bool {
        self.checkpoint.tensors.contains_key(tensor)
    }

    /// A tensor as rows along its first dimension, whatever its shape.
    fn tensor(&self, name: &str) -> Result<Rows> {
        let missing =
            || format!("the checkpoint lacks the tensor {name}; check that its weights belong to its config.json");
        self.checkpoint.tensors.get(name).ok_or_else(|| ErrorCode::InvalidCheckpoint.with(missing()))?.rows.clone()
    }

    /// A tensor that must have `count` rows of `width` values.
    pub fn rows(&self, name: &str, count: u32, width: u32) -> Result<Rows> {
        if self.checkpoint.is_synthetic() {
            return Ok(Rows::of_tensor(name, Place { shard: 0, offset: 0, dtype: Dtype::Bf16 }, count, width));
        }
        let rows = self.tensor(name)?;
        if (rows.count, rows.width) != (count, width) {
            let shape = &self.checkpoint.tensors[name].shape;
            let expected = if width == 1 { vec![count] } else { vec![count, width] };
            let message = format!("the tensor {name} has the shape {shape:?}, but config.json implies {expected:?}");
            return Err(ErrorCode::InvalidCheckpoint.with(message));
        }
        Ok(rows)
    }

    /// The same, for a tensor that will be cut across its rows, which blocks cannot be.
    pub fn floats(&self, name: &str, count: u32, width: u32) -> Result<Rows> {
        let quantized = || ErrorCode::InvalidCheckpoint.with(format!("the tensor {name} must not be quantized"));
        Some(self.rows(name, count, width)?).filter(|rows| rows.dtype.is_float()).ok_or_else(quantized)
    }

    /// A tensor with rows of `width` values, and as many of them as it has: `usual` in a synthetic checkpoint.
    pub fn any_rows(&self, name: &str, usual: u32, width: u32) -> Result<Rows> {
        let count = if self.checkpoint.is_synthetic() {
            usual.clamp(1, MAX_DIMENSION as u32)
        } else {
            self.tensor(name)?.count
        };
        self.rows(name, count, width)
    }

    /// An unquantized table of `count` rows of `width` values, from a tensor of any shape that holds as many.
    pub fn table(&mut self, name: &str, count: u32, width: u32) -> Result<Matrix> {
        let fits = |rows: &Rows| {
            u64::from(rows.count) * u64::from(rows.width) == u64::from(count) * u64::from(width)
                && u64::from(width) % rows.dtype.unit().0 == 0
        };
        let rows = match self.tensor(name).ok().filter(fits) {
            Some(rows) => rows.reshape(width),
            None => self.rows(name, count, width)?,
        };
        self.matrix(rows, Precision::Exact)
    }

    /// A vector of `width` copies of `function` of a tensor's one value.
    pub fn gate(&mut self, name: &str, width: u32, function: fn(f32) -> f32) -> Result<BufferId> {
        let mut rows = self.rows(name, 1, 1)?.select(width, |_| 0);
        // The label is the cache's key, and must tell two functions of one tensor apart.
        (rows.label, rows.map) = (format!("{name} as {}", function(0.0)), Some(function));
        Ok(self.vector(rows))
    }

    pub fn matrix(&mut self, rows: Rows, precision: Precision) -> Result<Matrix> {
        if !rows.width.is_multiple_of(4) {
            let message = format!("{} is {} wide; only multiples of 4 are supported", rows.label, rows.width);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let precision_of = |stored: Dtype| match (self.quant, precision) {
            _ if !stored.is_float() => stored,
            (Quant::None, _) | (_, Precision::Exact) => stored,
            (Quant::Q4, Precision::Any) => Dtype::Q4_0,
            (Quant::Q4, Precision::AtLeast(dtype)) => dtype,
            _ => Dtype::Q8_0,
        };
        // Fused layers may differ in type, and then each run of quads of one type has its own segments.
        let mut runs: Vec<(Dtype, Range<u32>)> = Vec::new();
        let step = if rows.dtype == Dtype::F32 && rows.parts == 1 { 4 } else { rows.count };
        for first in (0..rows.count).step_by(step as usize) {
            let (end, of_row) = (rows.count.min(first + step), |row| precision_of(rows.place(row).dtype));
            let dtype = if (first..end.min(first + 4)).all(|row| of_row(row) == of_row(first)) {
                of_row(first)
            } else {
                Dtype::F32
            };
            match runs.last_mut() {
                Some((last, run)) if *last == dtype => run.end = end,
                _ => runs.push((dtype, first..end)),
            }
        }
        let mut matrix = Matrix { rows: rows.count, width: rows.width, segments: Vec::new() };
        for (dtype, run) in runs {
            for segment in self.plan.segments(&rows.label, format_of(dtype), run, rows.width) {
                matrix.segments.push(segment);
                self.uploads.push((rows.clone(), Target::Segment(segment, dtype)));
            }
        }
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

/// The form that a type has on the GPU.
fn format_of(dtype: Dtype) -> Format {
    match dtype {
        Dtype::F16 => Format::F16,
        Dtype::Bf16 => Format::Bf16,
        Dtype::F32 => Format::F32,
        Dtype::Q4_0 => Format::Q4,
        Dtype::Q4_1 => Format::Q4Min,
        Dtype::Q5_0 => Format::Q5,
        Dtype::Q5_1 => Format::Q5Min,
        Dtype::Q6_0 => Format::Q6,
        Dtype::Q8_0 => Format::Q8,
        Dtype::Q4_K => Format::Q4K,
        Dtype::Q5_K => Format::Q5K,
        Dtype::Q6_K => Format::Q6K,
    }
}
