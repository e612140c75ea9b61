//! Views that join and reorder the rows of tensors, so that fusing layers costs nothing at run time.

use std::rc::Rc;

use ocellus_formats::Dtype;

/// Where a row lies in the checkpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub shard: usize,
    pub offset: u64,
    pub dtype: Dtype,
}

/// Rows of equal width. A vector is a view whose rows have one value each.
#[derive(Clone)]
pub(crate) struct Rows {
    /// Tells views apart in errors and in the cache.
    pub label: String,
    pub count: u32,
    pub width: u32,
    /// A type that holds every row exactly.
    pub dtype: Dtype,
    place: Rc<dyn Fn(u32) -> Place>,
}

impl Rows {
    /// The rows of a tensor that starts at `first`.
    pub fn of_tensor(name: &str, first: Place, count: u32, width: u32) -> Self {
        let stride = u64::from(width) * first.dtype.size();
        let place = Rc::new(move |row| Place { offset: first.offset + u64::from(row) * stride, ..first });
        Self { label: name.to_owned(), count, width, dtype: first.dtype, place }
    }

    pub fn place(&self, row: u32) -> Place {
        (self.place)(row)
    }

    /// These rows, and then those of `next`.
    pub fn then(self, next: Self) -> Self {
        let (label, count) = (format!("{} + {}", self.label, next.label), self.count + next.count);
        let (width, dtype) = (self.width, if self.dtype == next.dtype { self.dtype } else { Dtype::F32 });
        let place =
            Rc::new(move |row: u32| row.checked_sub(self.count).map_or_else(|| self.place(row), |row| next.place(row)));
        Self { label, count, width, dtype, place }
    }

    /// `count` rows, where row `r` is this view's row `source(r)`.
    pub fn select(self, count: u32, source: impl Fn(u32) -> u32 + 'static) -> Self {
        let place = self.place;
        Self { count, place: Rc::new(move |row| place(source(row))), ..self }
    }

    /// These rows alternating with those of `other`.
    pub fn alternate(self, other: Self) -> Self {
        let count = self.count;
        self.then(other).select(2 * count, move |row| row / 2 + row % 2 * count)
    }

    /// Puts each dimension of a head beside its rotary partner, which is half a head away in
    /// checkpoints. Queries and keys are reordered alike, so their products stay the same.
    pub fn pair_rotary(self, head_size: u32) -> Self {
        let count = self.count;
        self.select(count, move |row| row - row % head_size + row % head_size / 2 + row % 2 * (head_size / 2))
    }
}
