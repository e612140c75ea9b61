//! Attention, for many rows and for a decode step. Scores are in units of ln 2, so that a softmax needs only `exp2`.

mod flash;
mod step;

pub use flash::AttendRows;
pub use step::{AttendStep, Merge, Seen};

use crate::simd::{MOST_LANES, Simd};
use crate::{Region, Rows};

/// It is below every real score, and yet finite, so that differences are no NaN.
const NO_SCORE: f32 = -1e29;

/// The keys or the values of a layer, as `f16`, laid out `[state][head][slot][dimension]`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cache {
    /// Their bits.
    pub halves: Region<u16>,
    /// The number of heads.
    pub heads: usize,
    /// The number of slots.
    pub capacity: usize,
    /// The dimensions of a head, a multiple of 8.
    pub size: usize,
}

impl Cache {
    /// It stands for an operand that is absent.
    pub const EMPTY: Self = Self { halves: Region::EMPTY, heads: 0, capacity: 0, size: 0 };

    /// The same, from this state on.
    #[must_use]
    pub fn skip(self, states: usize) -> Self {
        Self { halves: self.halves.skip(states * self.heads * self.capacity * self.size), ..self }
    }

    /// One head's entries in `count` slots of the first state, which do not lie across the end of a ring.
    #[inline(always)]
    fn slots(&self, head: usize, first_slot: usize, count: usize) -> &[u16] {
        let first_slot = first_slot % self.capacity;
        assert!(first_slot + count <= self.capacity);
        self.halves.read((head * self.capacity + first_slot) * self.size, count * self.size)
    }

    /// Stores some dimensions of one head.
    ///
    /// # Safety
    /// No other tile of the task has them.
    #[inline(always)]
    pub(crate) unsafe fn store<S: Simd>(&self, simd: S, head: usize, place: Slot, dimension: usize, values: &[f32]) {
        let (head, slot) = (place.state as usize * self.heads + head, place.slot as usize);
        let slot = if slot < self.capacity { slot } else { slot % self.capacity };
        // SAFETY: The caller promises the same.
        let halves = unsafe { self.halves.write((head * self.capacity + slot) * self.size + dimension, values.len()) };
        for (halves, values) in halves.chunks_mut(S::LANES).zip(values.chunks(S::LANES)) {
            if values.len() == S::LANES {
                simd.store_f16(halves, simd.load(values));
            } else {
                let mut padded = [0.0; MOST_LANES];
                let mut rounded = [0; MOST_LANES];
                padded[..values.len()].copy_from_slice(values);
                simd.store_f16(&mut rounded, simd.load(&padded));
                halves.copy_from_slice(&rounded[..values.len()]);
            }
        }
    }
}

/// Where a row's key and value go.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Slot {
    /// Its sequence.
    pub state: u32,
    /// Its slot there.
    pub slot: u32,
}

/// The slots of a task's first rows. Each further row takes the slot after that of the row before.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Slots(pub [Slot; Self::LISTED]);

impl Slots {
    /// The rows that have a slot of their own choosing.
    pub const LISTED: usize = 8;

    #[inline(always)]
    pub(crate) fn of(&self, row: usize) -> Slot {
        let listed = row.min(self.0.len() - 1);
        Slot { slot: self.0[listed].slot + (row - listed) as u32, ..self.0[listed] }
    }
}

/// The operands of attention, for rows that have one rule for their keys.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Attention {
    /// They are laid out `[row][head][dimension]`.
    pub queries: Rows,
    /// The keys.
    pub keys: Cache,
    /// The values.
    pub values: Cache,
    /// The first slot that is seen.
    pub first_key: usize,
    /// The slot after the last that is.
    pub end_key: usize,
    /// It is laid out as the queries are.
    pub output: Rows,
}

impl Attention {
    #[inline(always)]
    fn size(&self) -> usize {
        self.keys.size
    }

    /// The query heads that share a head of keys.
    #[inline(always)]
    fn group(&self) -> usize {
        self.queries.width / self.size() / self.keys.heads
    }

    /// What queries are multiplied by.
    #[inline(always)]
    fn scale(&self) -> f32 {
        core::f32::consts::LOG2_E / libm::sqrtf(self.size() as f32)
    }
}

/// What a weighted sum is multiplied by. A query that sees no key gets zeros.
#[inline(always)]
fn share_of(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { 1.0 / total }
}
