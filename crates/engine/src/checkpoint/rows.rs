//! Views that join and reorder the rows of tensors, so that fusing layers costs nothing at run time.

use std::rc::Rc;

use ocellus_formats::Dtype;

use super::update::Update;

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
    /// The type of its rows, or `F32` if they differ.
    pub dtype: Dtype,
    /// False if the view takes columns.
    pub whole_rows: bool,
    /// How many values apart a row's values lie.
    pub stride: u32,
    /// A row is so many pieces of equal width, each with a place of its own.
    pub parts: u32,
    /// Applied to each value of a vector.
    pub map: Option<fn(f32) -> f32>,
    /// What an adapter adds to the tensors that it views.
    pub updates: Vec<Update>,
    place: Rc<dyn Fn(u32) -> Place>,
}

impl Rows {
    /// The rows of a tensor that starts at `first`.
    pub fn of_tensor(name: &str, first: Place, count: u32, width: u32) -> Self {
        let stride = first.dtype.bytes(width.into());
        let place = Rc::new(move |row| Place { offset: first.offset + u64::from(row) * stride, ..first });
        Self {
            label: name.to_owned(),
            count,
            width,
            dtype: first.dtype,
            whole_rows: true,
            stride: 1,
            parts: 1,
            map: None,
            updates: Vec::new(),
            place,
        }
    }

    /// Where a row lies, or where rows have parts, a part.
    pub fn place(&self, row: u32) -> Place {
        (self.place)(row)
    }

    /// The type that holds its values without loss, if the checkpoint has them as `stored`.
    pub fn exact_type(&self, stored: Dtype) -> Dtype {
        if self.updates.is_empty() { stored } else { Dtype::F32 }
    }

    /// These rows, and then those of `next`. Neither takes columns or has a map.
    pub fn then(self, next: Self) -> Self {
        let (label, count) = (format!("{} + {}", self.label, next.label), self.count + next.count);
        let (width, dtype) = (self.width, if self.dtype == next.dtype { self.dtype } else { Dtype::F32 });
        let mut updates = self.updates.clone();
        updates.extend(next.updates.iter().filter(|update| !self.updates.contains(update)).cloned());
        let place =
            Rc::new(move |row: u32| row.checked_sub(self.count).map_or_else(|| self.place(row), |row| next.place(row)));
        Self { label, count, width, dtype, whole_rows: true, stride: 1, parts: 1, map: None, updates, place }
    }

    /// `count` rows, where row `r` is this view's row `source(r)`.
    pub fn select(self, count: u32, source: impl Fn(u32) -> u32 + 'static) -> Self {
        let place = self.place;
        Self { count, place: Rc::new(move |row| place(source(row))), ..self }
    }

    /// The same vector, with `function` applied to each value.
    pub fn mapped(self, function: fn(f32) -> f32) -> Self {
        // The label is the cache's key, and must tell two functions of one tensor apart.
        Self { label: format!("{} as {}", self.label, function(0.0)), map: Some(function), ..self }
    }

    /// A tensor's values in order, cut into rows of another `width`.
    pub fn reshape(&self, width: u32) -> Self {
        let count = u64::from(self.count) * u64::from(self.width) / u64::from(width);
        Self { updates: self.updates.clone(), ..Self::of_tensor(&self.label, self.place(0), count as u32, width) }
    }

    /// `count` rows from row `first` on.
    pub fn slice(self, first: u32, count: u32) -> Self {
        Self { label: format!("{} from row {first}", self.label), ..self.select(count, move |row| first + row) }
    }

    /// `width` columns, `stride` apart, from column `first` on.
    pub fn columns(self, first: u32, stride: u32, width: u32) -> Self {
        let (label, whole) = (format!("{} from column {first}", self.label), self.place);
        let place = Rc::new(move |row| {
            let start: Place = whole(row);
            Place { offset: start.offset + start.dtype.bytes(first.into()), ..start }
        });
        Self { label, width, whole_rows: false, stride, place, ..self }
    }

    /// A tensor's columns as rows.
    pub fn transpose(&self) -> Self {
        Self { count: self.width, width: self.count, whole_rows: false, stride: self.width, ..self.reshape(1) }
    }

    /// These rows alternating with those of `other`.
    pub fn alternate(self, other: Self) -> Self {
        let count = self.count;
        self.then(other).select(2 * count, move |row| row / 2 + row % 2 * count)
    }

    /// Two float tensors side by side, with their rows cut into `groups` and those taking turns.
    pub fn interleave([first, second]: [Self; 2], groups: u32) -> Option<Self> {
        let (count, width, dtype) = (first.count, first.width, first.dtype);
        if (second.count, second.width, second.dtype) != (count, width, dtype)
            || !dtype.is_float()
            || width % groups != 0
        {
            return None;
        }
        let pieces = first.reshape(width / groups).alternate(second.reshape(width / groups));
        Some(Self { count, width: 2 * width, parts: 2 * groups, ..pieces })
    }

    /// Undoes [`Rows::pair_rotary`], where there are whole heads.
    pub fn part_rotary(self, head_size: u32) -> Self {
        let (count, half) = (self.count, head_size / 2);
        self.select(count, move |row| (row - row % head_size + row % half * 2 + row % head_size / half).min(count - 1))
    }

    /// Puts each of the first `turned` dimensions of a head beside its rotary partner, which is half as many away in
    /// checkpoints. Queries and keys are reordered alike, so their products stay the same.
    pub fn pair_rotary(self, head_size: u32, turned: u32) -> Self {
        let count = self.count;
        self.select(count, move |row| match row % head_size {
            dimension if dimension < turned => row - dimension + dimension / 2 + dimension % 2 * (turned / 2),
            _ => row,
        })
    }
}
