//! One program on random inputs, run by the CPU back end and by the interpreter.

use std::rc::Rc;

use half::f16;
use ocellus_cpu::{CpuDriver, Host, InstructionSet, NativeHost};
use ocellus_formats::{Dtype, random_rows};
use ocellus_plan::*;
use pollster::block_on;

/// What outputs start as. As an f32 and as two f16, it is a finite value that no kernel computes by chance.
const BLANK: u32 = 0x5a5a_5a5a;
pub const FORMS: [Form; 2] = [Form::Step, Form::Rows];

/// The instruction sets to test. `TESTED_SET` names the best that an emulated processor must have, and tests it alone.
pub fn sets() -> Vec<InstructionSet> {
    let mut sets = NativeHost.processor().unwrap().sets;
    if let Ok(name) = std::env::var("TESTED_SET") {
        assert_eq!(sets[0].name(), name);
        sets.truncate(1);
    }
    sets
}

pub fn device(set: InstructionSet, threads: u32) -> Box<dyn Device> {
    let tuning = format!("instructions={}", set.name());
    let wanted = Wanted { kind: DeviceKind::Cpu, threads: Some(threads), tuning: &tuning };
    block_on(CpuDriver(Rc::new(NativeHost)).open(wanted, None)).unwrap()
}

pub struct Case {
    pub random: fastrand::Rng,
    pub plan: Plan,
    pub program: Program,
    /// The greatest distance from the interpreter's values, relative to 1 or to a greater value.
    pub tolerance: f32,
    contents: Vec<(BufferId, Vec<u8>)>,
    weights: Vec<(Segment, Vec<u8>)>,
    /// Each with whether it holds halves.
    outputs: Vec<(BufferId, bool)>,
}

impl Case {
    pub fn new(form: Form, seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            plan: Plan::new(Interpreter.capacities()),
            program: Program::new(form),
            tolerance: 1e-4,
            contents: Vec::new(),
            weights: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Values in -1..1.
    pub fn values(&mut self, count: u32) -> Vec<f32> {
        (0..count).map(|_| self.random.f32() * 2.0 - 1.0).collect()
    }

    fn buffer(&mut self, data: &[u8], padding: u8) -> BufferId {
        let bytes = [data, &[padding; 256]].concat();
        let id = self.plan.buffer("test", Role::Scratch, bytes.len() as u64);
        self.contents.push((id, bytes));
        id
    }

    /// NaNs follow the data, so that reading past its end spoils the result.
    pub fn input<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        self.buffer(bytemuck::cast_slice(data), 0xff)
    }

    pub fn random_input(&mut self, count: u32) -> BufferId {
        let values = self.values(count);
        self.input(&values)
    }

    /// An output that starts as `data`. Blanks follow it, and are compared too.
    pub fn output(&mut self, data: &[f32]) -> BufferId {
        let id = self.buffer(bytemuck::cast_slice(data), BLANK as u8);
        self.outputs.push((id, false));
        id
    }

    pub fn blank(&mut self, count: u32) -> BufferId {
        self.output(&vec![f32::from_bits(BLANK); count as usize])
    }

    pub fn blank_cache(&mut self, heads: Heads, capacity: u32) -> KvCache {
        let [keys, values] = [(); 2].map(|()| self.blank(capacity * heads.kv_width() / 2));
        self.outputs.iter_mut().rev().take(2).for_each(|(_, holds_halves)| *holds_halves = true);
        KvCache { keys, values, capacity }
    }

    /// A matrix of random weights, whose products with values below 1 are about 1.
    pub fn matrix(&mut self, dtype: Dtype, rows: u32, width: u32) -> Matrix {
        let matrix = self.plan.matrix("weights", dtype, rows, width);
        self.fill(&matrix);
        matrix
    }

    pub fn fill(&mut self, matrix: &Matrix) {
        let size = |random: &mut fastrand::Rng| (random.f32() - 0.5) * 6.0 / (matrix.width as f32).sqrt();
        for &segment in &matrix.segments {
            let packed = random_rows(&mut self.random, segment.dtype, segment.rows, segment.width, &size);
            self.set_weights(segment, packed);
        }
    }

    pub fn set_weights(&mut self, segment: Segment, packed: Vec<u8>) {
        self.weights.push((segment, packed));
    }

    pub fn load(&self, device: &dyn Device) -> (Box<dyn Backend>, ProgramId) {
        let mut plan = self.plan.clone();
        let program = plan.program(self.program.clone());
        let backend = block_on(device.allocate(&plan)).unwrap();
        self.contents.iter().for_each(|(id, bytes)| backend.write_bytes(id.at(0), bytes));
        for (segment, packed) in &self.weights {
            // Chunks of 12 rows end inside panels, and come in any order.
            let [(_, packets), (_, side)] = segment.places(0, packed);
            let quads = segment.quads() as usize;
            for first in (0..quads).step_by(3).rev() {
                let part =
                    |all: &[u8]| all[all.len() / quads * first..all.len() / quads * quads.min(first + 3)].to_vec();
                backend.write_weights(segment, 4 * first as u32, &[part(packets), part(side)].concat());
            }
        }
        (backend, program)
    }

    /// The words of each output after a run.
    pub fn run(&self, device: &dyn Device, spans: &Spans) -> Vec<Vec<u32>> {
        let (backend, program) = self.load(device);
        drop(block_on(backend.submit(&[Command::Run(program, vec![spans.clone()])], &|| true)).unwrap());
        let read =
            |&(id, _): &(BufferId, bool)| backend.read(id.at(0), self.plan.buffers()[id.index()].bytes as usize / 4);
        self.outputs.iter().map(|output| block_on(read(output)).unwrap()).collect()
    }

    /// Holds each instruction set's outputs to the interpreter's. Three threads must give the same bits as one.
    pub fn check(&self, spans: &Spans, what: &str) {
        let expected = self.run(&Interpreter, spans);
        assert!(expected.concat().iter().any(|&word| word != BLANK && word != 0), "{what}: the case has no result");
        for set in sets() {
            let what = format!("{what}, with {} as {:?} over {spans:?}", set.name(), self.program.form);
            let actual = self.run(&*device(set, 1), spans);
            for ((actual, expected), &(_, holds_halves)) in actual.iter().zip(&expected).zip(&self.outputs) {
                // Beside a tie, a half may be rounded the other way.
                let tolerance = if holds_halves { self.tolerance + 1.0 / 1024.0 } else { self.tolerance };
                let [actual, expected] = [actual, expected].map(|words| values_of(words, holds_halves));
                for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                    let is_close = (actual - expected).abs() <= tolerance * expected.abs().max(1.0);
                    assert!(is_close, "{what}: value {index} is {actual}, not {expected}");
                }
            }
            assert!(self.run(&*device(set, 3), spans) == actual, "{what}: the threads change the result");
        }
    }
}

fn values_of(words: &[u32], are_halves: bool) -> Vec<f32> {
    if are_halves {
        bytemuck::cast_slice(words).iter().map(|&bits| f16::from_bits(bits).to_f32()).collect()
    } else {
        bytemuck::cast_slice(words).to_vec()
    }
}
