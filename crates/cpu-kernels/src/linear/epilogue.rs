//! What becomes of a linear layer's outputs.

use super::COLUMNS;
use crate::simd::Simd;
use crate::{Activation, Cache, Region, Rows, Slots};

/// The outputs of one segment of a matrix.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Output {
    /// The place of the first among all the matrix's outputs, a multiple of 4.
    pub first_column: usize,
    /// How many there are, filled up to a multiple of 4.
    pub columns: usize,
    /// A term for each of the matrix's outputs, or none.
    pub bias: Region<f32>,
    /// What becomes of them.
    pub epilogue: Epilogue,
}

/// As the plan's type of this name.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum Epilogue {
    /// They are activated and written.
    Write(Activation, Rows),
    /// They are added, times a gain for each column if there is one.
    Add(Region<f32>, Rows),
    /// They alternate between gate and up, and `activation(gate) * up` is written.
    Gated(Activation, Rows),
    /// They are queries, then keys, then values. Any of the three may be empty.
    Heads {
        /// The dimensions of a head.
        size: usize,
        /// The cosines and sines that turn queries and keys, or none.
        rotations: Rows,
        /// Where the queries go.
        queries: Rows,
        /// Where the keys go.
        keys: Cache,
        /// Where the values go.
        values: Cache,
        /// Where in those.
        slots: Slots,
    },
}

/// The entries of a vector for one tile. Past its end they are `absent`.
#[inline(always)]
fn entries(vector: &Region<f32>, column: usize, absent: f32) -> [f32; COLUMNS] {
    let mut entries = [absent; COLUMNS];
    put(&mut entries[..vector.len().saturating_sub(column).min(COLUMNS)], vector.all().get(column..).unwrap_or(&[]));
    entries
}

/// Fills `to` from the start of `from`. The usual lengths are constants, so that they need no call.
#[inline(always)]
fn put<T: Copy>(to: &mut [T], from: &[T]) {
    match to.len() {
        COLUMNS => to[..COLUMNS].copy_from_slice(&from[..COLUMNS]),
        16 => to[..16].copy_from_slice(&from[..16]),
        length => to.copy_from_slice(&from[..length]),
    }
}

impl Output {
    /// Finishes one tile of columns, with these `sums` for the rows from `first_row` on.
    pub(super) fn finish<S: Simd>(&self, simd: S, tile: usize, first_row: usize, sums: &mut [[f32; COLUMNS]]) {
        let column = self.first_column + tile * COLUMNS;
        let count = COLUMNS.min(self.columns - tile * COLUMNS);
        simd.enabled(
            #[inline(always)]
            || {
                if !self.bias.is_empty() {
                    let bias = entries(&self.bias, column, 0.0);
                    for sums in &mut *sums {
                        sums.iter_mut().zip(&bias).for_each(|(sum, term)| *sum += term);
                    }
                }
                // SAFETY: The caller's tile is these rows and columns.
                unsafe { self.epilogue.finish(simd, first_row, column, count, sums) }
            },
        );
    }
}

impl Epilogue {
    /// # Safety
    /// No other tile has any of these `count` columns in these rows.
    #[inline(always)]
    unsafe fn finish<S: Simd>(
        &self,
        simd: S,
        first_row: usize,
        column: usize,
        count: usize,
        sums: &mut [[f32; COLUMNS]],
    ) {
        match self {
            Self::Write(activation, output) => {
                activation.apply(simd, sums.as_flattened_mut());
                for (row, sums) in (first_row..).zip(sums) {
                    // SAFETY: They are the caller's.
                    put(unsafe { output.write(row, column, count) }, sums);
                }
            }
            Self::Add(gain, stream) => {
                let gain = entries(gain, column, 1.0);
                for (row, sums) in (first_row..).zip(sums) {
                    // SAFETY: They are the caller's.
                    let stream = unsafe { stream.write(row, column, count) };
                    stream.iter_mut().zip(sums).zip(&gain).for_each(|((value, sum), gain)| *value += *sum * gain);
                }
            }
            Self::Gated(activation, output) => {
                const PAIRS: usize = COLUMNS / 2;
                for (first_row, sums) in (first_row..).step_by(8).zip(sums.chunks(8)) {
                    let mut gates = [[0.0; PAIRS]; 8];
                    for (gates, sums) in gates.iter_mut().zip(sums) {
                        (0..PAIRS).for_each(|pair| gates[pair] = sums[2 * pair]);
                    }
                    activation.apply(simd, gates[..sums.len().next_multiple_of(2)].as_flattened_mut());
                    for ((row, gates), sums) in (first_row..).zip(&mut gates).zip(sums) {
                        (0..PAIRS).for_each(|pair| gates[pair] *= sums[2 * pair + 1]);
                        // SAFETY: They are made of the caller's.
                        put(unsafe { output.write(row, column / 2, count / 2) }, gates);
                    }
                }
            }
            &Self::Heads { size, ref rotations, ref queries, ref keys, ref values, ref slots } => {
                let mut start = 0;
                // Each round takes the columns that lie in one head.
                while start < count {
                    let (head, dimension) = ((column + start) / size, (column + start) % size);
                    let end = count.min(start + size - dimension);
                    let key_head = head.checked_sub(queries.width / size);
                    let value_head = key_head.and_then(|head| head.checked_sub(keys.heads));
                    for (row, sums) in (first_row..).zip(&mut *sums) {
                        let part = &mut sums[start..end];
                        if value_head.is_none() && rotations.width > 0 {
                            rotate(part, &rotations.row(row)[dimension..]);
                        }
                        // SAFETY: They are the caller's, and each row has a slot of its own.
                        unsafe {
                            match (key_head, value_head) {
                                (_, Some(head)) => values.store(simd, head, slots.of(row), dimension, part),
                                (Some(head), _) => keys.store(simd, head, slots.of(row), dimension, part),
                                _ => put(queries.write(row, column + start, end - start), part),
                            }
                        }
                    }
                    start = end;
                }
            }
        }
    }
}

#[inline(always)]
fn rotate(values: &mut [f32], turns: &[f32]) {
    for ([x, y], [cos, sin]) in values.as_chunks_mut().0.iter_mut().zip(turns.as_chunks().0) {
        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    }
}
