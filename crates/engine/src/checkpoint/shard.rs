//! A file of weights, and what tells its versions apart.

use std::collections::BTreeMap;
use std::ops::Range;

use ocellus_formats::safetensors::{self, Tensor};

use crate::storage::{Files, Stamp};
use crate::{Error, FileInfo, Result};

const SAMPLE_BYTES: u64 = 512;
/// Of a file on a host, so many tensors are sampled at most. Of a local one, all are.
const MOST_REMOTE_TENSORS: usize = 64;
/// Samples at even steps through the file, which find changes within large tensors.
const EVEN_SAMPLES: u64 = 16;

#[derive(Clone, Default)]
pub(crate) struct Shard {
    pub file: String,
    pub info: FileInfo,
    /// Changes when the file's size, version or header does.
    pub stamp: Stamp,
    /// The parts to look at, if those three may stay the same when the weights change.
    samples: Vec<Range<u64>>,
}

impl Shard {
    /// A file with these `tensors`. `stamp` covers its header.
    pub fn new(
        files: &Files<'_>,
        file: &str,
        info: FileInfo,
        stamp: Stamp,
        tensors: &BTreeMap<String, Tensor>,
    ) -> Self {
        // Copying, unpacking and building can all give different files one date.
        let is_local = files.is_local() || info.touched.is_some();
        let samples = if is_local || info.version.is_none() { samples(tensors, is_local) } else { Vec::new() };
        Self { file: file.to_owned(), info, stamp, samples }
    }

    /// A file whose version is a hash of its contents.
    pub fn hashed(file: &str, info: FileInfo) -> Self {
        Self { file: file.to_owned(), stamp: info.stamp(), info, samples: Vec::new() }
    }

    pub async fn of_safetensors(
        files: &Files<'_>,
        file: &str,
        info: FileInfo,
    ) -> Result<(Self, BTreeMap<String, Tensor>)> {
        let parse = |header: &[u8]| {
            let tensors = safetensors::parse_header(header, info.size).map_err(|fault| Error::in_file(file, fault))?;
            Ok((info.stamp().with(header), tensors))
        };
        let (stamp, tensors) = files.header(file, &info, (64, safetensors::header_end), parse).await?;
        Ok((Self::new(files, file, info, stamp, &tensors), tensors))
    }

    /// The same shard, with a stamp that changes with its samples too.
    pub async fn sampled(&self, files: &Files<'_>) -> Result<Self> {
        let mut shard = self.clone();
        if !self.samples.is_empty() {
            shard.stamp = files.content_stamp(&self.file, &self.info, self.stamp, &self.samples).await?;
        }
        Ok(shard)
    }
}

/// Training changes all tensors of a kind, such as each layer's `q_proj`, or those of the first or the last layers.
/// So where not all can be sampled, the first and the last of each kind are.
fn samples(tensors: &BTreeMap<String, Tensor>, is_local: bool) -> Vec<Range<u64>> {
    let mut chosen: Vec<&Tensor> = tensors.values().collect();
    if !is_local && chosen.len() > MOST_REMOTE_TENSORS {
        let mut kinds = BTreeMap::<String, Vec<(u64, &Tensor)>>::new();
        for (name, tensor) in tensors {
            let layer = name.split('.').find_map(|word| word.parse().ok()).unwrap_or(0);
            let kind = name.split('.').filter(|word| word.parse::<u64>().is_err()).collect();
            kinds.entry(kind).or_default().push((layer, tensor));
        }
        let firsts = kinds.values().filter_map(|kind| kind.iter().min_by_key(|(layer, _)| *layer));
        let lasts = kinds.values().filter_map(|kind| kind.iter().max_by_key(|(layer, _)| *layer));
        chosen = lasts.chain(firsts).map(|(_, tensor)| *tensor).take(MOST_REMOTE_TENSORS).collect();
    }
    let end = tensors.values().map(|tensor| tensor.bytes.end).max().unwrap_or(0);
    let middles = chosen.iter().map(|tensor| tensor.bytes.start.midpoint(tensor.bytes.end));
    let mut starts: Vec<u64> = middles.chain((0..EVEN_SAMPLES).map(|step| end / EVEN_SAMPLES * step)).collect();
    starts.sort_unstable();
    starts.dedup();
    starts
        .into_iter()
        .filter(|&start| start < end)
        .map(|start| start..end.min(start.saturating_add(SAMPLE_BYTES)))
        .collect()
}
