//! What the decoder is given for each token of a sequence. With this, running a prompt needs no rule of its family.

use std::ops::Range;

use super::PicturePlan;

/// One row of the decoder's input. Pictures are numbered in the order of the prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub token: u32,
    /// The row that takes the place of the token's embedding.
    pub picture_row: Option<PictureRow>,
    /// The time, row and column that its rotary angles follow. In plain text all three are its slot.
    pub position: [u32; 3],
    /// The pictures that it attends to in the layers that [see pictures](super::Body::picture_slots).
    pub sees: Range<usize>,
    /// Whether it and the next item see each other. Items that do are always run together.
    pub sees_next: bool,
}

/// A row of a picture's embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PictureRow {
    pub picture: usize,
    pub row: u32,
}

/// A picture in a prompt.
pub(crate) struct PlacedPicture<'a> {
    pub plan: &'a PicturePlan,
    /// The places of the tokens that stand for it. There is at least one.
    pub token_indices: &'a [u32],
}

impl Item {
    /// The items of a prompt without pictures.
    pub fn text(tokens: &[u32]) -> Vec<Self> {
        let item =
            |(slot, &token)| Self { token, picture_row: None, position: [slot; 3], sees: 0..0, sees_next: false };
        (0..).zip(tokens).map(item).collect()
    }

    /// Has the rows of each picture take the places of its tokens.
    pub fn fill_with_pictures(items: &mut [Self], pictures: &[PlacedPicture<'_>]) {
        for (picture, placed) in pictures.iter().enumerate() {
            for (row, &index) in (0..).zip(placed.token_indices) {
                items[index as usize].picture_row = Some(PictureRow { picture, row });
            }
        }
    }

    /// Cuts items into the runs that see the same pictures.
    pub fn parts(items: &[Self]) -> impl Iterator<Item = &[Self]> {
        items.chunk_by(|a, b| a.sees == b.sees)
    }

    /// Cuts items into those that see each other, and the stretches between them. Each part is its number of items, and
    /// whether it is causal.
    pub fn by_sight(items: &[Self]) -> Vec<(u32, bool)> {
        let mut parts: Vec<(u32, bool)> = Vec::new();
        for together in items.chunk_by(|item, _| item.sees_next) {
            match parts.last_mut() {
                Some((count, true)) if together.len() == 1 => *count += 1,
                _ => parts.push((together.len() as u32, together.len() == 1)),
            }
        }
        parts
    }

    /// The greatest count up to `most` of the first items that does not part those which see each other.
    pub fn whole_start(items: &[Self], most: usize) -> usize {
        items[..most].iter().rposition(|item| !item.sees_next).map_or(0, |last| last + 1)
    }

    /// How many of the prompt's pictures must be the same for it to be computed the same.
    pub fn pictures_used(&self) -> usize {
        self.picture_row.map_or(0, |row| row.picture + 1).max(self.sees.end)
    }
}
