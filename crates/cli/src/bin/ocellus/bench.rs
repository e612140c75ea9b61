//! `ocellus bench`.

use std::time::Instant;

use indicatif::DecimalBytes;
use ocellus::{BenchOptions, Result};
use serde_json::json;

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// The length of the prompt
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().prompt_tokens)]
    prompt_tokens: u32,
    /// Decode steps after it
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().decode_tokens)]
    decode_tokens: u32,
    /// Timed runs, after one that warms up; the median is shown
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().runs)]
    runs: u32,
    /// Use random weights. MODEL then needs only its config.json, and may be that file
    #[arg(long)]
    synthetic: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn bench(arguments: Arguments) -> Result<()> {
    let Arguments { prompt_tokens, decode_tokens, runs, ref model, .. } = arguments;
    let mut options = BenchOptions::default();
    (options.prompt_tokens, options.decode_tokens, options.runs) = (prompt_tokens, decode_tokens, runs);
    let (load_seconds, (info, report)) = if arguments.synthetic {
        (None, ocellus::bench_synthetic(&model.platform()?, &model.options(), options).await?)
    } else {
        let start = Instant::now();
        let mut engine = model.load().await?;
        (Some(start.elapsed().as_secs_f64()), (engine.info().clone(), engine.bench(options).await?))
    };

    if arguments.json {
        let mut all = json!(report);
        all["loadMs"] = json!(load_seconds.map(|seconds| 1e3 * seconds));
        (all["promptTokens"], all["decodeTokens"], all["runs"]) =
            (json!(prompt_tokens), json!(decode_tokens), json!(runs));
        all["model"] = json!(info);
        return terminal::print_line(&format!("{all:#}"));
    }
    let lines = [
        info.adapter.map(|adapter| format!("adapter    {adapter}")),
        load_seconds.map(|seconds| format!("load       {seconds:.2} s")),
        report.picture_ms.map(|milliseconds| format!("picture    {:.3} s for one tile", milliseconds / 1e3)),
        Some(format!("prefill    {:.1} tokens/s over {prompt_tokens}", report.prefill_tokens_per_second)),
        Some(format!("decode     {:.1} tokens/s over {decode_tokens}", report.decode_tokens_per_second)),
        Some(format!("GPU memory {}", DecimalBytes(info.memory.total))),
        Some(format!("output     {:?}", report.text)),
    ];
    lines.iter().flatten().try_for_each(|line| terminal::print_line(line))
}
