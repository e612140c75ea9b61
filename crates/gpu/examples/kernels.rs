//! Times the main kernels on the shapes of SmolVLM-256M, for tuning.
//!
//! `cargo run --release -p ocellus-gpu --example kernels [PART OF A NAME]`

#[cfg(target_arch = "wasm32")]
fn main() {}

#[cfg(not(target_arch = "wasm32"))]
fn main() -> ocellus_plan::Result<()> {
    use std::time::{Duration, Instant};

    use ocellus_formats::Dtype;
    use ocellus_gpu::{Gpu, GpuBackend, Lowered};
    use ocellus_plan::*;
    use pollster::block_on;

    let gpu = block_on(Gpu::open())?;
    let tuning = gpu.tuning();
    let wanted = std::env::args().nth(1).unwrap_or_default();
    println!("{} with the {} parameters", gpu.adapter().name, tuning.name);

    let time = |name: String, spans: Spans, work: u64, record: &dyn Fn(&mut Plan, &mut Program)| -> Result<()> {
        if !name.contains(&wanted) {
            return Ok(());
        }
        let mut plan = Plan::new(tuning.capacities(gpu.adapter().binding_limit));
        let mut program = Program::new(if spans.rows() == 1 { Form::Step } else { Form::Rows });
        record(&mut plan, &mut program);
        let command = Command::Run(plan.program(program), vec![spans]);
        let start = Instant::now();
        let mut backend = block_on(GpuBackend::allocate(&gpu, &plan, Lowered::new(&plan, tuning)))?;
        backend.submission_work = Some(u64::MAX);
        let run = |repeats: u32| -> Result<Duration> {
            let commands = vec![command.clone(); repeats as usize];
            let start = Instant::now();
            block_on(async { backend.submit(&commands, &|| true).await?.await })?;
            Ok(start.elapsed() / repeats)
        };
        run(1)?;
        let first = start.elapsed();
        let repeats = (0.1 / run(1)?.as_secs_f64()).clamp(1.0, 500.0) as u32;
        let best = (0..4).try_fold(Duration::MAX, |best, _| run(repeats).map(|time| time.min(best)))?;
        let rate = 2e-9 * work as f64 / best.as_secs_f64();
        println!("{name:32} {best:>10.2?} {rate:8.1} GFLOP/s   first run {first:.2?}");
        Ok(())
    };

    for dtype in [Dtype::Q4_0, Dtype::Q8_0, Dtype::Bf16] {
        for (rows, outputs, width) in [(1, 3072, 576), (1, 576, 1536), (128, 3072, 576), (1024, 768, 3072)] {
            let kernel = if rows == 1 { "matvec" } else { "matmul" };
            let name = format!("{kernel} {} {rows}x{width}x{outputs}", dtype.layout().name);
            time(name, Spans::plain(rows), u64::from(rows * outputs) * u64::from(width), &|plan, program| {
                let linear = Linear { matrix: plan.matrix("weights", dtype, outputs, width), bias: None };
                let input = plan.rows("input", rows, width);
                program.linear(input, &linear, Epilogue::add(plan.rows("output", rows, outputs)));
            })?;
        }
    }
    let vision = Heads { query: 12, kv: 12, size: 64 };
    let text = Heads { query: 9, kv: 3, size: 64 };
    for (heads, rows, keys) in [(vision, 1024, 1024), (text, 1, 128), (text, 1, 2048)] {
        let work = 2 * u64::from(rows * keys * heads.query_width());
        time(format!("attention {rows}x{keys}"), Spans::seeing(0, rows, 0..keys), work, &|plan, program| {
            let [queries, output] = ["queries", "output"].map(|label| plan.rows(label, rows, heads.query_width()));
            program.attend(Attention { heads, queries, cache: plan.kv_cache(Role::Cache, heads, keys) }, output);
        })?;
    }
    Ok(())
}
