//! `ocellus tune`: tries kernel parameters one after another, and keeps those that are faster.

use std::time::{Duration, Instant};

use ocellus_engine::{BenchOptions, ErrorCode, LoadOptions, Quant, Result};
use ocellus_gpu::Tuning;

use crate::{bench, terminal};

/// A change is kept if it gains this much. Less may be noise.
const GAIN: f64 = 1.01;

/// The changes to try, those that matter most first. Of a line's alternatives, each is tried on the best so far.
const HARDWARE: &[&str] = &[
    "matrices=0 matrices=0,int8=1 matrices=0,int8=0,f16=1",
    "matrix_rows=64 matrix_rows=128 matrix_columns=128",
    "matvec_threads=64 matvec_threads=256 lanes=16 lanes=64 subgroups=0",
    "matmul_thread_quads=1 matmul_thread_quads=2 matmul_quad_threads=8 matmul_row_threads=16 matmul_blocks=4",
    "flash_thread_rows=2 flash_thread_rows=4 flash_row_threads=16 flash_row_threads=32 flash_tile=16 flash_tile=64",
    "split_keys=64 split_keys=256 decode_threads=64 decode_threads=256 decode_heads=4",
    "tile_batch=1 prefill_rows=1024 prefill_rows=256 steps_in_flight=8 threads=128 unchecked=0",
];
const SOFTWARE: &[&str] = &[
    "matvec_threads=8 matvec_threads=32 unchecked=0",
    "matmul_thread_rows=16 matmul_thread_quads=1 matmul_step=4 flash_thread_rows=1",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Models, or their config.json files. They run on random weights at q4
    #[arg(required = true)]
    models: Vec<String>,
    #[command(flatten)]
    sizes: bench::Sizes,
    /// Start no further trial after this long
    #[arg(long, value_name = "N", default_value_t = 360)]
    seconds: u64,
}

/// Speeds of pictures, prefill and decode, each the geometric mean over the models.
struct Trial {
    tuning: String,
    speeds: [f64; 3],
}

impl Trial {
    async fn run(models: &[String], tuning: &str, options: &BenchOptions) -> Result<Self> {
        let (mut load, mut speeds, mut used) = (LoadOptions::default(), [const { Vec::new() }; 3], String::new());
        (load.quant, load.tuning) = (Quant::Q4, tuning.to_owned());
        for model in models {
            let report = ocellus_engine::bench(&ocellus_native::platform(model)?, &load, options, &|_| {}).await?;
            speeds[0].extend(report.picture.map(|picture| 1e3 / picture.tile_ms));
            speeds[1].extend(report.text.iter().map(|text| text.prefill_tokens_per_second));
            speeds[2].extend(report.text.iter().map(|text| text.decode_tokens_per_second));
            used = report.model.tuning;
        }
        let mean = |all: Vec<f64>| (all.iter().map(|speed| speed.ln()).sum::<f64>() / all.len().max(1) as f64).exp();
        Ok(Self { tuning: used, speeds: speeds.map(mean) })
    }

    fn score(&self) -> f64 {
        self.speeds.iter().product::<f64>().cbrt()
    }

    fn show(&self, what: &str) -> Result<()> {
        let [tiles, prefill, decode] = self.speeds;
        terminal::print_line(&format!("{tiles:9.2} {prefill:10.1} {decode:9.1}  {what}"))
    }
}

pub async fn tune(arguments: Arguments) -> Result<()> {
    let (end, mut options) =
        (Instant::now() + Duration::from_secs(arguments.seconds.min(1 << 20)), arguments.sizes.options());
    (options.synthetic, options.ceilings) = (true, false);
    terminal::print_line("  tiles/s  prefill/s  decode/s  change")?;
    let mut best = Trial::run(&arguments.models, "measure=0", &options).await?;
    best.show(&best.tuning)?;
    let changes = if best.tuning.starts_with(Tuning::SOFTWARE.name) { SOFTWARE } else { HARDWARE };
    for change in changes.iter().flat_map(|line| line.split(' ')) {
        if Instant::now() > end {
            terminal::print_line(&format!("The time was up before {change}."))?;
            break;
        }
        let wanted = Tuning::HARDWARE.with(&format!("{},{change}", best.tuning));
        let wanted = wanted.map_err(|fault| ErrorCode::InvalidRequest.with(fault))?.to_string();
        let idle_kernel = if wanted.contains("matrices=1") { "matmul_" } else { "matrix_" };
        if wanted == best.tuning || change.starts_with(idle_kernel) {
            continue;
        }
        match Trial::run(&arguments.models, &wanted, &options).await {
            Ok(trial) if trial.tuning != wanted => terminal::print_line(&format!("{:32}{change}: not available", ""))?,
            Ok(trial) if trial.score() > GAIN * best.score() => {
                trial.show(&format!("{change} (kept)"))?;
                best = trial;
            }
            Ok(trial) => trial.show(change)?,
            Err(error) => terminal::print_line(&format!("{:32}{change}: {error}", ""))?,
        }
    }
    terminal::print_line(&format!("best: {}", best.tuning))
}
