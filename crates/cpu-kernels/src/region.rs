//! How a task names the memory that it works on.

use core::marker::PhantomData;
use core::{ptr, slice};

/// Some values in the memory that the kernels run in. Every access is checked against its length.
///
/// Making one is harmless. [`Board::lead`](crate::Board::lead), which runs tasks, says what must hold by then.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Region<T> {
    address: usize,
    length: usize,
    values: PhantomData<T>,
}

impl<T> Region<T> {
    /// It stands for an operand that is absent.
    pub const EMPTY: Self = Self::new(align_of::<T>(), 0);

    /// So many values from an address on, which is aligned for them.
    pub const fn new(address: usize, length: usize) -> Self {
        assert!(address.is_multiple_of(align_of::<T>()));
        Self { address, length, values: PhantomData }
    }

    /// The same without its first values.
    #[must_use]
    pub fn skip(self, count: usize) -> Self {
        assert!(count <= self.length);
        Self::new(self.address + count * size_of::<T>(), self.length - count)
    }

    /// Its first values.
    #[must_use]
    pub fn take(self, count: usize) -> Self {
        assert!(count <= self.length);
        Self::new(self.address, count)
    }

    /// How many values it has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it has none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    fn pointer(&self, start: usize, count: usize) -> *mut T {
        assert!(start <= self.length && count <= self.length - start);
        ptr::with_exposed_provenance_mut(self.address + start * size_of::<T>())
    }

    #[inline(always)]
    pub(crate) fn read(&self, start: usize, count: usize) -> &[T] {
        // SAFETY: The region is valid while its task runs, and whoever writes to it keeps to the rule of `write`.
        unsafe { slice::from_raw_parts(self.pointer(start, count), count) }
    }

    #[inline(always)]
    pub(crate) fn all(&self) -> &[T] {
        self.read(0, self.length)
    }

    /// # Safety
    /// No other tile of the task reads or writes these values.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, start: usize, count: usize) -> &mut [T] {
        // SAFETY: The region is valid while its task runs, and the caller has these values to itself.
        unsafe { slice::from_raw_parts_mut(self.pointer(start, count), count) }
    }
}

/// Rows of activations.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rows {
    /// One row after the other.
    pub values: Region<f32>,
    /// The values in a row.
    pub width: usize,
}

impl Rows {
    /// It stands for an operand that is absent.
    pub const EMPTY: Self = Self { values: Region::EMPTY, width: 0 };

    /// The same without its first rows.
    #[must_use]
    pub fn skip(self, rows: usize) -> Self {
        Self { values: self.values.skip(rows * self.width), ..self }
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        self.values.read(row * self.width, self.width)
    }

    /// # Safety
    /// As for [`Region::write`].
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, row: usize, column: usize, count: usize) -> &mut [f32] {
        // SAFETY: The caller promises the same.
        unsafe { self.values.write(row * self.width + column, count) }
    }
}

/// The same part of each row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Columns {
    /// The whole rows.
    pub rows: Rows,
    /// The values before the part.
    pub first: usize,
}

impl Columns {
    /// It stands for an operand that is absent.
    pub const EMPTY: Self = Self { rows: Rows::EMPTY, first: 0 };

    #[inline(always)]
    pub(crate) fn read(&self, row: usize, column: usize, count: usize) -> &[f32] {
        self.rows.values.read(row * self.rows.width + self.first + column, count)
    }

    /// # Safety
    /// As for [`Region::write`].
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, row: usize, column: usize, count: usize) -> &mut [f32] {
        // SAFETY: The caller promises the same.
        unsafe { self.rows.write(row, self.first + column, count) }
    }
}

/// A thread's own memory, which a kernel cuts its working arrays from.
pub(crate) struct Scratch<'a>(pub &'a mut [u32]);

impl<'a> Scratch<'a> {
    /// The room that arrays of these lengths take. Each starts at a cache line.
    pub fn words<const N: usize>(lengths: [usize; N]) -> usize {
        lengths.iter().map(|length| length.next_multiple_of(16)).sum()
    }

    /// The next array. It holds what the thread's last tile left there.
    #[inline(always)]
    pub fn take<T: bytemuck::Pod>(&mut self, words: usize) -> &'a mut [T] {
        let (taken, rest) = core::mem::take(&mut self.0).split_at_mut(words.next_multiple_of(16));
        self.0 = rest;
        bytemuck::cast_slice_mut(&mut taken[..words])
    }
}
