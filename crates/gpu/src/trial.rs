//! Timing other kernels against those in use, on shapes that stand for any model's.

use crate::{
    Activation, Attention, BufferId, Commands, Epilogue, Error, Format, Gpu, Heads, Linear, Mask, Memory, Plan,
    Program, Result, Role, Runnable, Span, Tuning,
};

/// A trial takes less GPU memory than this.
pub const TRIAL_BYTES: u64 = 32 << 20;

/// A candidate must be this many times as fast. Less may be noise.
const GAIN: f64 = 1.05;
/// The rows of a trial's first runs, which are short even on a weak GPU.
const FEW_ROWS: u32 = 128;
/// About how long a timed batch runs, in milliseconds. Browsers round timestamps to 0.1.
const BATCH_MS: f64 = 5.0;

/// The kind of work that a candidate is timed on.
#[derive(Clone, Copy, Debug)]
enum Job {
    Matmul,
    Matvec,
    Attention,
}

/// A change that is faster on some GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    job: Job,
    /// As [`Tuning::with`] takes them.
    pub changes: &'static str,
}

/// The changes to try, each on the best tuning so far. Those that can gain most come first, since time may run out.
/// On any one GPU about half of them change nothing, and take no time.
pub const CANDIDATES: [Candidate; 14] = {
    const fn on(job: Job, changes: &'static str) -> Candidate {
        Candidate { job, changes }
    }
    [
        on(Job::Matmul, "int8=1"),
        on(Job::Matmul, "matrix_rows=128,matrix_columns=128"),
        on(Job::Matmul, "matrices=0"),
        on(Job::Attention, "flash_thread_rows=4,flash_row_threads=16"),
        on(Job::Matvec, "matvec_threads=256"),
        on(Job::Matmul, "matmul_thread_quads=2,workgroup_kib=32"),
        on(Job::Attention, "flash_thread_rows=2,flash_row_threads=32"),
        on(Job::Matvec, "matvec_threads=64"),
        on(Job::Matmul, "matmul_thread_quads=1"),
        on(Job::Matmul, "matmul_blocks=4,workgroup_kib=32"),
        on(Job::Matmul, "int8=0"),
        on(Job::Matmul, "f16=1"),
        on(Job::Matmul, "f16=0"),
        on(Job::Matvec, "lanes=16"),
    ]
};

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The candidate gives the baseline's numbers, and is faster. This is the tuning with it.
    Faster(Tuning),
    /// It changes no kernel of the job, or is no faster.
    NoGain,
    /// It does not compile, or gives other numbers than the baseline.
    Wrong,
    /// The caller stopped the trial.
    Stopped,
}

/// A job's buffers.
struct Bench {
    plan: Plan,
    span: BufferId,
    input: BufferId,
    operation: Operation,
    rows: u32,
    outputs: u32,
}

enum Operation {
    Linear(Linear),
    Attention(Attention),
}

impl Bench {
    fn new(job: Job, binding_limit: u64) -> Self {
        let mut plan = Plan::new(binding_limit);
        let (rows, width, outputs) = match job {
            Job::Matmul => (512, 1024, 2048),
            Job::Matvec => (1, 4096, 8192),
            Job::Attention => (1024, 768, 768),
        };
        let (span, input) = (plan.span(), plan.rows("a trial's input", rows, width));
        let mut linear =
            |format| Linear { matrix: plan.matrix("a trial's weights", format, outputs, width), bias: None };
        let operation = match job {
            Job::Matmul => Operation::Linear(linear(Format::Q8)),
            Job::Matvec => Operation::Linear(linear(Format::Q4)),
            Job::Attention => {
                let heads = Heads { query: 12, kv: 12, size: 64 };
                let cache = plan.kv_cache(Role::Scratch, heads, rows);
                Operation::Attention(Attention { heads, mask: Mask::Cross, queries: input, cache })
            }
        };
        Self { plan, span, input, operation, rows, outputs }
    }

    fn program(&mut self, tuning: Tuning, output: BufferId) -> Program {
        let start = if self.rows == 1 { Program::for_one_row } else { Program::for_rows };
        let mut program = start(tuning, self.span);
        match &self.operation {
            Operation::Linear(linear) => {
                program.linear(self.input, linear, Epilogue::Write(Activation::Identity, output))
            }
            Operation::Attention(attention) => program.attend(attention, output, output),
        }
        self.plan.provide_for(&program);
        program
    }

    async fn allocate(&self, gpu: &Gpu) -> Result<Memory> {
        let memory = Memory::allocate(gpu, &self.plan).await?;
        memory.randomize(gpu, self.input)?;
        match &self.operation {
            Operation::Linear(linear) => linear.matrix.segments[0].randomize(gpu, &memory)?,
            Operation::Attention(Attention { cache, .. }) => {
                [cache.keys, cache.values].into_iter().try_for_each(|buffer| memory.randomize_halves(gpu, buffer))?;
            }
        }
        Ok(memory)
    }

    /// Writes the span of a run of at most so many rows.
    fn start(&self, gpu: &Gpu, memory: &Memory, most_rows: u32) -> Span {
        let span = Span { rows: self.rows.min(most_rows), position: 0, keys: self.rows };
        gpu.write(&memory[self.span], 0, &[span]);
        span
    }
}

/// Whether the numbers differ by no more than int8 inputs explain, which is under 1% of their size.
fn agree(baseline: &[f32], other: &[f32]) -> bool {
    let size = baseline.iter().fold(0.0, |most, value| value.abs().max(most));
    size > 0.0 && baseline.iter().zip(other).all(|(a, b)| (a - b).abs() <= 0.02 * size)
}

impl Gpu {
    /// Tries a candidate against `best`, which needs an adapter with timestamps. `goes_on` is asked before each
    /// compilation and each submission.
    pub async fn try_candidate(
        &self,
        best: Tuning,
        candidate: Candidate,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let changed = best.with(candidate.changes).map_err(Error::Rejected)?.within(self.adapter());
        match self.catching_rejections(self.race(candidate.job, best, changed, goes_on)).await {
            (_, Some(_)) | (Err(Error::Rejected(_)), _) => Ok(Outcome::Wrong),
            (outcome, None) => outcome,
        }
    }

    async fn race(&self, job: Job, best: Tuning, changed: Tuning, goes_on: &dyn Fn() -> bool) -> Result<Outcome> {
        let mut bench = Bench::new(job, self.adapter().binding_limit);
        let [expected, output] = [(); 2].map(|()| bench.plan.rows("a trial's output", bench.rows, bench.outputs));
        // The candidate is last, so that its numbers stay in the output.
        let programs = [(best.baseline(), expected), (best, output), (changed, output)];
        let programs = programs.map(|(tuning, output)| bench.program(tuning, output));
        let sources = |program: &Program| program.kernels().map(|kernel| kernel.expand().source).collect::<Vec<_>>();
        if sources(&programs[1]) == sources(&programs[2]) {
            return Ok(Outcome::NoGain);
        }

        let memory = bench.allocate(self).await?;
        let few = bench.start(self, &memory, FEW_ROWS);
        let mut runnables = Vec::new();
        for program in &programs {
            if !goes_on() {
                return Ok(Outcome::Stopped);
            }
            self.compile_ahead(program.kernels()).await;
            let mut commands = Commands::new(self);
            commands.clear(&memory[output], 0, memory[output].bytes());
            runnables.push_mut(memory.bind(self, program)).record(&mut commands, few);
            commands.submit().wait(self).await?;
        }
        if !agree(&self.download(&memory[expected]).await?, &self.download(&memory[output]).await?) {
            return Ok(Outcome::Wrong);
        }

        let rivals = [&runnables[1], &runnables[2]];
        let Some(mut times) = self.time_in_turns(rivals, few, 1, 1, goes_on).await? else {
            return Ok(Outcome::Stopped);
        };
        // A GPU that is this fast needs all the rows to fill it, and can afford several rounds.
        let slowest = times[0].max(times[1]).max(0.01);
        if slowest < BATCH_MS {
            let all = bench.start(self, &memory, u32::MAX);
            let repeats = (BATCH_MS / slowest * f64::from(few.rows) / f64::from(all.rows)).ceil() as u32;
            let Some(better) = self.time_in_turns(rivals, all, repeats, 3, goes_on).await? else {
                return Ok(Outcome::Stopped);
            };
            times = better;
        }
        Ok(if times[1] > 0.0 && times[0] > GAIN * times[1] { Outcome::Faster(changed) } else { Outcome::NoGain })
    }

    /// The least time that each takes for so many `repeats`. They take turns, since a GPU's clock changes under load.
    async fn time_in_turns(
        &self,
        rivals: [&Runnable; 2],
        span: Span,
        repeats: u32,
        rounds: usize,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Option<[f64; 2]>> {
        if !goes_on() {
            return Ok(None);
        }
        let batches =
            rivals.repeat(rounds).into_iter().map(|rival| (0..repeats).flat_map(move |_| rival.kernels(span)));
        let times = self.time_batches(batches).await?;
        Ok(Some([0, 1].map(|rival| times[rival..].iter().step_by(2).copied().fold(f64::MAX, f64::min))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_candidate_is_a_valid_change_and_fits_the_promised_memory() {
        for Candidate { job, changes } in CANDIDATES {
            let mut bench = Bench::new(job, 128 << 20);
            let [output, _, _download] = [(); 3].map(|()| bench.plan.rows("", bench.rows, bench.outputs));
            bench.program(Tuning::HARDWARE.with("f16=1").unwrap().with(changes).unwrap(), output);
            assert!(bench.plan.buffers().iter().map(|buffer| buffer.bytes).sum::<u64>() < TRIAL_BYTES, "{changes}");
        }
    }

    #[test]
    fn one_wrong_or_missing_number_is_a_disagreement() {
        assert!(agree(&[1.0, -2.0, 0.0], &[1.01, -2.01, 0.01]));
        for other in [[1.0, -2.0, 0.1], [1.0, f32::NAN, 0.0], [0.0; 3]] {
            assert!(!agree(&[1.0, -2.0, 0.0], &other));
        }
        assert!(!agree(&[0.0; 3], &[0.0; 3]));
    }
}
