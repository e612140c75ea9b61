//! Weight matrices, in the packed layout of [`ocellus_formats::Layout`].

use ocellus_formats::Dtype;

use crate::{BufferId, Place};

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

/// Consecutive rows of a matrix in one buffer: their packets, and then their side records.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// The type of its weights.
    pub dtype: Dtype,
    /// Its first row in the matrix, a multiple of 4.
    pub first_row: u32,
    /// How many rows it has.
    pub rows: u32,
    /// The weights in a row, a multiple of 4.
    pub width: u32,
    /// Where it lies.
    pub buffer: BufferId,
}

impl Segment {
    /// Its groups of four rows. The last is filled up with zeros.
    pub fn quads(&self) -> u32 {
        self.rows.div_ceil(4)
    }

    /// The size of its packets and side records.
    pub fn bytes(&self) -> u64 {
        4 * u64::from(self.quads()) * self.dtype.layout().row_bytes(self.width)
    }

    /// Where its side records start.
    pub fn side_offset(&self) -> u64 {
        4 * u64::from(self.quads()) * self.dtype.layout().packet_bytes(self.width)
    }

    /// Splits whole quads of `packed` rows, which start at the segment's row `row`, into their packets and their side
    /// records. Each comes with the place that it belongs.
    pub fn places<'a>(&self, row: u32, packed: &'a [u8]) -> [(Place, &'a [u8]); 2] {
        let layout = self.dtype.layout();
        let rows = packed.len() as u64 / layout.row_bytes(self.width);
        let (packets, side) = packed.split_at((rows * layout.packet_bytes(self.width)) as usize);
        [
            (self.buffer.at(u64::from(row) * layout.packet_bytes(self.width)), packets),
            (self.buffer.at(self.side_offset() + u64::from(row) * layout.side_bytes(self.width)), side),
        ]
    }
}
