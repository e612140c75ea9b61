//! One run of a program on random inputs, with sentinels round its outputs.

use half::f16;
use ocellus_gpu::*;

/// A finite pattern, as an f32 and as two f16, that no kernel computes by chance.
pub const SENTINEL: u32 = 0x5a5a_5a5a;
/// Words of sentinel before and after an output.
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

pub struct Case {
    pub random: fastrand::Rng,
    pub tuning: Tuning,
    pub plan: Plan,
    pub program: Program,
    /// Gives about the largest weight of a block.
    pub weight_scale: fn(&mut fastrand::Rng) -> f32,
    /// The most work in a submission.
    pub submission_work: u64,
    state: BufferId,
    writes: Vec<(BufferId, Vec<u8>)>,
    weights: Vec<(Segment, Vec<u8>)>,
}

pub struct Outcome<'a> {
    gpu: &'a Gpu,
    pub memory: Memory,
    pub runnable: Runnable,
    pub state: BufferId,
}

impl Case {
    pub fn new(tuning: Tuning, one_row: bool, seed: u64) -> Self {
        Self::with_binding_limit(tuning, one_row, seed, 128 << 20)
    }

    pub fn with_binding_limit(tuning: Tuning, one_row: bool, seed: u64, limit: u64) -> Self {
        let mut plan = Plan::new(limit);
        let state = plan.span();
        let program = if one_row { Program::for_one_row(tuning, state) } else { Program::for_rows(tuning, state) };
        Self {
            random: fastrand::Rng::with_seed(seed),
            tuning,
            plan,
            program,
            weight_scale: |random| random.f32() - 0.5,
            submission_work: 1 << 32,
            state,
            writes: Vec::new(),
            weights: Vec::new(),
        }
    }

    /// Values in -1..1.
    pub fn values(&mut self, count: u32) -> Vec<f32> {
        (0..count).map(|_| self.random.f32() * 2.0 - 1.0).collect()
    }

    /// A buffer with `data` and then NaNs, so that reading past the end spoils the result.
    pub fn input<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        self.buffer([bytemuck::cast_slice(data), &[0xff; 4 * MARGIN]].concat())
    }

    /// A buffer with `data` between sentinels.
    pub fn output<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        let margin: &[u8] = bytemuck::cast_slice(&[SENTINEL; MARGIN]);
        self.buffer([margin, bytemuck::cast_slice(data), margin].concat()).starting_at(margin.len() as u64)
    }

    pub fn blank(&mut self, words: u32) -> BufferId {
        self.output(&vec![SENTINEL; words as usize])
    }

    fn buffer(&mut self, bytes: Vec<u8>) -> BufferId {
        let id = self.plan.buffer("test", Role::Scratch, bytes.len() as u64);
        self.writes.push((id, bytes));
        id
    }

    /// A matrix of random weights, and their values by row.
    pub fn matrix(&mut self, format: Format, rows: u32, width: u32) -> (Matrix, Vec<Vec<f32>>) {
        let matrix = self.plan.matrix("weights", format, rows, width);
        let values = self.fill(&matrix);
        (matrix, values)
    }

    /// Gives a matrix random weights, and returns their values by row.
    pub fn fill(&mut self, matrix: &Matrix) -> Vec<Vec<f32>> {
        let mut values = Vec::new();
        for &segment in &matrix.segments {
            let (mut packets, mut side) = (Vec::new(), Vec::new());
            for first in (0..segment.rows).step_by(4) {
                let rows = segment.rows - first;
                let quad = RandomQuad::new(&mut self.random, segment.format, rows, segment.width, self.weight_scale);
                packets.extend(quad.packets);
                side.extend(quad.side);
                values.extend(quad.values);
            }
            self.weights.push((segment, [packets, side].concat()));
        }
        values.truncate(matrix.rows as usize);
        values
    }

    /// A matrix of one segment, from its packed rows.
    pub fn packed(&mut self, format: Format, rows: u32, width: u32, bytes: Vec<u8>) -> Matrix {
        let matrix = self.plan.matrix("weights", format, rows, width);
        self.weights.push((matrix.segments[0], bytes));
        matrix
    }

    pub async fn run(mut self, gpu: &Gpu, span: Span) -> Outcome<'_> {
        self.plan.provide_for(&self.program);
        let memory = Memory::allocate(gpu, &self.plan).await.unwrap();
        self.writes.iter().for_each(|(id, bytes)| gpu.write(&memory[*id], 0, bytes));
        self.weights.iter().for_each(|(segment, packed)| segment.write(gpu, &memory, 0, packed));
        gpu.write(&memory[self.state], 0, &[span]);
        let runnable = memory.bind(gpu, &self.program);
        runnable.in_parts(gpu, span).of_at_most(self.submission_work).for_each(Commands::send);
        Outcome { gpu, memory, runnable, state: self.state }
    }
}

impl Outcome<'_> {
    /// Reads an output of `count` values, and checks the sentinels round it.
    pub async fn read<T: bytemuck::Pod>(&self, output: BufferId, count: usize) -> Vec<T> {
        let words: Vec<u32> = self.gpu.download(&self.memory[output]).await.unwrap();
        let (before, rest) = words.split_at(MARGIN);
        let (data, after) = rest.split_at(count * size_of::<T>() / 4);
        assert!(before.iter().chain(&after[..MARGIN]).all(|&word| word == SENTINEL), "a sentinel was overwritten");
        bytemuck::pod_collect_to_vec(data)
    }

    pub async fn expect(&self, output: BufferId, expected: &[f64], what: &str) {
        assert_close(&self.read(output, expected.len()).await, expected, 1e-4, what);
    }
}

/// Checks keys or values, given by row, in a cache whose other slots must be untouched.
pub async fn expect_cached(outcome: &Outcome<'_>, buffer: BufferId, size: usize, slots: [u32; 2], rows: &[Vec<f64>]) {
    let [position, capacity] = slots.map(|slots| slots as usize);
    let mut expected = vec![f16::from_bits(SENTINEL as u16).to_f64(); capacity * rows[0].len()];
    for (slot, row) in (position..).zip(rows) {
        for (head, values) in row.chunks(size).enumerate() {
            expected[(head * capacity + slot) * size..][..size].copy_from_slice(values);
        }
    }
    let bits: Vec<u16> = outcome.read(buffer, expected.len()).await;
    let actual: Vec<f32> = bits.into_iter().map(|bits| f16::from_bits(bits).to_f32()).collect();
    // Half a unit in f16's last place: rounding towards zero would fail.
    assert_close(&actual, &expected, 0.5 / 1024.0, "the cache");
}

pub fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64, what: &str) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let close = (f64::from(actual) - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(close, "{what}: value {index} is {actual}, not {expected}");
    }
}

pub fn dot(a: &[f64], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, &b)| a * f64::from(b)).sum()
}

pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// RMS norm, or layer norm when there is a bias.
pub fn normalize(row: &[f32], gain: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f64> {
    let (row, count) = (widen(row), row.len() as f64);
    let mean = if bias.is_some() { row.iter().sum::<f64>() / count } else { 0.0 };
    let spread = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count + f64::from(epsilon)).sqrt();
    let shift = |at: usize| bias.map_or(0.0, |bias| f64::from(bias[at]));
    row.iter().enumerate().map(|(at, x)| (x - mean) / spread * f64::from(gain[at]) + shift(at)).collect()
}
