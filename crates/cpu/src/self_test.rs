//! Holding the kernels that a plan uses to the interpreter, on small random operands.
//!
//! It guards against a processor, an emulator or a WebAssembly engine that gets an instruction wrong, and takes a few
//! milliseconds.

use ocellus_formats::{Dtype, random_rows};
use ocellus_plan::{
    Activation, Attention, BufferId, Check, Command, Device, Epilogue, Form, Heads, Interpreter, Linear, Norm,
    NormFirst, Op, Plan, Program, Result, Role, Segment, Spans,
};

const WIDTH: u32 = 256;
/// Each buffer has room for the rotary angles of the largest heads.
const BUFFER_WIDTH: u32 = Heads::MAX_SIZE;
const OUTPUTS: u32 = 40;
const ROWS: u32 = 5;
const SLOTS: u32 = 70;

/// What decides the kernels of an operation.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear(Dtype),
    Attention { head_size: u32 },
}

fn kernels_of(plan: &Plan) -> Vec<(Form, Kernel)> {
    let mut all = Vec::new();
    for program in plan.programs() {
        let kernels = program.ops.iter().flat_map(|recorded| match &recorded.op {
            Op::Multiply(op) => op.linear.matrix.segments.iter().map(|segment| Kernel::Linear(segment.dtype)).collect(),
            Op::Attend(op) => vec![Kernel::Attention { head_size: op.attention.heads.size }],
            _ => Vec::new(),
        });
        for kernel in kernels {
            // Only the mat-vec has code of its own for a batch.
            let forms: &[Form] = match (program.form, kernel) {
                (Form::Batch(_), Kernel::Linear(_)) => &[Form::Step, Form::Batch(ROWS)],
                (Form::Batch(_) | Form::Step, _) => &[Form::Step],
                (Form::Rows, _) => &[Form::Rows],
            };
            for &form in forms {
                if !all.contains(&(form, kernel)) {
                    all.push((form, kernel));
                }
            }
        }
    }
    all
}

/// A plan with a program for each kernel.
struct Trial {
    plan: Plan,
    input: BufferId,
    gain: BufferId,
    output: BufferId,
    segments: Vec<Segment>,
    commands: Vec<Command>,
}

impl Trial {
    /// Attention has two heads.
    const OUTPUT_VALUES: u32 = ROWS * 2 * Heads::MAX_SIZE;
    const OUTPUT_BYTES: u64 = 4 * Self::OUTPUT_VALUES as u64;

    fn new(mut plan: Plan) -> Self {
        let [input, gain, output] = [(); 3].map(|()| plan.rows("a self-test's rows", SLOTS, BUFFER_WIDTH));
        Self { plan, input, gain, output, segments: Vec::new(), commands: Vec::new() }
    }

    fn linear(&mut self, dtype: Dtype, outputs: u32, width: u32) -> Linear {
        let matrix = self.plan.matrix("a self-test's weights", dtype, outputs, width);
        self.segments.extend(&matrix.segments);
        Linear { matrix, bias: Some(self.gain) }
    }

    fn run(&mut self, program: Program, spans: Spans) {
        self.commands.push(Command::Run(self.plan.program(program), vec![spans]));
    }

    fn add(&mut self, form: Form, kernel: Kernel) {
        let mut program = Program::new(form);
        match kernel {
            Kernel::Linear(dtype) => {
                let linear = self.linear(dtype, OUTPUTS, WIDTH);
                let norm =
                    NormFirst { norm: Norm { gain: self.gain, bias: None, epsilon: 1e-5 }, scratch: self.output };
                program.norm_linear(self.input, norm, &linear, Epilogue::Gated(Activation::Silu, self.output));
            }
            Kernel::Attention { head_size } => {
                let heads = Heads { query: 2, kv: 1, size: head_size };
                let queries = self.plan.rows("a self-test's queries", SLOTS, heads.query_width());
                let attention = Attention { heads, queries, cache: self.plan.kv_cache(Role::Scratch, heads, SLOTS) };
                let mut filling = Program::new(Form::Rows);
                let linear = self.linear(Dtype::F32, 4 * head_size, 4);
                filling.linear(self.input, &linear, Epilogue::Qkv { attention, rotations: Some(self.gain) });
                self.run(filling, Spans::causal(0, SLOTS));
                program.attend(attention, self.output);
            }
        }
        self.commands.push(Command::Clear(self.output.at(0), Self::OUTPUT_BYTES));
        self.run(program, form.full_batch(SLOTS - 1).unwrap_or_else(|| Spans::causal(SLOTS - ROWS, ROWS)));
        self.commands.push(Command::Read(self.output.at(0), Self::OUTPUT_BYTES));
    }

    async fn outputs(&self, device: &dyn Device) -> Result<Vec<f32>> {
        let backend = device.allocate(&self.plan).await?;
        let mut random = fastrand::Rng::with_seed(1);
        for buffer in [self.input, self.gain] {
            let values: Vec<f32> = (0..SLOTS * BUFFER_WIDTH).map(|_| 2.0 * random.f32() - 1.0).collect();
            backend.write(buffer.at(0), &values);
        }
        for segment in &self.segments {
            let size = |random: &mut fastrand::Rng| (random.f32() - 0.5) * 8.0 / (segment.width as f32).sqrt();
            backend.write_weights(
                segment,
                0,
                &random_rows(&mut random, segment.dtype, segment.rows, segment.width, &size),
            );
        }
        let bytes = backend.submit(&self.commands, &|| true).await?.await?;
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }
}

/// Inputs of 8 bits move an output by about a percent of the greatest, and a fault by all of it.
fn fault(actual: &[f32], expected: &[f32]) -> Option<String> {
    let allowed = 0.05 * expected.iter().fold(0.0, |most, value| value.abs().max(most));
    let is_close = |actual: f32, expected: f32| (actual - expected).abs() <= allowed;
    let (actual, expected) = actual.iter().zip(expected).find(|&(&actual, &expected)| !is_close(actual, expected))?;
    Some(format!("it gives {actual} in place of {expected}"))
}

/// One check for each kernel that `plan` uses.
pub(crate) async fn check(device: &dyn Device, plan: &Plan) -> Result<Vec<Check>> {
    let kernels = kernels_of(plan);
    let mut trial = Trial::new(Plan::new(device.target().capacities()));
    kernels.iter().for_each(|&(form, kernel)| trial.add(form, kernel));
    let [actual, expected] = [trial.outputs(device).await?, trial.outputs(&Interpreter).await?];
    let outputs = actual.chunks(Trial::OUTPUT_VALUES as usize).zip(expected.chunks(Trial::OUTPUT_VALUES as usize));
    let checks = kernels.into_iter().zip(outputs).map(|(kernel, (actual, expected))| {
        let kernel = match kernel {
            (Form::Step, Kernel::Linear(dtype)) => format!("matvec {}", dtype.layout().name),
            (Form::Batch(_), Kernel::Linear(dtype)) => format!("matvec of a batch {}", dtype.layout().name),
            (Form::Rows, Kernel::Linear(dtype)) => format!("matmul {}", dtype.layout().name),
            (Form::Step | Form::Batch(_), Kernel::Attention { head_size }) => format!("decode attention {head_size}"),
            (Form::Rows, Kernel::Attention { head_size }) => format!("flash attention {head_size}"),
        };
        Check { kernel, fault: fault(actual, expected) }
    });
    Ok(checks.collect())
}
