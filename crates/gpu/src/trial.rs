//! Timing other kernels against those in use, on shapes that stand for any model's.

use std::rc::Rc;

use ocellus_formats::Dtype;
use ocellus_plan::{
    Attention, Backend, BufferId, Command, Epilogue, Error, Form, GoesOn, Heads, Linear, List, Plan, Program,
    ProgramId, Result, Role, Spans,
};

use crate::lower::SpansUniform;
use crate::{Gpu, GpuBackend, Lowered, Tuning};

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
        let mut plan = Plan::new(Tuning::HARDWARE.capacities(binding_limit));
        let (rows, width, outputs) = match job {
            Job::Matmul => (512, 1024, 2048),
            Job::Matvec => (1, 4096, 8192),
            Job::Attention => (1024, 768, 768),
        };
        let input = plan.rows("a trial's input", rows, width);
        let mut linear = |dtype| Linear { matrix: plan.matrix("a trial's weights", dtype, outputs, width), bias: None };
        let operation = match job {
            Job::Matmul => Operation::Linear(linear(Dtype::Q8_0)),
            Job::Matvec => Operation::Linear(linear(Dtype::Q4_0)),
            Job::Attention => {
                let heads = Heads { query: 12, kv: 12, size: 64 };
                let cache = plan.kv_cache(Role::Scratch, heads, rows);
                Operation::Attention(Attention { heads, queries: input, cache })
            }
        };
        Self { plan, input, operation, rows, outputs }
    }

    fn program(&mut self, output: BufferId) -> ProgramId {
        let mut program = Program::new(if self.rows == 1 { Form::Step } else { Form::Rows });
        match &self.operation {
            Operation::Linear(linear) => program.linear(self.input, linear, Epilogue::write(output)),
            Operation::Attention(attention) => program.attend(*attention, output),
        }
        self.plan.program(program)
    }

    async fn allocate(&self, gpu: &Rc<Gpu>, lowered: Lowered) -> Result<GpuBackend> {
        let mut backend = GpuBackend::allocate(gpu, &self.plan, lowered).await?;
        // A first run may include a compilation, so its time must not go into the measured pace.
        backend.submission_work = Some(u64::MAX);
        backend.fill_with_singles(self.input)?;
        match &self.operation {
            Operation::Linear(linear) => backend.randomize_weights(&linear.matrix.segments[0])?,
            Operation::Attention(Attention { cache, .. }) => {
                backend.fill_with_halves(cache.keys)?;
                backend.fill_with_halves(cache.values)?;
            }
        }
        Ok(backend)
    }

    /// The spans of a run of at most so many rows.
    fn spans(&self, most_rows: u32) -> Spans {
        Spans::seeing(0, self.rows.min(most_rows), 0..self.rows)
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
        self: &Rc<Self>,
        best: Tuning,
        candidate: Candidate,
        goes_on: GoesOn<'_>,
    ) -> Result<Outcome> {
        let changed = best.with(candidate.changes).map_err(Error::Rejected)?.within(self.adapter());
        match self.catching_rejections(self.race(candidate.job, best, changed, goes_on)).await {
            (_, Some(_)) | (Err(Error::Rejected(_)), _) => Ok(Outcome::Wrong),
            (outcome, None) => outcome,
        }
    }

    async fn race(self: &Rc<Self>, job: Job, best: Tuning, changed: Tuning, goes_on: GoesOn<'_>) -> Result<Outcome> {
        let mut bench = Bench::new(job, self.adapter().binding_limit);
        let [expected, output] = [(); 2].map(|()| bench.plan.rows("a trial's output", bench.rows, bench.outputs));
        // The candidate is last, so that its numbers stay in the output.
        let programs = [expected, output, output].map(|output| bench.program(output));
        let lowered = Lowered::with_tunings(&bench.plan, [best.baseline(), best, changed]);
        let sources = |index: usize| -> Vec<String> {
            lowered.programs[index].kernels().map(|kernel| kernel.expand().source).collect()
        };
        if sources(1) == sources(2) {
            return Ok(Outcome::NoGain);
        }

        let backend = bench.allocate(self, lowered).await?;
        let few = bench.spans(FEW_ROWS);
        let values = (few.rows() * bench.outputs) as usize;
        for program in programs {
            if !goes_on() {
                return Ok(Outcome::Stopped);
            }
            self.compile_ahead(&mut backend.lowered.programs[program.index()].kernels()).await;
            let commands = [Command::Clear(output.at(0), 4 * values as u64), Command::Run(program, vec![few.clone()])];
            backend.submit(&commands, &|| true).await?.await?;
        }
        let reader: &dyn Backend = &backend;
        if !agree(&reader.read(expected.at(0), values).await?, &reader.read(output.at(0), values).await?) {
            return Ok(Outcome::Wrong);
        }

        let rivals = Rivals { gpu: self, backend: &backend, programs: [programs[1], programs[2]] };
        if !goes_on() {
            return Ok(Outcome::Stopped);
        }
        let mut times = rivals.time(&few, 1, 1).await?;
        // A GPU that is this fast needs all the rows to fill it, and can afford several rounds.
        let slowest = times[0].max(times[1]).max(0.01);
        if slowest < BATCH_MS {
            if !goes_on() {
                return Ok(Outcome::Stopped);
            }
            let repeats = (BATCH_MS / slowest * f64::from(few.rows()) / f64::from(bench.rows)).ceil() as u32;
            times = rivals.time(&bench.spans(bench.rows), repeats, 3).await?;
        }
        Ok(if times[1] > 0.0 && times[0] > GAIN * times[1] { Outcome::Faster(changed) } else { Outcome::NoGain })
    }
}

/// The kernels in use, and those of a candidate.
struct Rivals<'a> {
    gpu: &'a Gpu,
    backend: &'a GpuBackend,
    programs: [ProgramId; 2],
}

impl Rivals<'_> {
    /// The least time that each takes for so many `repeats`. They take turns, since a GPU's clock changes under load.
    async fn time(&self, spans: &Spans, repeats: u32, rounds: usize) -> Result<[f64; 2]> {
        self.backend.write_list(List::default(), SpansUniform::of(spans));
        let run = |program| self.backend.dispatches(program).map(|(dispatch, kernel)| (kernel, dispatch.groups(spans)));
        let turns = self.programs.repeat(rounds).into_iter();
        let times = self.gpu.time_batches(turns.map(|program| (0..repeats).flat_map(move |_| run(program)))).await?;
        Ok([0, 1].map(|rival| times[rival..].iter().step_by(2).copied().fold(f64::MAX, f64::min)))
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
            bench.program(output);
            let lowered = Lowered::new(&bench.plan, Tuning::HARDWARE.with("f16=1").unwrap().with(changes).unwrap());
            let planned: u64 = bench.plan.buffers().iter().map(|buffer| buffer.bytes).sum();
            assert!(planned + lowered.own_bytes.values().sum::<u64>() < TRIAL_BYTES, "{changes}");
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
