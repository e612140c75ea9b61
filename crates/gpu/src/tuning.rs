//! Kernel parameters by class of adapter.

/// The parameters that kernels are specialized with. Every class fits WebGPU's default limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The name of the class.
    pub name: &'static str,
    /// Decode steps to keep queued, so that the GPU never waits for a readback.
    pub steps_in_flight: usize,
    /// Prompt rows in one prefill run.
    pub prefill_rows: u32,
    /// Multiply-adds after which a run is cut into another submission.
    pub(crate) submission_work: u64,
    /// Whether threads cooperate through workgroup memory, which takes barriers.
    pub(crate) staged: bool,
    /// Threads in a workgroup of the kernels that have no parameters of their own. A power of two.
    pub(crate) threads: u32,
    pub(crate) matvec_threads: u32,
    /// The most threads that share a row in mat-vec and norm.
    pub(crate) lanes: u32,
    pub(crate) matmul_quad_threads: u32,
    pub(crate) matmul_thread_quads: u32,
    /// Fours of weights that an unstaged matmul unpacks at a time.
    pub(crate) matmul_step: u32,
    pub(crate) matmul_row_threads: u32,
    pub(crate) matmul_thread_rows: u32,
    pub(crate) flash_row_threads: u32,
    pub(crate) flash_thread_rows: u32,
    /// The most octets of a head that one flash attention thread holds.
    pub(crate) flash_lane_octets: u32,
    pub(crate) decode_threads: u32,
    /// Keys that decode attention scores between barriers.
    pub(crate) decode_tile: u32,
    /// Keys for each split of decode attention, until there are `max_splits`.
    pub(crate) split_keys: u32,
    pub(crate) max_splits: u32,
}

impl Tuning {
    /// For real GPUs: many threads on a row, and tiles in workgroup memory.
    pub const HARDWARE: Self = Self {
        name: "hardware",
        steps_in_flight: 4,
        prefill_rows: 512,
        submission_work: 1 << 36,
        staged: true,
        threads: 256,
        matvec_threads: 128,
        lanes: 32,
        matmul_quad_threads: 16,
        matmul_thread_quads: 1,
        matmul_step: 1,
        matmul_row_threads: 8,
        matmul_thread_rows: 8,
        flash_row_threads: 32,
        flash_thread_rows: 2,
        flash_lane_octets: 3,
        decode_threads: 128,
        decode_tile: 128,
        split_keys: 128,
        max_splits: 32,
    };

    /// For adapters that run on the CPU. There a barrier is dear, a load that differs between
    /// threads is a slow gather, and a load that all threads share is cheap.
    pub const SOFTWARE: Self = Self {
        name: "software",
        steps_in_flight: 2,
        prefill_rows: 256,
        submission_work: 1 << 32,
        staged: false,
        threads: 32,
        matvec_threads: 16,
        lanes: 1,
        matmul_quad_threads: 8,
        matmul_thread_quads: 2,
        matmul_step: 2,
        matmul_row_threads: 1,
        matmul_thread_rows: 32,
        flash_row_threads: 8,
        flash_thread_rows: 2,
        flash_lane_octets: u32::MAX,
        decode_threads: 8,
        decode_tile: 256,
        split_keys: 512,
        max_splits: 4,
    };

    /// Every class.
    pub const ALL: [Self; 2] = [Self::HARDWARE, Self::SOFTWARE];
}
