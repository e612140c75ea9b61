//! The rows that an operation works on, and the keys that each of them sees.

use std::ops::Range;

/// Adjacent rows with one rule for their keys: a part of a prompt, a decode step, or a tile of a picture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its rows in the buffers of activations.
    pub rows: Range<u32>,
    /// The sequence that it belongs to. Each has its own part of every cache, and of every recurrent layer's memory.
    pub state: u32,
    /// The slot that the first row's key and value are stored in. Each further row takes the next.
    pub position: u32,
    /// The slots that its rows attend to.
    pub keys: Range<u32>,
    /// Whether a row sees no slot after its own.
    pub causal: bool,
}

impl Span {
    /// The slots that one of its rows sees.
    pub fn keys_of(&self, row: u32) -> Range<u32> {
        self.keys_within(row, None)
    }

    /// The same, in an attention with this [window](crate::Attend::window).
    pub fn keys_within(&self, row: u32, window: Option<u32>) -> Range<u32> {
        let own_slot = self.position + (row - self.rows.start);
        let start = self.keys.start.max(window.map_or(0, |window| (own_slot + 1).saturating_sub(window)));
        start..if self.causal { self.keys.end.min(own_slot + 1) } else { self.keys.end }
    }
}

/// A list of spans, whose rows follow each other from row 0 on. Either all have one state, and their slots follow each
/// other too, or it is a [batch](Spans::batch).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spans(Vec<Span>);

impl Spans {
    /// The most spans in a list.
    pub const MOST: usize = 16;

    /// Rows of text from slot `position` on. Each sees all slots up to its own.
    pub fn causal(position: u32, rows: u32) -> Self {
        Self(vec![Span { rows: 0..rows, state: 0, position, keys: 0..position + rows, causal: true }])
    }

    /// Rows from slot `position` on, which all see `keys`.
    pub fn seeing(position: u32, rows: u32, keys: Range<u32>) -> Self {
        Self(vec![Span { rows: 0..rows, state: 0, position, keys, causal: false }])
    }

    /// Rows for operations that attend to nothing.
    pub fn plain(rows: u32) -> Self {
        Self::seeing(0, rows, 0..0)
    }

    /// `count` tiles of `rows` rows. Each sees the first `keys` slots of its own `key_stride`.
    pub fn tiles(count: u32, rows: u32, keys: u32, key_stride: u32) -> Self {
        let starts = (1..count).map(|tile| tile * key_stride);
        starts.fold(Self::seeing(0, rows, 0..keys), |spans, start| spans.then(rows, start..start + keys))
    }

    /// Appends so many rows, which all see `keys`.
    #[must_use]
    pub fn then(mut self, rows: u32, keys: Range<u32>) -> Self {
        assert!(self.0.len() < Self::MOST, "a list has at most {} spans", Self::MOST);
        let first_row = self.rows();
        let position = self.position() + first_row;
        self.0.push(Span { rows: first_row..first_row + rows, state: self.0[0].state, position, keys, causal: false });
        self
    }

    /// The same rows in another state than 0.
    #[must_use]
    pub fn in_state(mut self, state: u32) -> Self {
        self.0.iter_mut().for_each(|span| span.state = state);
        self
    }

    /// Joins lists of one row, each in a state of its own, for a program of [`Form::Batch`](crate::Form::Batch).
    pub fn batch(rows: impl IntoIterator<Item = Self>) -> Self {
        let placed = |(row, alone): (u32, Self)| Span { rows: row..row + 1, ..alone.0[0].clone() };
        Self((0..).zip(rows).map(placed).collect())
    }

    /// A list of the rows from slot `position` on, in `parts`: each one's number of rows, and whether it is causal. A row
    /// sees all earlier parts, and one that is not causal sees all of its own.
    pub fn of_parts(position: u32, parts: impl IntoIterator<Item = (u32, bool)>) -> Self {
        let mut spans = Vec::new();
        let mut first_row = 0;
        for (rows, causal) in parts {
            let position = position + first_row;
            let keys = 0..position + rows;
            spans.push(Span { rows: first_row..first_row + rows, state: 0, position, keys, causal });
            first_row += rows;
        }
        assert!((1..=Self::MOST).contains(&spans.len()), "a list has 1 to {} spans", Self::MOST);
        Self(spans)
    }

    /// Its spans, of which there is at least one.
    pub fn all(&self) -> &[Span] {
        &self.0
    }

    /// The rows of all its spans.
    pub fn rows(&self) -> u32 {
        self.0[self.0.len() - 1].rows.end
    }

    /// The slot of row 0.
    pub fn position(&self) -> u32 {
        self.0[0].position
    }

    /// The state of a row, and its slot there.
    pub fn place_of(&self, row: u32) -> (u32, u32) {
        let span = self.0.iter().rfind(|span| span.rows.start <= row).expect("the first span starts at row 0");
        (span.state, span.position + (row - span.rows.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_by_row(spans: &Spans) -> Vec<Range<u32>> {
        spans.all().iter().flat_map(|span| span.rows.clone().map(|row| span.keys_of(row))).collect()
    }

    #[test]
    fn text_sees_its_past_and_a_tile_sees_its_own_keys() {
        assert_eq!(keys_by_row(&Spans::causal(5, 3)), [0..6, 0..7, 0..8]);
        assert_eq!(keys_by_row(&Spans::tiles(2, 2, 7, 10)), [0..7, 0..7, 10..17, 10..17]);
        assert_eq!(keys_by_row(&Spans::causal(1, 2).then(1, 2..9)), [0..2, 0..3, 2..9]);
    }

    #[test]
    fn a_part_may_see_all_of_itself_and_a_window_cuts_off_the_past() {
        let spans = Spans::of_parts(3, [(1, true), (2, false), (2, true)]);
        assert_eq!(keys_by_row(&spans), [0..4, 0..6, 0..6, 0..7, 0..8]);
        assert_eq!([1, 2].map(|row| spans.all()[1].keys_within(row, Some(5))), [0..6, 1..6]);
    }
}
