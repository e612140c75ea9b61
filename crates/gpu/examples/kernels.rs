//! Times the main kernels on the shapes of SmolVLM-256M, for tuning.
//!
//! `cargo run --release -p ocellus-gpu --example kernels [PART OF A NAME]`

#[cfg(target_arch = "wasm32")]
fn main() {}

#[cfg(not(target_arch = "wasm32"))]
fn main() -> ocellus_gpu::Result<()> {
    use std::time::{Duration, Instant};

    use ocellus_gpu::*;

    let gpu = pollster::block_on(Gpu::open())?;
    let (tuning, wanted) = (gpu.tuning(), std::env::args().nth(1).unwrap_or_default());
    println!("{} with the {} parameters", gpu.adapter().name, tuning.name);

    let time = |name: String, span: Span, work: u64, record: &dyn Fn(&mut Plan, &mut Program)| -> Result<()> {
        if !name.contains(&wanted) {
            return Ok(());
        }
        let mut plan = Plan::new(gpu.adapter().binding_limit);
        let state = plan.span();
        let mut program = if span.rows == 1 { Program::for_one_row } else { Program::for_rows }(tuning, state);
        record(&mut plan, &mut program);
        plan.provide_for(&program);
        let start = Instant::now();
        let memory = pollster::block_on(Memory::allocate(&gpu, &plan))?;
        let runnable = memory.bind(&gpu, &program);
        gpu.write(&memory[state], 0, &[span]);
        let run = |repeats: u32| -> Result<Duration> {
            let (mut commands, start) = (Commands::new(&gpu), Instant::now());
            (0..repeats).for_each(|_| runnable.record(&mut commands, span));
            pollster::block_on(commands.submit().wait(&gpu))?;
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

    for format in [Format::Q4, Format::Q8, Format::Bf16] {
        for (rows, outputs, width) in [(1, 3072, 576), (1, 576, 1536), (128, 3072, 576), (1024, 768, 3072)] {
            let name =
                format!("{} {} {rows}x{width}x{outputs}", if rows == 1 { "matvec" } else { "matmul" }, format.name());
            time(name, Span::new(rows, 0), u64::from(rows * outputs) * u64::from(width), &|plan, program| {
                let linear = Linear { matrix: plan.matrix("weights", format, outputs, width), bias: None };
                program.linear(
                    plan.rows("input", rows, width),
                    &linear,
                    Epilogue::Add(plan.rows("output", rows, outputs)),
                );
            })?;
        }
    }
    let (vision, text) = (Heads { query: 12, kv: 12, size: 64 }, Heads { query: 9, kv: 3, size: 64 });
    for (heads, rows, position) in [(vision, 1024, 0), (text, 1, 127), (text, 1, 2047)] {
        let keys = rows + position;
        let work = 2 * u64::from(rows * keys * heads.query_width());
        time(format!("attention {rows}x{keys}"), Span::new(rows, position), work, &|plan, program| {
            let [queries, output] = ["queries", "output"].map(|label| plan.rows(label, rows, heads.query_width()));
            let cache = plan.kv_cache(Role::Cache, heads, keys);
            let attention = Attention { heads, mask: Mask::Bidirectional, queries, cache };
            program.attend(&attention, plan.attention_partials(tuning, heads), output);
        })?;
    }
    Ok(())
}
