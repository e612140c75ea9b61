//! A packed model: its manifest, and reading its files from their parts. `docs/packing.md` describes the format.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use futures_util::lock::Mutex;
use ocellus_formats::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hashes::check_whole;
use super::is_plain_name;
use crate::base::read_config;
use crate::{Error, ErrorCode, FileInfo, Quant, Result, Source};

pub(crate) const MANIFEST: &str = "manifest.json";
/// The key of `config.json` that says that there is a manifest.
pub(crate) const MARK: &str = "ocellus_pack";
/// The file that holds the tensors.
pub(crate) const WEIGHTS: &str = "weights";
pub(crate) const VERSION: u64 = 1;
pub(crate) const LARGEST_PART: u64 = 20_000_000;
/// Parts that are kept in memory. A fused layer reads from three places, each of which may span two parts.
const KEPT_PARTS: usize = 6;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub version: u64,
    pub quant: Quant,
    /// A file is its parts, one after the other.
    pub files: BTreeMap<String, Vec<Part>>,
    pub tensors: BTreeMap<String, PackedTensor>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub file: String,
    pub size: u64,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedTensor {
    pub r#type: Dtype,
    pub shape: Vec<u64>,
    pub offset: u64,
}

type Slot = Rc<Mutex<Option<Rc<Vec<u8>>>>>;

pub(crate) struct Packed {
    pub manifest: Manifest,
    /// The latest parts by their hashes, each behind a lock that is held while it arrives.
    recent: RefCell<VecDeque<(String, Slot)>>,
}

impl Packed {
    pub fn new(manifest: &Value) -> Result<Self> {
        if manifest["version"].as_u64().is_some_and(|version| version > VERSION) {
            let message =
                format!("this model is packed in format {}, which needs a later Ocellus", manifest["version"]);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let manifest: Manifest = read_config(MANIFEST, manifest)?;
        if let Some(part) =
            manifest.files.values().flatten().find(|part| !is_plain_name(&part.file) || part.size > LARGEST_PART)
        {
            return Err(Error::in_file(
                MANIFEST,
                format!("lists the part {:.80?}, which is too large or not a plain name", part.file),
            ));
        }
        Ok(Self { manifest, recent: RefCell::default() })
    }

    pub fn info(&self, file: &str) -> Option<FileInfo> {
        let parts = self.manifest.files.get(file)?;
        let version = parts.iter().fold(super::Stamp::default(), |stamp, part| stamp.with(&part.sha256));
        Some(FileInfo::new(Some(parts.iter().map(|part| part.size).sum()), Some(version.value().to_string())))
    }

    /// A range of a file, or as much of it as there is. Parts are fetched whole, so the host needs no ranges.
    pub async fn read(&self, source: &dyn Source, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (mut bytes, mut start) = (Vec::new(), 0);
        for part in self.manifest.files.get(file).into_iter().flatten() {
            let [first, end] =
                [range.start, range.end].map(|bound| bound.saturating_sub(start).min(part.size) as usize);
            if first < end {
                bytes.extend_from_slice(&self.part(source, part).await?[first..end]);
            }
            start += part.size;
        }
        Ok(bytes)
    }

    async fn part(&self, source: &dyn Source, part: &Part) -> Result<Rc<Vec<u8>>> {
        let slot = {
            let (mut recent, key) = (self.recent.borrow_mut(), format!("{} {}", part.sha256, part.size));
            let known = recent.iter().position(|(other, _)| *other == key).and_then(|index| recent.remove(index));
            recent.truncate(KEPT_PARTS - 1);
            Rc::clone(&recent.push_front_mut(known.unwrap_or((key, Slot::default()))).1)
        };
        let mut slot = slot.lock().await;
        if let Some(bytes) = &*slot {
            return Ok(Rc::clone(bytes));
        }
        let bytes = source.read(&part.file, part.size).await?;
        check_whole(&part.file, &bytes, &FileInfo { sha256: Some(part.sha256.clone()), ..FileInfo::default() })?;
        if bytes.len() as u64 != part.size {
            return Err(Error::in_file(MANIFEST, format!("gives {} a wrong size", part.file)));
        }
        Ok(Rc::clone(slot.insert(Rc::new(bytes))))
    }
}
