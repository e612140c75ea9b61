//! What one request leaves for the next: the contents of the caches, and the embeddings of pictures.

use std::rc::Rc;

use ocellus_gpu::Buffer;

use super::Runner;
use super::prefill::first_keys;
use crate::prompt::{PictureKey, PromptPicture};

/// What the decoder's caches hold.
#[derive(Default)]
pub(super) struct Held {
    /// The token in each slot.
    pub ids: Vec<u32>,
    /// Whether their prompt was long enough to stretch the rotary angles, even if its prefill was cut short.
    stretched: bool,
    /// The first slot of each picture among them.
    pictures: Vec<(u32, PictureKey)>,
    /// The first cross-attention slot of each picture that is in those caches.
    pub remembered: Vec<(u32, PictureKey)>,
}

/// How much of a prompt is left to do.
pub(crate) struct Resume {
    /// The tokens that are cached. It is less than the prompt's length, since the last one gives the logits.
    pub start: u32,
    /// For each picture, whether its embeddings are needed.
    pub wanted: Vec<bool>,
}

/// Embeddings, the least recently used first.
pub(super) struct PictureCache {
    entries: Vec<(PictureKey, Rc<Buffer>)>,
    limit: u64,
}

impl PictureCache {
    pub fn new(limit: u64) -> Self {
        Self { entries: Vec::new(), limit }
    }

    pub fn get(&mut self, key: &PictureKey) -> Option<Rc<Buffer>> {
        let entry = self.entries.remove(self.entries.iter().position(|(known, _)| known == key)?);
        Some(Rc::clone(&self.entries.push_mut(entry).1))
    }

    pub fn put(&mut self, key: PictureKey, rows: &Rc<Buffer>) {
        /// Keeps the search short, and the buffers few, where pictures are small.
        const MOST_ENTRIES: usize = 64;
        if rows.bytes() <= self.limit {
            self.entries.push((key, Rc::clone(rows)));
        }
        while self.entries.len() > MOST_ENTRIES
            || self.entries.iter().map(|(_, rows)| rows.bytes()).sum::<u64>() > self.limit
        {
            self.entries.remove(0);
        }
    }
}

impl Runner {
    /// Finds the longest start of the prompt that the caches hold, and gives up what they hold after it.
    pub fn resume(&self, ids: &[u32], pictures: &[PromptPicture<'_>]) -> Resume {
        let mut held = self.held.borrow_mut();
        let places = || pictures.iter().map(|picture| (picture.token_indices[0], picture.key));
        let common = held.ids.iter().zip(&ids[..ids.len() - 1]).take_while(|(a, b)| a == b).count() as u32;
        let other_picture = places().find(|place| !held.pictures.contains(place));
        let stretches = |ids: &[u32]| self.model.decoder.rope.stretches(ids.len() as u32);
        let has_other_angles = held.stretched || stretches(&held.ids) || stretches(ids);
        held.stretched = stretches(ids);
        let start = if has_other_angles { 0 } else { other_picture.map_or(common, |(slot, _)| common.min(slot)) };
        held.ids.truncate(start as usize);
        held.pictures = places().collect();

        let mut wanted: Vec<bool> =
            pictures.iter().map(|picture| picture.token_indices.last() >= Some(&start)).collect();
        if self.cross.is_some() {
            // The tokens from `start` on see the run of adjacent pictures before them, which a later run may have replaced.
            let before: Vec<_> = first_keys(pictures)
                .zip(pictures)
                .take_while(|(_, picture)| picture.token_indices[0] < start)
                .collect();
            let run = before.iter().rposition(|(first, _)| *first == 0).unwrap_or(0);
            for (wanted, (first, picture)) in wanted.iter_mut().zip(before).skip(run) {
                *wanted = !held.remembered.contains(&(first, picture.key));
            }
        }
        Resume { start, wanted }
    }

    /// Drops all that was kept, for a cold run or because the GPU may have failed to compute it.
    pub fn forget(&self) {
        self.held.take();
        self.pictures.borrow_mut().entries.clear();
    }
}
