//! Checks a file against its published SHA-256, although it is never whole in one place.
//!
//! The file is cut into pieces, which are hashed in order as they arrive. The hash's state is kept in the
//! cache, so a load that was cut goes on from there. So is a short print of each hashed piece. Once the hash
//! is right, the prints vouch for whatever was made from the pieces, whichever load fetched them.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest, Sha256};

use super::hashes::mismatch;
use super::{Files, Stamp};
use crate::Result;

const LONGEST_PIECE: usize = 8 << 20;

/// Where a file is cut: at its ends, and at those of every range that is read from it.
pub(crate) struct Cuts(Vec<u64>);

impl Cuts {
    pub fn new(size: u64, ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let mut ends: Vec<u64> = ranges.flat_map(|range| [range.start, range.end]).chain([0, size]).collect();
        ends.sort_unstable();
        ends.dedup();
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

    /// The pieces that have any part of a range.
    fn touching(&self, range: &Range<u64>) -> Range<usize> {
        self.0.partition_point(|&cut| cut <= range.start) - 1
            ..self.0.partition_point(|&cut| cut < range.end).min(self.count())
    }

    /// The pieces that make up one of the ranges.
    pub fn within(&self, range: &Range<u64>) -> Range<usize> {
        self.0.partition_point(|&cut| cut < range.start)..self.0.partition_point(|&cut| cut < range.end)
    }
}

pub(crate) fn print(bytes: &[u8]) -> u64 {
    Stamp::default().with(bytes).value()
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
    early: BTreeMap<usize, Bytes>,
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

    pub fn add(&mut self, piece: usize, bytes: Bytes) {
        self.early.insert(piece, bytes);
    }

    /// Once the hash is right, holds what was read before the weights, such as the header, to the hashed pieces.
    pub async fn check_early_reads(&self, files: &Files<'_>, cuts: &Cuts) -> Result<()> {
        for (start, early) in files.early_reads(&self.file) {
            let read = start..start + early.len() as u64;
            for index in cuts.touching(&read) {
                let piece = cuts.piece(index);
                let shared = piece.start.max(read.start)..piece.end.min(read.end);
                let within = |first: u64| (shared.start - first) as usize..(shared.end - first) as usize;
                let mut bytes = files.range(&self.file, piece.start..shared.start).await?;
                bytes.extend_from_slice(&early[within(read.start)]);
                bytes.extend(files.range(&self.file, shared.end..piece.end).await?);
                if print(&bytes) != self.prints[index] {
                    return Err(mismatch(&self.file));
                }
            }
        }
        Ok(())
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
        if self.prints.len() == self.pieces && hex::encode(self.hasher.clone().finalize()) != self.expected {
            files.keep(&self.entry.0, self.entry.1, &[]).await;
            return Err(mismatch(&self.file));
        }
        let prints: Vec<u8> = self.prints.iter().flat_map(|print| print.to_le_bytes()).collect();
        files.keep(&self.entry.0, self.entry.1, &[&self.hasher.serialize(), &prints]).await;
        Ok(())
    }
}
