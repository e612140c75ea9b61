//! Weight matrices as the kernels read them. `shaders/common/weights.wgsl` gives the layout.

use ocellus_shaders::Variant;

use crate::program::Binding;
use crate::{BufferId, Gpu, Memory, Plan, Role};

/// How weights are stored on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 4-bit integers with an f16 scale for every 32.
    Q4,
    /// 8-bit integers with an f16 scale for every 32.
    Q8,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE single precision.
    F32,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 5] = [Self::Q4, Self::Q8, Self::F16, Self::Bf16, Self::F32];

    /// Its name, which is also that of its file in `shaders/formats`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Q4 => "q4",
            Self::Q8 => "q8",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }

    /// 16-byte packets in a block of 32 weights.
    fn packets(self) -> u32 {
        match self {
            Self::Q4 => 1,
            Self::Q8 => 2,
            Self::F16 | Self::Bf16 => 4,
            Self::F32 => 8,
        }
    }

    /// Groups of four weights in a packet.
    pub(crate) fn fours(self) -> u32 {
        8 / self.packets()
    }

    fn scaled(self) -> bool {
        matches!(self, Self::Q4 | Self::Q8)
    }

    /// Bytes of packets, and of scales, in a row.
    fn row_bytes(self, width: u32) -> (u64, u64) {
        let blocks = u64::from(width.div_ceil(32));
        (blocks * 16 * u64::from(self.packets()), if self.scaled() { blocks * 2 } else { 0 })
    }
}

/// Consecutive rows of a matrix in one buffer: their packets, then their scales.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// How its weights are stored.
    pub format: Format,
    /// Its first row in the matrix, a multiple of 4.
    pub first_row: u32,
    /// How many rows it has.
    pub rows: u32,
    /// Weights in a row, a multiple of 4.
    pub width: u32,
    buffer: BufferId,
}

/// A weight matrix with a row for each output.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// The number of outputs.
    pub rows: u32,
    /// The number of inputs.
    pub width: u32,
    /// Its rows, in order.
    pub segments: Vec<Segment>,
}

/// Keeps a dispatch within 65,535 workgroups even if each took only one quad.
const MAX_SEGMENT_ROWS: u64 = 4 * 65_535;

impl Plan {
    /// Declares a matrix, in as many segments as the binding limit requires.
    pub fn matrix(&mut self, label: &str, format: Format, rows: u32, width: u32) -> Matrix {
        let (packets, scales) = format.row_bytes(width);
        let fitting = self.binding_limit() / 16 * 16 / (packets + scales);
        let step = fitting.clamp(4, MAX_SEGMENT_ROWS) as u32 / 4 * 4;
        let segments = (0..rows).step_by(step as usize).map(|first_row| {
            let rows = step.min(rows - first_row);
            let bytes = u64::from(rows.next_multiple_of(4)) * (packets + scales);
            Segment { format, first_row, rows, width, buffer: self.buffer(label, Role::Weights, bytes) }
        });
        Matrix { rows, width, segments: segments.collect() }
    }
}

impl Segment {
    pub(crate) fn quads(&self) -> u32 {
        self.rows.div_ceil(4)
    }

    pub(crate) fn scales_offset(&self) -> u64 {
        4 * u64::from(self.quads()) * self.format.row_bytes(self.width).0
    }

    /// Uploads whole quads, from the segment's row `row` on. `packed` holds their packets, then their scales.
    pub fn write(&self, gpu: &Gpu, memory: &Memory, row: u32, packed: &[u8]) {
        let (packets, scales) = self.format.row_bytes(self.width);
        let rows = packed.len() as u64 / (packets + scales);
        let (first, second) = packed.split_at((rows * packets) as usize);
        gpu.write(&memory[self.buffer], u64::from(row) * packets, first);
        if self.format.scaled() {
            gpu.write(&memory[self.buffer], self.scales_offset() + u64::from(row) * scales, second);
        }
    }

    /// A variant of `kernel` that reads this segment.
    pub(crate) fn variant(&self, kernel: &'static str) -> Variant {
        Variant::of(kernel)
            .word("FORMAT", self.format.name())
            .flag("SCALED", self.format.scaled())
            .number("PACKETS", self.format.packets())
            .number("FOURS", self.format.fours())
            .number("WIDTH", self.width)
            .number("FIRST_ROW", self.first_row)
            .number("SEGMENT_ROWS", self.rows)
    }

    pub(crate) fn binding(&self) -> Binding {
        ("packets", self.buffer)
    }
}
