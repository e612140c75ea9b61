//! Holds each family's chunks to those of cache version 1. A chunk that moves would make its users download again.

use ocellus_gpu::{GpuTarget, Tuning};

use super::{Blueprint, open_checkpoint};
use crate::fixtures::{FIXTURES, platform};
use crate::storage::{Files, Stamp, with_files};
use crate::{LoadOptions, Quant};

/// The number of a model's chunks, and a hash of the name, the stamp and the source ranges of each.
fn summary(model: &str, quant: Quant) -> String {
    let options = LoadOptions { quant, ..LoadOptions::default() };
    let open = async |files: &Files<'_>| open_checkpoint(files).await;
    let checkpoint = pollster::block_on(with_files(&platform(model), &options, &|_| {}, open)).unwrap();
    let chunks = Blueprint::new(&checkpoint, &options, &GpuTarget::new(Tuning::HARDWARE, 128 << 20)).unwrap().chunks;

    let mut hashes = Vec::new();
    for chunk in &chunks {
        let (name, stamp) = chunk.entry(&checkpoint.shards);
        let ranges = chunk.extents.iter().flat_map(|(shard, range)| [*shard as u64, range.start, range.end]);
        hashes.push(stamp.with(name.as_bytes()).with_numbers(ranges).value());
    }
    // The order of the chunks is no part of the format.
    hashes.sort_unstable();
    format!("{} {:016x}", chunks.len(), Stamp::default().with_numbers(hashes).value())
}

#[test]
fn every_family_has_the_chunks_of_cache_version_1() {
    let recorded = std::fs::read_to_string(format!("{FIXTURES}/stored/chunks-v1.txt")).unwrap();
    let changed = recorded.lines().filter_map(|line| {
        let [model, quant, expected] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let actual = summary(model, quant.parse().unwrap());
        (actual != expected).then(|| format!("{model} {quant} {actual}\n"))
    });
    let changed: String = changed.collect();
    assert!(changed.is_empty(), "these lines differ from the recorded ones:\n{changed}");
    assert!(recorded.lines().count() >= 64);
}
