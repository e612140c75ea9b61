//! What model code declares its weights and buffers with.

use std::collections::HashSet;
use std::ops::Range;

use ocellus_formats::Dtype;
use ocellus_plan::{BufferId, Convolve, Linear, Matrix, Norm, Plan, Role};

use crate::checkpoint::chunk::{Destination, chunk_bytes, chunks};
use crate::checkpoint::tensors::{MAX_DIMENSION, Stored};
use crate::checkpoint::{Checkpoint, Chunk, Origin, Place, Rows};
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

pub(crate) struct Builder<'a> {
    pub checkpoint: &'a Checkpoint,
    pub plan: Plan,
    /// Never `Auto`.
    quant: Quant,
    uploads: Vec<(Rows, Destination)>,
    /// The layers that have no bias, whatever the checkpoint holds.
    unbiased: HashSet<String>,
    pub limits: Limits,
    /// The context that is being planned, unless the decoder allows less.
    pub context: u32,
    /// What the user should know about this model.
    pub warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    pub fn new(checkpoint: &'a Checkpoint, plan: Plan, quant: Quant, limits: Limits, context: u32) -> Self {
        let (uploads, unbiased, warnings) = Default::default();
        Self { checkpoint, plan, quant, uploads, unbiased, limits, context, warnings }
    }

    /// What stands before `ending` in the name of the tensor that ends so; empty if there is none.
    /// Versions of transformers nest the same parts under different prefixes.
    pub fn prefix(&self, ending: &str) -> &'a str {
        let mut prefixes = self.checkpoint.tensors.keys().filter_map(|name| name.strip_suffix(ending));
        prefixes.find(|prefix| prefix.is_empty() || prefix.ends_with('.')).unwrap_or_default()
    }

    /// The weights declared so far, in the pieces that they are loaded in.
    pub fn chunks(&self) -> Vec<Chunk> {
        let sizes = self.uploads.iter().map(|(rows, destination)| match destination {
            Destination::Segment(segment) if segment.first_row > 0 => 0,
            _ => rows.dtype.bytes(u64::from(rows.count) * u64::from(rows.width)),
        });
        let bytes = chunk_bytes(sizes.sum());
        self.uploads.iter().flat_map(|(rows, destination)| chunks(rows, *destination, bytes)).collect()
    }

    pub fn has(&self, tensor: &str) -> bool {
        self.checkpoint.tensors.contains_key(tensor)
    }

    /// Accounts for the tensors whose names start so. The reference has them, but its answers do not depend on them.
    pub fn do_without(&self, start: &str) {
        let named = self.checkpoint.tensors.range(start.to_owned()..).take_while(|(name, _)| name.starts_with(start));
        named.for_each(|(_, stored)| stored.is_accounted_for.set(true));
    }

    /// Holds a layer to whether the config gives it a bias. GGUF files and packs have just the tensors that count.
    pub fn expect_bias(&mut self, layer: &str, is_expected: bool) -> Result<()> {
        match self.checkpoint.origin {
            Origin::Safetensors if is_expected => _ = self.tensor(&format!("{layer}.bias"))?,
            Origin::Safetensors => _ = self.unbiased.insert(layer.to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn has_bias(&self, layer: &str) -> bool {
        self.has(&format!("{layer}.bias")) && !self.unbiased.contains(layer)
    }

    fn tensor(&self, name: &str) -> Result<&'a Stored> {
        let missing =
            || format!("the checkpoint lacks the tensor {name}; check that its weights belong to its config.json");
        let stored = self.checkpoint.tensors.get(name).ok_or_else(|| ErrorCode::InvalidCheckpoint.with(missing()))?;
        stored.is_accounted_for.set(true);
        Ok(stored)
    }

    /// A tensor that must have this shape, as rows along the first side.
    pub fn shaped(&self, name: &str, shape: &[u32]) -> Result<Rows> {
        let width = shape[1..].iter().fold(1, |width: u32, &side| width.saturating_mul(side));
        if self.checkpoint.is_synthetic() {
            return Ok(Rows::of_tensor(name, Place { shard: 0, offset: 0, dtype: Dtype::Bf16 }, shape[0], width));
        }
        let stored = self.tensor(name)?;
        let rows = stored.rows.clone()?;
        if stored.has_shape(shape) && u64::from(width).is_multiple_of(rows.dtype.unit().0) {
            return Ok(if rows.width == width { rows } else { rows.reshape(width) });
        }
        let expected = shape.strip_suffix(&[1]).unwrap_or(shape);
        let fault = format!("the tensor {name} has the shape {:?}, but config.json implies {expected:?}", stored.shape);
        let has_channels_last = shape.len() > 3 && stored.has_shape(&[&shape[..1], &shape[2..], &shape[1..2]].concat());
        Err(match has_channels_last {
            true => ErrorCode::UnsupportedModel
                .with(format!("{fault}. That is how MLX saves it; load the checkpoint that it was converted from")),
            false => ErrorCode::InvalidCheckpoint.with(fault),
        })
    }

    /// A tensor that must have `count` rows of `width` values.
    pub fn rows(&self, name: &str, count: u32, width: u32) -> Result<Rows> {
        self.shaped(name, &[count, width])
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
            self.tensor(name)?.rows.clone()?.count
        };
        self.rows(name, count, width)
    }

    /// An unquantized table of `count` rows of `width` values. Its tensor has a row for each `group` of them.
    pub fn table(&mut self, name: &str, count: u32, group: u32, width: u32) -> Result<Matrix> {
        let rows = match group {
            1 => self.rows(name, count, width)?,
            _ => self.floats(name, count / group, group.saturating_mul(width))?.reshape(width),
        };
        self.matrix(rows, Precision::Exact)
    }

    /// A vector of `width` copies of `function` of a tensor's one value.
    pub fn gate(&mut self, name: &str, width: u32, function: fn(f32) -> f32) -> Result<BufferId> {
        Ok(self.vector(self.rows(name, 1, 1)?.select(width, |_| 0).mapped(function)))
    }

    pub fn matrix(&mut self, rows: Rows, precision: Precision) -> Result<Matrix> {
        if !rows.width.is_multiple_of(4) {
            let message = format!("{} is {} wide; only multiples of 4 are supported", rows.label, rows.width);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let precision_of = |stored: Dtype| match (self.quant, precision) {
            _ if !stored.is_float() => stored,
            (Quant::None, _) | (_, Precision::Exact) => rows.exact_type(stored),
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
            for segment in self.plan.segments(&rows.label, dtype, run, rows.width) {
                matrix.segments.push(segment);
                self.uploads.push((rows.clone(), Destination::Segment(segment)));
            }
        }
        Ok(matrix)
    }

    /// Declares a table that [stays on the host](crate::load::HostTable). A model has at most one.
    pub fn host_table(&mut self, rows: Rows) {
        let is_exact = self.quant == Quant::None || !rows.dtype.is_float();
        let dtype = if is_exact { rows.exact_type(rows.dtype) } else { Dtype::Q8_0 };
        self.uploads.push((rows, Destination::Host(dtype)));
    }

    /// How many values that table has.
    pub fn host_values(&self) -> u64 {
        let tables = self.uploads.iter().filter(|(_, destination)| matches!(destination, Destination::Host(_)));
        tables.map(|(rows, _)| u64::from(rows.count) * u64::from(rows.width)).sum()
    }

    /// The weights of the convolution `name` of each of `width` channels by itself, as a row for each tap.
    pub fn taps(&mut self, name: &str, width: u32, taps: u32) -> Result<BufferId> {
        if !(2..=Convolve::MAX_TAPS).contains(&taps) {
            let message =
                format!("a convolution of {taps} taps is not supported, only those of 2 to {}", Convolve::MAX_TAPS);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        Ok(self.vector(self.floats(&format!("{name}.weight"), width, taps)?.transpose()))
    }

    /// Declares so many `f32` values that a layer [carries](super::Carried::State) from token to token.
    pub fn state(&mut self, values: u64) -> BufferId {
        self.plan.buffer("a layer's state", Role::Cache, 4 * values)
    }

    /// All of the view's values, as `f32`.
    pub fn vector(&mut self, rows: Rows) -> BufferId {
        let buffer = self.plan.buffer(&rows.label, Role::Weights, 4 * u64::from(rows.count) * u64::from(rows.width));
        self.uploads.push((rows, Destination::Vector(buffer)));
        buffer
    }

    /// The layer `name`: its `.weight`, and its `.bias` if it has one.
    pub fn linear(&mut self, name: &str, outputs: u32, inputs: u32, precision: Precision) -> Result<Linear> {
        self.fused([(name, outputs)], inputs, precision, |[rows]| rows)
    }

    /// The convolution `name` as a layer on patches, whose values have the order of `kernel`: channels first.
    pub fn convolution(&mut self, name: &str, outputs: u32, kernel: &[u32]) -> Result<Linear> {
        let weights = self.shaped(&format!("{name}.weight"), &[&[outputs], kernel].concat())?;
        let bias = self.has_bias(name).then(|| self.rows(&format!("{name}.bias"), outputs, 1)).transpose()?;
        Ok(Linear { matrix: self.matrix(weights, Precision::Exact)?, bias: bias.map(|bias| self.vector(bias)) })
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
        let biased = layers.iter().any(|(name, _)| self.has_bias(name));
        let (weights, bias): (Result<Rows>, _) =
            (gather(".weight", inputs), biased.then(|| gather(".bias", 1)).transpose()?);
        Ok(Linear { matrix: self.matrix(weights?, precision)?, bias: bias.map(|bias| self.vector(bias)) })
    }

    pub fn rms_norm(&mut self, name: &str, width: u32, epsilon: f32) -> Result<Norm> {
        self.rms_norm_with(self.rows(&format!("{name}.weight"), width, 1)?, epsilon)
    }

    pub fn rms_norm_with(&mut self, gain: Rows, epsilon: f32) -> Result<Norm> {
        if !(0.0..=1.0).contains(&epsilon) {
            return Err(crate::Error::in_file("config.json", format!("gives a norm the epsilon {epsilon}")));
        }
        Ok(Norm { gain: self.vector(gain), bias: None, epsilon })
    }

    pub fn layer_norm(&mut self, name: &str, width: u32, epsilon: f32) -> Result<Norm> {
        let bias = self.vector(self.rows(&format!("{name}.bias"), width, 1)?);
        Ok(Norm { bias: Some(bias), ..self.rms_norm(name, width, epsilon)? })
    }
}
