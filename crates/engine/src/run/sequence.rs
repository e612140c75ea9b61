//! What the decoder's caches hold of one conversation. It is bookkeeping on the host, and runs nothing.

use std::ops::Range;

use super::snapshots::Snapshots;
use crate::model::Item;
use crate::prompt::PictureKey;

#[derive(Default)]
pub(super) struct Sequence {
    /// The item in each slot.
    items: Vec<Item>,
    /// The pictures that those items refer to by number.
    pictures: Vec<PictureKey>,
    /// The pictures in the caches of the layers that attend to pictures, in the order of their slots.
    shown: Vec<PictureKey>,
    pub snapshots: Snapshots,
    /// The lengths at which the present prompt wants a snapshot.
    pub marks: Vec<u32>,
    /// The present prompt's [`question_end`](crate::prompt::Prompt::question_end).
    pub question_end: u32,
    /// Whether a later prompt may use its items. It may not before any prompt, or after the device has failed.
    pub is_reusable: bool,
}

/// A saved point of a sequence, from which any number of answers can start.
#[derive(Clone)]
pub(crate) struct Bookmark {
    /// The items before it.
    pub length: u32,
    /// The position of the token after them.
    next_position: u32,
    sees: Range<usize>,
}

impl Bookmark {
    /// The item for a token that is generated into `slot`.
    pub fn item(&self, slot: u32, token: u32) -> Item {
        let position = [self.next_position + (slot - self.length); 3];
        Item { token, picture_row: None, position, sees: self.sees.clone(), sees_next: false }
    }
}

fn common_start<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Sequence {
    pub fn len(&self) -> u32 {
        self.items.len() as u32
    }

    pub fn item(&self, slot: u32) -> &Item {
        &self.items[slot as usize]
    }

    /// Notes that these items have been run.
    pub fn extend(&mut self, items: &[Item]) {
        self.items.extend_from_slice(items);
    }

    /// Saves its present end.
    pub fn bookmark(&self) -> Bookmark {
        let next_position = self.items.iter().flat_map(|item| item.position).max().map_or(0, |position| position + 1);
        Bookmark { length: self.len(), next_position, sees: self.items.last().map_or(0..0, |item| item.sees.clone()) }
    }

    /// Goes back to at most `wanted` items, and returns how many it has then. Later runs overwrite the other slots.
    pub fn rewind(&mut self, wanted: u32) -> u32 {
        self.items.truncate(wanted as usize);
        self.len()
    }

    /// How many of its first items a prompt with these pictures has too.
    pub fn shared_with(&self, items: &[Item], pictures: &[PictureKey]) -> u32 {
        let same_pictures = common_start(&self.pictures, pictures);
        let same_items = &items[..common_start(&self.items, items)];
        let shared = same_items.iter().take_while(|item| item.pictures_used() <= same_pictures).count();
        Item::whole_start(items, shared) as u32
    }

    /// Becomes the sequence of another prompt, by rewinding to what it shares with that. Returns how many items it kept.
    pub fn turn_to(&mut self, items: &[Item], pictures: &[PictureKey]) -> u32 {
        let shared = self.shared_with(items, pictures);
        self.pictures = pictures.to_vec();
        self.rewind(shared)
    }

    /// The sequence of a state that has a copy of its first items and of its snapshots, but has been shown no picture.
    pub fn copy(&self, length: u32) -> Self {
        Self {
            items: self.items[..length as usize].to_vec(),
            pictures: self.pictures.clone(),
            snapshots: self.snapshots.clone(),
            is_reusable: true,
            ..Self::default()
        }
    }

    /// For each of its pictures, whether running the `rest` of its prompt needs that picture's embeddings.
    pub fn wanted_pictures(&self, rest: &[Item]) -> Vec<bool> {
        let mut wanted = vec![false; self.pictures.len()];
        for row in rest.iter().filter_map(|item| item.picture_row) {
            wanted[row.picture] = true;
        }
        let mut shown = self.shown.as_slice();
        for part in Item::parts(rest) {
            let seen = part[0].sees.clone();
            let missing = seen.start + common_start(shown, &self.pictures[seen.clone()])..seen.end;
            if !missing.is_empty() {
                wanted[missing].fill(true);
                shown = &self.pictures[seen];
            }
        }
        wanted
    }

    /// Makes way for these pictures in the layers that attend to pictures, and returns those that are not there yet.
    pub fn make_way_for(&mut self, seen: Range<usize>) -> Range<usize> {
        let present = common_start(&self.shown, &self.pictures[seen.clone()]);
        if present < seen.len() {
            self.shown.truncate(present);
        }
        seen.start + present..seen.end
    }

    /// Notes that the next of those has been stored.
    pub fn note_shown(&mut self, picture: usize) {
        self.shown.push(self.pictures[picture]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PictureRow;

    const CAT: PictureKey = [1; 32];
    const DOG: PictureKey = [2; 32];

    fn holding(items: &[Item], pictures: &[PictureKey]) -> Sequence {
        let mut sequence = Sequence::default();
        assert_eq!(sequence.turn_to(items, pictures), 0);
        sequence.extend(items);
        sequence
    }

    #[test]
    fn a_prompt_keeps_what_comes_before_its_first_other_token_or_picture() {
        let mut items = Item::text(&[5, 6, 9, 9, 7]);
        for row in 0..2 {
            items[2 + row as usize].picture_row = Some(PictureRow { picture: 0, row });
        }
        assert_eq!(holding(&items, &[CAT]).turn_to(&items, &[CAT]), 5);
        assert_eq!(holding(&items, &[CAT]).turn_to(&Item::text(&[5, 8]), &[]), 1);

        let mut sequence = holding(&items, &[CAT]);
        assert_eq!(sequence.turn_to(&items, &[DOG]), 2);
        assert_eq!([&items[2..], &items[4..]].map(|rest| sequence.wanted_pictures(rest)), [[true], [false]]);
    }

    #[test]
    fn a_picture_that_is_seen_is_wanted_again_once_another_has_taken_its_slots() {
        let mut items = Item::text(&[9, 5, 9, 6]);
        for (item, sees) in items.iter_mut().zip([0..1, 0..1, 1..2, 1..2]) {
            item.sees = sees;
        }
        let mut sequence = holding(&items, &[CAT, DOG]);
        for picture in 0..2 {
            assert_eq!(sequence.make_way_for(picture..picture + 1), picture..picture + 1);
            sequence.note_shown(picture);
        }
        assert_eq!(sequence.wanted_pictures(&items[3..]), [false, false]);
        assert_eq!(sequence.wanted_pictures(&items[1..]), [true, true]);
    }

    #[test]
    fn tokens_after_a_bookmark_count_on_from_the_greatest_position() {
        let mut items = Item::text(&[5, 6]);
        items[0].position = [0, 7, 3];
        let mut sequence = holding(&items, &[]);
        let bookmark = sequence.bookmark();
        sequence.extend(&[bookmark.item(2, 1), bookmark.item(3, 1)]);
        assert_eq!(sequence.items[3].position, [9; 3]);
        assert_eq!([sequence.rewind(bookmark.length), sequence.rewind(3)], [2, 2]);
    }
}
