//! Where each buffer of a plan lies in a machine's one block of memory.

use ocellus_cpu_kernels::Weights;
use ocellus_plan::{Plan, PlannedBuffer, Role, Segment};

/// Buffers start at multiples of this, so that no two share a cache line.
pub(crate) const ALIGNMENT: u64 = 128;

/// A range of the machine's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub offset: u64,
    pub bytes: u64,
}

pub(crate) struct Arena {
    /// Those of the plan, in its order.
    pub buffers: Vec<Extent>,
    /// The input of a matmul, as its kernel takes it.
    pub encoded: Extent,
    /// The results of the splits of a decode step's attention.
    pub splits: Extent,
    /// The threads' own memory.
    pub scratch: Extent,
    pub staging: Extent,
    /// The weights come first.
    pub weight_bytes: u64,
    pub bytes: u64,
}

/// The size of a segment in panels.
pub(crate) fn resident_bytes(segment: &Segment) -> u64 {
    u64::from(segment.rows).next_multiple_of(Weights::TILE_ROWS as u64)
        * segment.dtype.layout().row_bytes(segment.width)
}

impl Arena {
    pub const EMPTY: Self = {
        let none = Extent { offset: 0, bytes: 0 };
        Self {
            buffers: Vec::new(),
            encoded: none,
            splits: none,
            scratch: none,
            staging: none,
            weight_bytes: 0,
            bytes: 0,
        }
    };

    pub fn append(&mut self, bytes: u64) -> Extent {
        let extent = Extent { offset: self.bytes, bytes };
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        extent
    }

    /// What it has beyond the plan's buffers.
    pub fn own_buffers(&self, plan: &Plan) -> Vec<PlannedBuffer> {
        let planned: u64 = plan.buffers().iter().map(|buffer| buffer.bytes).sum();
        vec![PlannedBuffer::new("the CPU's working memory", Role::Scratch, self.bytes - planned)]
    }
}
