//! Writing a model in its quantized form, for any static host.

use std::cell::Cell;
use std::collections::BTreeMap;

use ocellus_formats::Dtype;
use serde_json::json;

use crate::checkpoint::{Checkpoint, Chunk, Origin, Rows};
use crate::load::{Arrival, Blueprint, fetch, open_checkpoint};
use crate::prompt::TextFiles;
use crate::storage::manifest::{LARGEST_PART, MANIFEST, MARK, Manifest, PackedTensor, Part, VERSION, WEIGHTS};
use crate::storage::{Files, mismatch, sha256, with_source};
use crate::{ErrorCode, Event, LoadOptions, Platform, Result};

/// Writes a file in parts.
struct Cutter<'a> {
    write: &'a mut dyn FnMut(&str, &[u8]) -> Result<()>,
    files: BTreeMap<String, Vec<Part>>,
}

impl Cutter<'_> {
    /// A part's name has its hash, so a host may let it be cached for ever.
    fn part(&mut self, of: &str, bytes: &[u8], is_whole: bool) -> Result<()> {
        let (parts, sha256) = (self.files.entry(of.to_owned()).or_default(), sha256(bytes));
        let file = if is_whole {
            of.to_owned()
        } else {
            format!("{}-{:04}-{}.bin", of.replace('/', "-"), parts.len(), &sha256[..12])
        };
        (self.write)(&file, bytes)?;
        parts.push(Part { file, size: bytes.len() as u64, sha256 });
        Ok(())
    }

    fn file(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        // A pack has no folders.
        if bytes.len() as u64 <= LARGEST_PART && !name.contains('/') {
            return self.part(name, bytes, true);
        }
        bytes.chunks(LARGEST_PART as usize).try_for_each(|part| self.part(name, part, false))
    }
}

/// The tensors that the model uses, in the order of its files, each with the type to store it as. That is the type of
/// its matrices if they take its rows as they are. Any other tensor stays as it is, and a load treats it as it always does.
fn choose_types<'a>(checkpoint: &'a Checkpoint, chunks: &[Chunk]) -> Result<Vec<(&'a str, &'a Rows, Dtype)>> {
    let place = |rows: &Rows| (rows.place(0).shard, rows.place(0).offset);
    let usable =
        checkpoint.tensors.iter().filter_map(|(name, stored)| Some((name.as_str(), stored.rows.as_ref().ok()?, None)));
    let mut tensors: Vec<(&str, &Rows, Option<Dtype>)> = usable.collect();
    tensors.sort_by_key(|(_, rows, _)| place(rows));
    if tensors.windows(2).any(|pair| place(pair[0].1) == place(pair[1].1)) {
        let fault = "an adapter that changes a tied embedding or head cannot be packed; merge it with PEFT first";
        return Err(ErrorCode::UnsupportedModel.with(fault));
    }
    for chunk in chunks {
        for row in chunk.places() {
            let index = tensors.partition_point(|(_, rows, _)| place(rows) <= (row.shard, row.offset)) - 1;
            let (_, rows, chosen) = &mut tensors[index];
            let exact = rows.exact_type(rows.dtype);
            let wanted = chunk.stores_rows_of(rows.width).filter(|dtype| !dtype.is_float()).unwrap_or(exact);
            *chosen = Some(if chosen.is_none_or(|chosen| chosen == wanted) { wanted } else { exact });
        }
    }
    Ok(tensors.into_iter().filter_map(|(name, rows, chosen)| Some((name, rows, chosen?))).collect())
}

/// Quantizes a safetensors checkpoint as a load with these options would. Hands each file to `write`, the manifest last.
pub async fn pack(
    platform: &Platform,
    options: &LoadOptions,
    write: &mut dyn FnMut(&str, &[u8]) -> Result<()>,
    notify: &dyn Fn(Event),
) -> Result<()> {
    let write = Cell::new(Some(write));
    let work = async |files: &Files<'_>| {
        let checkpoint = open_checkpoint(files).await?;
        // Once files have been written, another copy of the model cannot take over.
        let write = write.take().ok_or_else(|| ErrorCode::DownloadFailed.with("the pack was cut short"))?;
        write_pack(files, platform, &checkpoint, options, write).await
    };
    options.cancel.guard(with_source(platform, options, notify, work)).await
}

async fn write_pack(
    files: &Files<'_>,
    platform: &Platform,
    checkpoint: &Checkpoint,
    options: &LoadOptions,
    write: &mut dyn FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    if !matches!(checkpoint.origin, Origin::Safetensors) {
        return Err(ErrorCode::UnsupportedModel
            .with("only safetensors can be packed; GGUF and packed models can be hosted as they are"));
    }
    let blueprint = Blueprint::for_any_device(checkpoint, options, &*platform.driver)?;
    blueprint.warnings.iter().for_each(|text| (files.notify)(Event::Warning(text.clone())));
    let types = choose_types(checkpoint, &blueprint.chunks)?;
    let style = blueprint.work.chat().ok().map(|chat| &chat.model.style);
    let picture_token = style.map_or("", |style| style.picture_token);
    let text = TextFiles::open(files, checkpoint, picture_token, &platform.modules).await?;
    style.map(|style| text.template(style)).transpose()?;

    let (mut cutter, mut config) = (Cutter { write, files: BTreeMap::new() }, checkpoint.config.clone());
    config[MARK] = json!(VERSION);
    cutter.file("config.json", format!("{config:#}\n").as_bytes())?;
    for name in files.names_seen().into_iter().filter(|name| {
        !["config.json", "adapter_config.json"].contains(&name.as_str())
            && !name.contains(".safetensors")
            && !checkpoint.shards.iter().any(|shard| shard.file == *name)
    }) {
        cutter.file(&name, &files.read(&name).await?.unwrap_or_default())?;
    }

    let (mut tensors, mut chunks, mut offset) = (BTreeMap::new(), Vec::new(), 0);
    for (name, rows, dtype) in types {
        tensors.insert(
            name.to_owned(),
            PackedTensor { r#type: dtype, shape: checkpoint.tensors[name].shape.clone(), offset },
        );
        offset += u64::from(rows.count) * dtype.bytes(rows.width.into());
        chunks.extend(Chunk::for_file(rows, dtype));
    }
    // Several parts are then in flight, and a cut loses little.
    let (part_bytes, mut pending) = ((offset / 64).clamp(1 << 18, 16 << 20) as usize, Vec::new());
    let take = async |Arrival { packed, repairs, .. }: Arrival<'_>| {
        // The damaged rows have been written already.
        if let Some(file) = repairs {
            return Err(mismatch(file));
        }
        pending.extend(packed);
        while pending.len() >= part_bytes {
            cutter.part(WEIGHTS, pending.drain(..part_bytes).as_slice(), false)?;
        }
        Ok(())
    };
    fetch(files, &checkpoint.shards, &chunks, take).await?;
    if !pending.is_empty() {
        cutter.part(WEIGHTS, &pending, false)?;
    }
    let manifest = Manifest { version: VERSION, quant: blueprint.quant, files: cutter.files, tensors };
    write(MANIFEST, format!("{}\n", json!(manifest)).as_bytes())
}
