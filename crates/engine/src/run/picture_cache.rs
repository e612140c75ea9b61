//! The embeddings of recent pictures, which spare a later request the vision tower.

use ocellus_plan::Lease;

use crate::prompt::PictureKey;

/// Embeddings, the least recently used first.
pub(super) struct PictureCache {
    entries: Vec<(PictureKey, Lease)>,
    limit: u64,
}

impl PictureCache {
    pub fn new(limit: u64) -> Self {
        Self { entries: Vec::new(), limit }
    }

    pub fn get(&mut self, key: &PictureKey) -> Option<Lease> {
        let entry = self.entries.remove(self.entries.iter().position(|(known, _)| known == key)?);
        Some(self.entries.push_mut(entry).1.clone())
    }

    pub fn put(&mut self, key: PictureKey, rows: &Lease) {
        /// Keeps the search short, and the buffers few, where pictures are small.
        const MOST_ENTRIES: usize = 64;
        if rows.bytes <= self.limit {
            self.entries.push((key, rows.clone()));
        }
        while self.entries.len() > MOST_ENTRIES
            || self.entries.iter().map(|(_, rows)| rows.bytes).sum::<u64>() > self.limit
        {
            self.entries.remove(0);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
