//! A small attention layer against known results, since some browsers and drivers compute wrong values silently.

use crate::{Attention, Commands, Error, Format, Gpu, Heads, Linear, Mask, Memory, Norm, Plan, Program, Result};
use crate::{Role, Span, Store, Tuning};

const ROWS: usize = 11;
/// Enough blocks for 32 threads to share a row.
const WIDTH: usize = 1024;
const HEADS: Heads = Heads { query: 2, kv: 1, size: 8 };
/// Queries, and then as many keys and values.
const QUERIES: usize = 16;
/// As an f16, and as a number.
const SCALE: (u16, f32) = (0x2000, 1.0 / 128.0);
/// Results are about 1, and int8 operands are good to 0.01.
const TOLERANCE: f32 = 0.03;

/// A number from -8 to 7.
fn level(index: usize) -> i8 {
    let mix = |bits: u32| (bits ^ bits >> 15).wrapping_mul(0x9e37_79b9);
    (mix(mix(mix(index as u32))) >> 24) as i8 >> 4
}

/// Each row's queries, and then each row's output.
fn expected(input: &[f32], levels: &[i8]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let weights: Vec<f32> = levels.iter().map(|&level| f32::from(level) * SCALE.1).collect();
    let project = |row: &[f32]| {
        let size = (dot(row, row) / WIDTH as f32).sqrt();
        weights.chunks(WIDTH).map(|weights| dot(row, weights) / size).collect()
    };
    let rows: Vec<Vec<f32>> = input.chunks(WIDTH).map(project).collect();
    let mut results: Vec<f32> = rows.iter().flat_map(|row| row[..QUERIES].to_vec()).collect();
    for (last, row) in rows.iter().enumerate() {
        for query in row[..QUERIES].chunks(8) {
            let shares: Vec<f32> =
                rows[..=last].iter().map(|row| (dot(query, &row[QUERIES..]) / 8f32.sqrt()).exp()).collect();
            let column = |at: usize| rows.iter().map(|row| row[QUERIES + 8 + at]).collect::<Vec<f32>>();
            results.extend((0..8).map(|at| dot(&shares, &column(at)) / shares.iter().sum::<f32>()));
        }
    }
    results
}

impl Gpu {
    /// Whether the kernels of `tuning` compile, and give the right results in prefill and in a decode step.
    pub async fn computes_rightly(&self, tuning: Tuning) -> Result<bool> {
        match self.run_check(tuning).await {
            Err(Error::Rejected(_)) => {
                // A kernel that does not compile leaves an error for each of its uses.
                _ = self.flush().await;
                self.flush().await.map(|()| false)
            }
            outcome => outcome,
        }
    }

    async fn run_check(&self, tuning: Tuning) -> Result<bool> {
        let (mut plan, rows, width) = (Plan::new(self.adapter().binding_limit), ROWS as u32, WIDTH as u32);
        let linear = Linear { matrix: plan.matrix("check", Format::Q4, 2 * QUERIES as u32, width), bias: None };
        let norm = Norm { gain: plan.rows("check", 1, width), bias: None, epsilon: 0.0 };
        let (cache, partials) = (plan.kv_cache(Role::Scratch, HEADS, rows), plan.attention_partials(tuning, HEADS));
        let [(prefill, prefill_buffers), (step, step_buffers)] =
            [Program::for_rows, Program::for_one_row].map(|start| {
                let [span, input, scratch, queries, output] =
                    [1, width, width, 16, 16].map(|width| plan.rows("check", rows, width));
                let (mut program, attention) =
                    (start(tuning, span), Attention { heads: HEADS, mask: Mask::Causal, queries, cache });
                program.norm_linear(
                    input,
                    &norm,
                    scratch,
                    &linear,
                    Store::Qkv { attention: &attention, rotations: None },
                );
                program.attend(&attention, partials, output);
                plan.provide_for(&program);
                (program, [span, input, queries, output])
            });
        let readback = plan.buffer("check", Role::Readback, 8 * (ROWS as u64 + 1) * QUERIES as u64);
        let memory = Memory::allocate(self, &plan).await?;
        self.compile_ahead([&prefill, &step]).await;

        let levels: Vec<i8> = (0..2 * QUERIES * WIDTH).map(level).collect();
        let input: Vec<f32> = (0..ROWS * WIDTH).map(|index| 100.0 * f32::from(level(index + levels.len()))).collect();
        let nibbles = levels.chunks(2).map(|pair| (pair[0] & 15 | pair[1] << 4) as u8);
        let packed: Vec<u8> = nibbles.chain(SCALE.0.to_le_bytes().repeat(levels.len() / 32)).collect();
        linear.matrix.segments[0].write(self, &memory, 0, &packed);
        self.write(&memory[norm.gain], 0, &[1f32; WIDTH]);

        let (mut commands, mut read) = (Commands::new(self), 0);
        for (program, [state, rows_in, queries, output], span) in
            [(&prefill, prefill_buffers, Span::new(rows, 0)), (&step, step_buffers, Span::new(1, rows - 1))]
        {
            self.write(&memory[state], 0, &[span]);
            self.write(&memory[rows_in], 0, &input[span.position as usize * WIDTH..]);
            memory.bind(self, program).record(&mut commands, span);
            for result in [queries, output] {
                let bytes = 4 * u64::from(span.rows) * QUERIES as u64;
                commands.copy(&memory[result], 0, &memory[readback], read, bytes);
                read += bytes;
            }
        }
        let actual: Vec<f32> = commands.submit_and_read(&memory[readback], read).take(self).await?;
        let mut expected = expected(&input, &levels);
        for last_row in [ROWS - 1, 2 * ROWS - 1] {
            expected.extend_from_within(last_row * QUERIES..(last_row + 1) * QUERIES);
        }
        Ok(actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() <= TOLERANCE))
    }
}
