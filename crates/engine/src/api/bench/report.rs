//! What a benchmark finds.

use std::fmt;

use serde::Serialize;

use crate::Inspection;
use crate::base::show_size;

/// Medians over the timed runs.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BenchReport {
    /// The model, its memory plan, the adapter and the kernels.
    pub model: Inspection,
    /// From the start of the load until the model was ready.
    pub load_ms: f64,
    /// The most bytes that the device's buffers took at once.
    pub peak_gpu_bytes: u64,
    /// What the adapter does at best, if that was measured.
    pub ceilings: Option<Ceilings>,
    /// Present if the model takes pictures.
    pub picture: Option<PictureSpeed>,
    /// For each length of prompt.
    pub text: Vec<TextSpeed>,
    /// Each kernel's time in one further run, if that was asked for.
    pub profile: Vec<KernelReport>,
}

/// The adapter's limits, in billions a second.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ceilings {
    /// Bytes read plus bytes written, when copying. On the CPU, bytes read.
    pub copy_gbs: f64,
    /// `f32` operations, two to a multiply-add.
    pub gflops: f64,
}

/// Pictures of one tile each.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PictureSpeed {
    /// To decode, resize and encode one.
    pub tile_ms: f64,
    /// The arithmetic of that.
    pub gflops: f64,
    /// From the pictures to the first token of an answer to a short question about them.
    pub first_token_ms: f64,
}

/// A prompt, and decode steps after it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TextSpeed {
    /// The prompt's length.
    pub prompt_tokens: u32,
    /// From the prompt's ids to the first token.
    pub first_token_ms: f64,
    /// The prompt's length over that time.
    pub prefill_tokens_per_second: f64,
    /// The arithmetic of that.
    pub prefill_gflops: f64,
    /// Tokens after the first.
    pub decode_tokens_per_second: f64,
    /// The same for `parallel` sequences together, if that is above 1.
    pub batch_tokens_per_second: Option<f64>,
    /// The weights and cache that the steps of one sequence read.
    pub decode_gbs: f64,
    /// What every run generated. With random weights, token ids.
    pub output: String,
}

/// One kernel in one phase.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct KernelReport {
    /// `picture`, or `prefill` or `decode` with the prompt's length.
    pub phase: String,
    /// Its file, and its weight format and sizes.
    pub kernel: String,
    /// How often it ran.
    pub dispatches: u32,
    /// The sum of its times.
    pub milliseconds: f64,
}

impl fmt::Display for BenchReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |value: f64, unit: &str, ceiling: Option<f64>| {
            let share = ceiling.map(|ceiling| format!(", {:.0}% of the ceiling", 100.0 * value / ceiling));
            format!("({value:.1} {unit}{})", share.unwrap_or_default())
        };
        let flops = |value| rate(value, "GFLOP/s", self.ceilings.map(|ceilings| ceilings.gflops));
        let Inspection { adapter, tuning, quant, context, .. } = &self.model;
        adapter.iter().try_for_each(|adapter| writeln!(out, "adapter    {adapter}"))?;
        writeln!(out, "kernels    {tuning}")?;
        if let Some(Ceilings { copy_gbs, gflops }) = self.ceilings {
            let doing = if self.model.device == "cpu" { "reading" } else { "copying" };
            writeln!(out, "ceilings   {copy_gbs:.1} GB/s {doing}, {gflops:.1} GFLOP/s of f32 multiply-adds")?;
        }
        writeln!(out, "load       {:.2} s at quant {}", self.load_ms / 1e3, quant.name())?;
        if let Some(PictureSpeed { tile_ms, gflops, first_token_ms }) = self.picture {
            writeln!(
                out,
                "picture    {tile_ms:.1} ms a tile {}; first token after {first_token_ms:.1} ms",
                flops(gflops)
            )?;
        }
        for text in &self.text {
            let (length, wait, speed) = (text.prompt_tokens, text.first_token_ms, text.prefill_tokens_per_second);
            let flops = flops(text.prefill_gflops);
            writeln!(out, "prefill    {speed:.1} tokens/s over {length} {flops}; first token after {wait:.1} ms")?;
            let bytes = rate(text.decode_gbs, "GB/s", self.ceilings.map(|ceilings| ceilings.copy_gbs));
            writeln!(out, "decode     {:.1} tokens/s after {length} {bytes}", text.decode_tokens_per_second)?;
            if let Some(speed) = text.batch_tokens_per_second {
                writeln!(out, "batch      {speed:.1} tokens/s in {} sequences together", self.model.parallel)?;
            }
            writeln!(out, "output     {:?}", text.output)?;
        }
        write!(out, "memory     {} at most, with a context of {context}", show_size(self.peak_gpu_bytes))?;
        for phase in self.profile.chunk_by(|a, b| a.phase == b.phase) {
            let total: f64 = phase.iter().map(|kernel| kernel.milliseconds).sum();
            write!(out, "\n\n{}: {total:.2} ms in kernels", phase[0].phase)?;
            for KernelReport { kernel, dispatches, milliseconds, .. } in phase {
                write!(
                    out,
                    "\n{milliseconds:10.2} ms {:5.1}% {dispatches:6} x  {kernel}",
                    100.0 * milliseconds / total
                )?;
            }
        }
        Ok(())
    }
}
