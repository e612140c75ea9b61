//! Weight matrices as the kernels read them. `shaders/common/weights.wgsl` gives the layout.

use std::ops::Range;

use ocellus_shaders::KernelKey;

use super::{Binding, BufferId, Plan, Role};
use crate::Format;

/// Consecutive rows of a matrix in one buffer: their packets, then their side records.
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
    pub(crate) buffer: BufferId,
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
        Matrix { rows, width, segments: self.segments(label, format, 0..rows, width) }
    }

    /// Declares some rows of a matrix whose formats differ. They start at a multiple of 4.
    pub fn segments(&mut self, label: &str, format: Format, rows: Range<u32>, width: u32) -> Vec<Segment> {
        let (packets, side) = format.row_bytes(width);
        let fitting = self.segment_limit.min(self.binding_limit()) / 16 * 16 / (packets + side);
        let step = fitting.clamp(4, MAX_SEGMENT_ROWS) as u32 / 4 * 4;
        let segments = rows.clone().step_by(step as usize).map(|first_row| {
            let rows = step.min(rows.end - first_row);
            let bytes = u64::from(rows.next_multiple_of(4)) * (packets + side);
            Segment { format, first_row, rows, width, buffer: self.buffer(label, Role::Weights, bytes) }
        });
        segments.collect()
    }
}

impl Segment {
    pub(crate) fn quads(&self) -> u32 {
        self.rows.div_ceil(4)
    }

    /// The size of its packets and side records.
    pub(crate) fn bytes(&self) -> u64 {
        let (packets, side) = self.format.row_bytes(self.width);
        4 * u64::from(self.quads()) * (packets + side)
    }

    pub(crate) fn scales_offset(&self) -> u64 {
        4 * u64::from(self.quads()) * self.format.row_bytes(self.width).0
    }

    /// A variant of `kernel` that reads this segment.
    pub(crate) fn variant(&self, kernel: &'static str) -> KernelKey {
        self.format
            .describe(KernelKey::of(kernel))
            .number("WIDTH", self.width)
            .number("FIRST_ROW", self.first_row)
            .number("SEGMENT_ROWS", self.rows)
    }

    pub(crate) fn binding(&self) -> Binding {
        ("packets", self.buffer)
    }
}
