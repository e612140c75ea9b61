//! One program on random inputs, run by the GPU and by the interpreter.

use std::rc::Rc;

use half::f16;
use ocellus_formats::{Dtype, random_rows};
use ocellus_gpu::*;
use ocellus_plan::*;

/// A finite pattern, as an f32 and as two f16, that no kernel computes by chance.
pub const SENTINEL: u32 = 0x5a5a_5a5a;
/// Words of sentinel after an output.
const MARGIN: usize = 1024;

/// The tuning with these changes, if the adapter offers its variants. Lavapipe offers all.
pub fn offered(gpu: &Gpu, changes: &str) -> Option<Tuning> {
    let wanted = Tuning::HARDWARE.with(changes).unwrap();
    let tuning = wanted.within(gpu.adapter());
    if tuning.variants != wanted.variants {
        let natively_only = cfg!(target_arch = "wasm32") && (wanted.variants.matrices || wanted.variants.unchecked);
        assert!(
            natively_only || !gpu.adapter().software,
            "{} lacks {changes}; use Mesa 26 or later",
            gpu.adapter().name
        );
        eprintln!("not tested, because {} lacks it: {changes}", gpu.adapter().name);
        return None;
    }
    Some(tuning)
}

/// The large tiles and subgroups that desktop GPUs get, with f32 operands.
pub const LARGE_TILES: &str = "nvidia,matrices=0,int8=0,unchecked=0";

/// Both classes, and the large tiles.
pub fn tunings(gpu: &Gpu) -> impl Iterator<Item = Tuning> {
    Tuning::ALL.into_iter().chain(offered(gpu, LARGE_TILES))
}

/// Whether rows of this type are whole units of 256 weights, as GGUF's are.
pub fn has_whole_blocks(dtype: Dtype) -> bool {
    Dtype::ALL[7..].contains(&dtype)
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Floats,
    Halves,
    /// It may hold anything afterwards.
    Scratch,
}

struct Output {
    buffer: BufferId,
    words: usize,
    content: Content,
}

pub struct Case {
    pub random: fastrand::Rng,
    pub tuning: Tuning,
    pub plan: Plan,
    pub program: Program,
    /// Gives about the largest weight of a block.
    pub weight_scale: fn(&mut fastrand::Rng) -> f32,
    /// The most work in a submission.
    pub submission_work: u64,
    writes: Vec<(BufferId, Vec<u8>)>,
    weights: Vec<(Segment, Vec<u8>)>,
    outputs: Vec<Output>,
}

/// A case whose buffers are filled on both back ends.
pub struct Loaded {
    pub gpu: Box<dyn Backend>,
    pub interpreter: Box<dyn Backend>,
    pub program: ProgramId,
    outputs: Vec<Output>,
}

impl Case {
    pub fn new(tuning: Tuning, form: Form, seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            tuning,
            plan: Plan::new(tuning.capacities(128 << 20)),
            program: Program::new(form),
            weight_scale: |random| random.f32() - 0.5,
            submission_work: 1 << 32,
            writes: Vec::new(),
            weights: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// One row for a step, and else a random number of them.
    pub fn rows(&mut self, many: std::ops::Range<u32>) -> u32 {
        if self.program.form == Form::Step { 1 } else { self.random.u32(many) }
    }

    /// Values in -1..1.
    pub fn values(&mut self, count: u32) -> Vec<f32> {
        (0..count).map(|_| self.random.f32() * 2.0 - 1.0).collect()
    }

    /// A buffer with `data` and then NaNs, so that reading past the end spoils the result.
    pub fn input<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        self.buffer([bytemuck::cast_slice(data), &[0xff; 4 * MARGIN]].concat())
    }

    pub fn random_input(&mut self, count: u32) -> BufferId {
        let values = self.values(count);
        self.input(&values)
    }

    /// An output that starts as `data`.
    pub fn output(&mut self, data: &[f32]) -> BufferId {
        self.guarded(bytemuck::cast_slice(data), Content::Floats)
    }

    pub fn blank(&mut self, words: u32) -> BufferId {
        self.guarded(&vec![SENTINEL; words as usize], Content::Floats)
    }

    pub fn blank_cache(&mut self, heads: Heads, capacity: u32) -> KvCache {
        let blank = vec![SENTINEL; (capacity * heads.kv_width() / 2) as usize];
        KvCache { keys: self.guarded(&blank, Content::Halves), values: self.guarded(&blank, Content::Halves), capacity }
    }

    pub fn norm_first(&mut self, rows: u32, width: u32) -> NormFirst {
        let norm = Norm { gain: self.random_input(width), bias: None, epsilon: 0.01 };
        NormFirst { norm, scratch: self.guarded(&vec![SENTINEL; (rows * width) as usize], Content::Scratch) }
    }

    fn guarded(&mut self, words: &[u32], content: Content) -> BufferId {
        let buffer = self.buffer(bytemuck::cast_slice(&[words, &[SENTINEL; MARGIN]].concat()).to_vec());
        self.outputs.push(Output { buffer, words: words.len(), content });
        buffer
    }

    fn buffer(&mut self, bytes: Vec<u8>) -> BufferId {
        let id = self.plan.buffer("test", Role::Scratch, bytes.len() as u64);
        self.writes.push((id, bytes));
        id
    }

    /// A layer of random weights, without a bias.
    pub fn linear(&mut self, dtype: Dtype, outputs: u32, width: u32) -> Linear {
        let matrix = self.plan.matrix("weights", dtype, outputs, width);
        self.fill(&matrix);
        Linear { matrix, bias: None }
    }

    /// Gives a matrix random weights.
    pub fn fill(&mut self, matrix: &Matrix) {
        for &segment in &matrix.segments {
            let packed = random_rows(&mut self.random, segment.dtype, segment.rows, segment.width, &self.weight_scale);
            self.weights.push((segment, packed));
        }
    }

    /// A matrix of one segment, from its packed rows.
    pub fn packed(&mut self, dtype: Dtype, rows: u32, width: u32, bytes: Vec<u8>) -> Matrix {
        let matrix = self.plan.matrix("weights", dtype, rows, width);
        self.weights.push((matrix.segments[0], bytes));
        matrix
    }

    pub async fn load(mut self, gpu: &Rc<Gpu>) -> Loaded {
        let program = self.plan.program(self.program);
        let mut on_gpu = GpuBackend::allocate(gpu, &self.plan, Lowered::new(&self.plan, self.tuning)).await.unwrap();
        on_gpu.submission_work = Some(self.submission_work);
        let interpreter = Interpreter.allocate(&self.plan).await.unwrap();
        for backend in [&on_gpu, &*interpreter] {
            self.writes.iter().for_each(|(id, bytes)| backend.write_bytes(id.at(0), bytes));
            self.weights.iter().for_each(|(segment, packed)| backend.write_weights(segment, 0, packed));
        }
        Loaded { gpu: Box::new(on_gpu), interpreter, program, outputs: self.outputs }
    }

    /// Runs the program on both back ends, and holds each of the GPU's outputs to the interpreter's.
    pub async fn check(self, gpu: &Rc<Gpu>, spans: Spans, what: &str) -> Loaded {
        let what = format!("{what}, with {} as {:?} over {spans:?}", self.tuning, self.program.form);
        let loaded = self.load(gpu).await;
        loaded.run(vec![spans]).await;
        loaded.compare(&what).await;
        loaded
    }
}

impl Loaded {
    pub async fn run(&self, lists: Vec<Spans>) {
        self.submit(&[Command::Run(self.program, lists)]).await;
    }

    pub async fn submit(&self, commands: &[Command]) {
        for backend in [&self.gpu, &self.interpreter] {
            drop(backend.submit(commands, &|| true).await.unwrap());
        }
    }

    /// The start of a buffer on the GPU, and in the interpreter.
    pub async fn read<T: bytemuck::Pod>(&self, buffer: BufferId, count: usize) -> [Vec<T>; 2] {
        [self.gpu.read(buffer.at(0), count).await.unwrap(), self.interpreter.read(buffer.at(0), count).await.unwrap()]
    }

    pub async fn compare(&self, what: &str) {
        let mut is_anything_written = false;
        for &Output { buffer, words, content } in &self.outputs {
            let [actual, expected] = self.read::<u32>(buffer, words + MARGIN).await;
            assert!(actual[words..].iter().all(|&word| word == SENTINEL), "{what}: a sentinel was overwritten");
            let [actual, expected] = [&actual[..words], &expected[..words]];
            is_anything_written |= expected.iter().any(|&word| word != SENTINEL);
            match content {
                Content::Floats => {
                    assert_close(bytemuck::cast_slice(actual), bytemuck::cast_slice(expected), 1e-4, what)
                }
                Content::Halves => {
                    assert_rounded_alike(bytemuck::cast_slice(actual), bytemuck::cast_slice(expected), what)
                }
                Content::Scratch => {}
            }
        }
        assert!(is_anything_written, "{what}: the case has no result");
    }
}

/// Both sides round to the nearest half, so they differ only beside a tie. Rounding towards zero would change every
/// second value.
fn assert_rounded_alike(actual: &[u16], expected: &[u16], what: &str) {
    let mut written = 0;
    let mut different = 0;
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let distance = (f16::from_bits(actual).to_f32() - f16::from_bits(expected).to_f32()).abs();
        let is_written = expected != SENTINEL as u16;
        let is_beside = is_written && (actual.abs_diff(expected) == 1 || distance <= 1e-4);
        assert!(actual == expected || is_beside, "{what}: half {index} is {actual:x}, not {expected:x}");
        written += usize::from(is_written);
        different += usize::from(actual != expected);
    }
    assert!(different <= 1 + written / 20, "{what}: {different} of {written} halves are rounded the other way");
}

pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let is_close = (actual - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(is_close, "{what}: value {index} is {actual}, not {expected}");
    }
}
