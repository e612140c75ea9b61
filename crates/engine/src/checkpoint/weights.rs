//! Finding the files that hold a checkpoint's weights, and reading their headers.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ocellus_formats::safetensors::Tensor;
use serde_json::Value;

use super::shard::Shard;
use super::tensors::{Stored, Tensors};
use crate::storage::manifest::{MANIFEST, Manifest, PackedTensor, WEIGHTS};
use crate::storage::{Files, is_plain_name};
use crate::{Error, ErrorCode, Result};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PICKLES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];

pub(crate) struct Weights {
    pub shards: Vec<Shard>,
    pub tensors: Tensors,
}

pub(crate) async fn has_safetensors(files: &Files<'_>) -> Result<bool> {
    Ok(files.info(SINGLE_FILE).await?.is_some() || files.info(INDEX).await?.is_some())
}

/// Whether any file but a GGUF one holds or lists weights, in a form that is supported or not.
pub(crate) async fn has_any(files: &Files<'_>) -> Result<bool> {
    for file in [SINGLE_FILE, INDEX, MANIFEST, "adapter_config.json"].into_iter().chain(PICKLES) {
        if files.info(file).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) async fn of_pack(files: &Files<'_>, manifest: &Manifest) -> Result<Weights> {
    let info = files.info(WEIGHTS).await?.ok_or_else(|| Error::in_file(MANIFEST, "lists no weights"))?;
    let tensors = manifest.tensors.iter().map(|(name, PackedTensor { r#type, shape, offset })| {
        let end =
            r#type.tensor_bytes(shape).and_then(|size| offset.checked_add(size)).filter(|&end| Some(end) <= info.size);
        let end = end.ok_or_else(|| Error::in_file(MANIFEST, format!("puts the tensor {name} outside the weights")))?;
        Ok((
            name.clone(),
            Stored::new(name, 0, &Tensor { dtype: Ok(*r#type), shape: shape.clone(), bytes: *offset..end }),
        ))
    });
    let tensors = tensors.collect::<Result<_>>()?;
    Ok(Weights { shards: vec![Shard::hashed(WEIGHTS, info)], tensors })
}

/// `None` if the model has no safetensors.
pub(crate) async fn of_safetensors(files: &Files<'_>) -> Result<Option<Weights>> {
    let Some(opened) = shards(files).await? else { return Ok(None) };
    let named = opened.iter().enumerate().flat_map(|(index, (_, tensors))| {
        tensors.iter().map(move |(name, tensor)| (name.clone(), Stored::new(name, index, tensor)))
    });
    let tensors = named.collect();
    Ok(Some(Weights { shards: opened.into_iter().map(|(shard, _)| shard).collect(), tensors }))
}

type Opened = (Shard, BTreeMap<String, Tensor>);

async fn shards(files: &Files<'_>) -> Result<Option<Vec<Opened>>> {
    if let Some(info) = files.info(SINGLE_FILE).await? {
        return Ok(Some(vec![Shard::of_safetensors(files, SINGLE_FILE, info).await?]));
    }
    let index = files.json(INDEX).await?;
    if index.is_null() {
        return Ok(None);
    }
    let map = index["weight_map"].as_object().ok_or_else(|| Error::in_file(INDEX, "has no weight_map"))?;
    let mut names: Vec<&str> = map.values().filter_map(Value::as_str).collect();
    names.sort_unstable();
    names.dedup();
    let mut shards = Vec::new();
    for batch in names.chunks(8) {
        let opened = batch.iter().map(async |&file| {
            if !is_plain_name(file) {
                return Err(Error::in_file(INDEX, format!("names the shard {file:?}, which is not a plain file name")));
            }
            let missing = || Error::in_file(file, format!("is listed in {INDEX} but missing; download it"));
            Shard::of_safetensors(files, file, files.info(file).await?.ok_or_else(missing)?).await
        });
        shards.extend(try_join_all(opened).await?);
    }
    Ok(Some(shards))
}

/// Why a model that has a config has no weights to load.
pub(crate) async fn missing(files: &Files<'_>) -> Error {
    for pickle in PICKLES {
        if let Ok(Some(_)) = files.info(pickle).await {
            let remedy = "load it with transformers and call save_pretrained, which writes safetensors";
            return ErrorCode::UnsupportedModel.with(format!("this checkpoint has only {pickle}; {remedy}"));
        }
    }
    Error::in_file(files.model(), format!("has neither {SINGLE_FILE} nor {INDEX}"))
}
