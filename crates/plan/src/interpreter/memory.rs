//! The interpreter's buffers, which are bytes on the host.

use std::cell::RefCell;

use half::f16;
use ocellus_formats::unpack_row;

use crate::{BufferId, Buffers, Columns, Lease, Matrix, Place, Plan, Segment};

pub(super) struct Memory(Buffers<RefCell<Vec<u8>>>);

fn zeros(bytes: u64) -> RefCell<Vec<u8>> {
    RefCell::new(vec![0; bytes as usize])
}

fn place_of(Columns { buffer, row_width, first }: Columns, row: u32) -> Place {
    buffer.at(4 * (u64::from(row) * u64::from(row_width) + u64::from(first)))
}

impl Memory {
    pub fn new(plan: &Plan) -> Self {
        Self(Buffers::new(plan.buffers().iter().map(|buffer| zeros(buffer.bytes))))
    }

    pub fn lease(&self, bytes: u64) -> Lease {
        self.0.lease(zeros(bytes), bytes)
    }

    pub fn read<T: bytemuck::Pod>(&self, from: Place, count: usize) -> Vec<T> {
        let buffer = self.0.get(from.buffer);
        bytemuck::pod_collect_to_vec(&buffer.borrow()[from.offset as usize..][..count * size_of::<T>()])
    }

    pub fn write<T: bytemuck::Pod>(&self, to: Place, values: &[T]) {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.0.get(to.buffer).borrow_mut()[to.offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// One row of a buffer whose rows have `width` values.
    pub fn row(&self, buffer: BufferId, row: u32, width: u32) -> Vec<f32> {
        self.read(buffer.at(4 * u64::from(row) * u64::from(width)), width as usize)
    }

    /// So many of these columns, in one row.
    pub fn columns(&self, columns: Columns, row: u32, count: u32) -> Vec<f64> {
        super::reference::widen(&self.read::<f32>(place_of(columns, row), count as usize))
    }

    pub fn set_columns(&self, columns: Columns, row: u32, values: &[f64]) {
        self.write(place_of(columns, row), &values.iter().map(|&value| value as f32).collect::<Vec<_>>());
    }

    /// Replaces one row of a buffer whose rows are as long as `values`.
    pub fn set_row(&self, buffer: BufferId, row: u32, values: &[f64]) {
        self.set_columns(Columns::of(buffer, values.len() as u32), row, values);
    }

    /// The weights of one row, or `None` if the matrix has no such row.
    pub fn weights(&self, matrix: &Matrix, row: u32) -> Option<Vec<f32>> {
        let has_row = |segment: &&Segment| (segment.first_row..segment.first_row + segment.rows).contains(&row);
        let segment = matrix.segments.iter().find(has_row)?;
        let buffer = self.0.get(segment.buffer);
        let packed = &buffer.borrow()[..segment.bytes() as usize];
        Some(unpack_row(segment.dtype, segment.width, packed, (row - segment.first_row) as usize))
    }
}

/// The keys or the values of a cache.
pub(super) struct Cached {
    pub buffer: BufferId,
    pub capacity: u32,
    pub heads: u32,
    pub head_size: u32,
}

impl Cached {
    fn place(&self, state: u32, head: u32, slot: u32) -> Place {
        let head = state * self.heads + head;
        self.buffer.at(2 * (u64::from(head) * u64::from(self.capacity) + u64::from(slot)) * u64::from(self.head_size))
    }

    /// Puts a row with every head into a state's slot.
    pub fn store(&self, memory: &Memory, (state, slot): (u32, u32), row: &[f64]) {
        for (head, values) in (0..).zip(row.chunks(self.head_size as usize)) {
            let halves: Vec<u16> = values.iter().map(|&value| f16::from_f64(value).to_bits()).collect();
            memory.write(self.place(state, head, slot % self.capacity), &halves);
        }
    }

    /// One head's entries in the first `slots` slots.
    pub fn load(&self, memory: &Memory, state: u32, head: u32, slots: u32) -> Vec<f32> {
        let held = slots.min(self.capacity) as usize * self.head_size as usize;
        let halves: Vec<u16> = memory.read(self.place(state, head, 0), held);
        let all = halves.into_iter().cycle().take(slots as usize * self.head_size as usize);
        all.map(|bits| f16::from_bits(bits).to_f32()).collect()
    }
}
