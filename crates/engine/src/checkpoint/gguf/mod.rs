//! GGUF files as the checkpoint that they were converted from: its configs, and its tensors under their names.
//! The families then treat both alike.

mod decoder;
mod names;
mod projector;

use futures_util::future::try_join_all;
use ocellus_formats::gguf;
use serde_json::{Map, Value};

use super::rows::Rows;
use super::shard::Shard;
use super::tensors::{Stored, Tensors};
use super::{Checkpoint, Origin};
use crate::storage::{Files, Stamp};
use crate::{Error, ErrorCode, Result};
pub(crate) use decoder::DecoderForm;
pub(crate) use names::choose;
pub(crate) use projector::{CLIP_PARTS, Projector, ProjectorForm, stacked_parts};

/// What the families say about their GGUF files.
pub(crate) struct Forms {
    pub decoders: Vec<&'static DecoderForm>,
    pub projectors: Vec<&'static ProjectorForm>,
}

/// A model or its projector, from all of its files.
pub(crate) struct Gguf {
    pub file: String,
    pub metadata: Value,
    /// Those that have not been given their names in the checkpoint yet.
    pub tensors: Tensors,
}

async fn shard(files: &Files<'_>, file: &str) -> Result<(Shard, gguf::Header)> {
    let missing =
        || ErrorCode::NotFound.with(format!("{} has no file {file}; check its name or address", files.model()));
    let info = files.info(file).await?.ok_or_else(missing)?;
    let parse = |start: &[u8]| {
        let header = gguf::parse_header(start, info.size).map_err(|fault| Error::in_file(file, fault))?;
        Ok((info.stamp().with(start), header))
    };
    let (stamp, header): (Stamp, _) = files.header(file, &info, (1 << 18, gguf::header_end), parse).await?;
    Ok((Shard::new(files, file, info, stamp, &header.tensors), header))
}

impl Gguf {
    /// Reads `file`, with the other parts if it is split, and adds them to `shards`.
    async fn open(files: &Files<'_>, file: &str, shards: &mut Vec<Shard>) -> Result<Self> {
        let (mut metadata, mut tensors) = (Map::new(), Tensors::new());
        for batch in names::parts(file).chunks(8) {
            for (shard, header) in try_join_all(batch.iter().map(|part| shard(files, part))).await? {
                let stored =
                    header.tensors.iter().map(|(name, tensor)| (name.clone(), Stored::new(name, shards.len(), tensor)));
                tensors.extend(stored);
                shards.push(shard);
                header.metadata.into_iter().for_each(|(key, value)| _ = metadata.entry(key).or_insert(value));
            }
        }
        if metadata.get("split.tensors.count").is_some_and(|count| count != tensors.len()) {
            return Err(Error::in_file(
                file,
                "is one part of a split file; keep the parts together, under their own names",
            ));
        }
        Ok(Self { file: file.to_owned(), metadata: metadata.into(), tensors })
    }

    /// A config from pairs of its key and that of the metadata after `prefix`. Absent ones are left out.
    fn config(&self, prefix: &str, keys: &[(&str, &str)]) -> Value {
        let pairs = keys.iter().map(|(key, name)| (*key, &self.metadata[format!("{prefix}{name}")]));
        pairs.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, value.clone())).collect()
    }

    /// The value of a key of the file's architecture, or null.
    pub fn setting(&self, key: &str) -> Value {
        let architecture = self.metadata["general.architecture"].as_str().unwrap_or_default();
        self.metadata[format!("{architecture}.{key}")].clone()
    }

    pub fn take(&mut self, name: &str) -> Result<Rows> {
        let stored =
            self.tensors.remove(name).ok_or_else(|| Error::in_file(&self.file, format!("lacks the tensor {name}")))?;
        stored.rows
    }

    /// Makes two tensors of `whole`, if that is there. The second gets its last `count` rows.
    pub fn part(&mut self, whole: &str, [first, second]: [String; 2], count: u64) {
        let Some(Ok(rows)) = self.tensors.get(whole).map(|stored| stored.rows.clone()) else { return };
        if let Ok(count) = u32::try_from(count)
            && count < rows.count
        {
            let start = rows.count - count;
            self.tensors.remove(whole);
            self.tensors.insert(first, Stored::of(rows.clone().slice(0, start)));
            self.tensors.insert(second, Stored::of(rows.slice(start, count)));
        }
    }

    /// Moves the tensors whose names start with one of `starts` to `to`. Both that and `parts` are pairs of
    /// GGUF's spelling and the checkpoint's.
    fn rename(&mut self, starts: &[(&str, &str)], parts: &[(&str, &str)], to: &mut Tensors) {
        for (name, stored) in std::mem::take(&mut self.tensors) {
            let Some((start, rest)) = starts.iter().find_map(|(old, new)| Some((new, name.strip_prefix(old)?))) else {
                self.tensors.insert(name, stored);
                continue;
            };
            let words =
                rest.split('.').map(|word| parts.iter().find(|(old, _)| *old == word).map_or(word, |(_, new)| new));
            to.insert(format!("{start}{}", words.collect::<Vec<_>>().join(".")), stored);
        }
    }
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    ErrorCode::UnsupportedModel.with(format!("this GGUF file has {what}, which is not supported"))
}

/// Reads the headers of a model and of its projector.
pub(crate) async fn open(files: &Files<'_>, model: &str, projector: Option<&str>, forms: &Forms) -> Result<Checkpoint> {
    let mut shards = Vec::new();
    let mut tensors = Tensors::new();
    let mut text = Gguf::open(files, model, &mut shards).await?;
    let mut config = decoder::adopt(&mut text, &mut tensors, &forms.decoders)?;
    // RoPE that is scaled differently for each frequency is kept as a tensor of factors.
    if let Ok(rows) = text.take("rope_freqs.weight") {
        let place = rows.place(0);
        let range = place.offset..place.offset + place.dtype.bytes(rows.count.min(1024).into());
        let Shard { file, info, .. } = &shards[place.shard];
        let mut factors = Vec::new();
        place.dtype.decode(&files.excerpt(file, info, range).await?, &mut factors);
        config["rope_scaling"] = serde_json::json!({"rope_type": "factors", "factors": factors});
    }
    let mut preprocessor = Value::Null;
    if let Some(file) = projector {
        let file = Gguf::open(files, file, &mut shards).await?;
        let mut projector = Projector::new(file, config, &mut text.metadata, &mut tensors)?;
        config = projector.adopt(&forms.projectors)?;
        preprocessor = projector.preprocessor;
    }
    // A tensor that is left over belongs to some variant, which would answer wrongly without it.
    if let Some(name) = text.tensors.keys().next() {
        return Err(unsupported(format!("the tensor {name}")));
    }
    let generation = decoder::generation(&text);
    Ok(Checkpoint {
        config,
        generation,
        preprocessor,
        video_preprocessor: Value::Null,
        shards,
        tensors,
        origin: Origin::Gguf(text.metadata),
    })
}
