//! The texts of recent answers, in memory only.
//!
//! No conversation is kept. But unless it is told `store: false`, the AI SDK sends an earlier answer back as its id alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

const MOST_TEXTS: usize = 1024;
const MOST_BYTES: usize = 8 << 20;

/// Ids and texts, the one that was used last first.
#[derive(Clone, Default)]
pub(super) struct Recent(Arc<Mutex<VecDeque<(String, String)>>>);

impl Recent {
    pub fn keep(&self, id: &str, text: &str) {
        let mut texts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        texts.push_front((id.to_owned(), text.to_owned()));
        let mut bytes = 0;
        let fits = |(_, text): &&(String, String)| {
            bytes += text.len();
            bytes <= MOST_BYTES
        };
        let count = texts.iter().take(MOST_TEXTS).take_while(fits).count();
        texts.truncate(count);
    }

    pub fn find(&self, id: &str) -> Option<String> {
        let mut texts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = texts.iter().position(|(known, _)| known == id)?;
        let entry = texts.remove(index)?;
        Some(texts.push_front_mut(entry).1.clone())
    }
}
