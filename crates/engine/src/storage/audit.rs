//! Checks a file against its published SHA-256, although it is never whole in one place.
//!
//! The file is cut into pieces, which are hashed in order as they arrive. The hash's state is kept in the
//! cache, so a load that was cut goes on from there. So is a short print of each hashed piece. Once the hash
//! is right, the prints vouch for whatever was made from the pieces, whichever load fetched them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest, Sha256};

use super::{Files, Stamp};
use crate::{Error, ErrorCode, FileInfo, Result};

const LONGEST_PIECE: usize = 8 << 20;

/// Where a file is cut: at its ends, and at those of every range that is read from it.
pub(crate) struct Cuts(Vec<u64>);

impl Cuts {
    pub fn new(size: u64, ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let ends: BTreeSet<u64> = ranges.flat_map(|range| [range.start, range.end]).chain([0, size]).collect();
        let pieces =
            ends.iter().zip(ends.iter().skip(1)).flat_map(|(&start, &end)| (start..end).step_by(LONGEST_PIECE));
        Self(pieces.chain([size]).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len() - 1
    }

    pub fn piece(&self, index: usize) -> Range<u64> {
        self.0[index]..self.0[index + 1]
    }

    /// The pieces that make up one of the ranges.
    pub fn within(&self, range: &Range<u64>) -> Range<usize> {
        self.0.partition_point(|&cut| cut < range.start)..self.0.partition_point(|&cut| cut < range.end)
    }
}

pub(crate) fn print(bytes: &[u8]) -> u64 {
    Stamp::default().with(bytes).value()
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub(crate) fn mismatch(file: &str) -> Error {
    let copy = if cfg!(target_arch = "wasm32") { "" } else { ", in the Hugging Face cache too" };
    let message = format!(
        "{file} arrived damaged: its SHA-256 is not the published one. Load the model again, or replace the damaged copy{copy}"
    );
    ErrorCode::DownloadFailed.with(message)
}

/// Checks a file that is whole in memory. It may be longer than its size, if that was of its compressed form.
pub(crate) fn check_whole(file: &str, bytes: &[u8], info: &FileInfo) -> Result<()> {
    // Compressing makes a very short file longer.
    if info.size.is_some_and(|size| bytes.len() as u64 + 32 < size) {
        return Err(ErrorCode::DownloadFailed.with(format!("{file} arrived cut short; load the model again")));
    }
    match &info.sha256 {
        Some(expected) if sha256(bytes) != *expected => Err(mismatch(file)),
        _ => Ok(()),
    }
}

pub(crate) struct Audit {
    file: String,
    expected: String,
    pieces: usize,
    /// The name and the stamp of its state in the cache.
    entry: (String, Stamp),
    hasher: Sha256,
    prints: Vec<u64>,
    /// Pieces that came before their turn.
    early: BTreeMap<usize, Vec<u8>>,
}

impl Audit {
    /// Starts, or takes up where the cache says that an earlier load stopped.
    pub async fn open(files: &Files<'_>, file: &str, expected: &str, cuts: &Cuts) -> Self {
        let name = format!("sha256 {:016x} {file}", Stamp::default().with_numbers(cuts.0.iter().copied()).value());
        let entry = (name, Stamp::default().with(expected));
        let stored = files.recall(&entry.0, entry.1).await.and_then(|stored| {
            let (state, prints) = stored.split_at_checked(Sha256::new().serialize().len())?;
            let prints = prints.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            Some((Sha256::deserialize(state.try_into().ok()?).ok()?, prints))
        });
        let (hasher, prints) = stored.unwrap_or_default();
        let (file, expected) = (file.to_owned(), expected.to_owned());
        Self { file, expected, pieces: cuts.count(), entry, hasher, prints, early: BTreeMap::new() }
    }

    /// The print of each piece that has been hashed.
    pub fn prints(&self) -> &[u64] {
        &self.prints
    }

    pub fn add(&mut self, piece: usize, bytes: Vec<u8>) {
        self.early.insert(piece, bytes);
    }

    /// Hashes the pieces whose turn has come, and checks the hash after the last.
    pub async fn advance(&mut self, files: &Files<'_>) -> Result<()> {
        let before = self.prints.len();
        while let Some(bytes) = self.early.remove(&self.prints.len()) {
            self.hasher.update(&bytes);
            self.prints.push(print(&bytes));
        }
        if self.prints.len() == before {
            return Ok(());
        }
        if self.prints.len() == self.pieces && hex(&self.hasher.clone().finalize()) != self.expected {
            files.keep(&self.entry.0, self.entry.1, &[]).await;
            return Err(mismatch(&self.file));
        }
        let prints: Vec<u8> = self.prints.iter().flat_map(|print| print.to_le_bytes()).collect();
        files.keep(&self.entry.0, self.entry.1, &[&self.hasher.serialize(), &prints]).await;
        Ok(())
    }
}
