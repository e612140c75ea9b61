//! A checkpoint's configs, and where each of its tensors lies.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{try_join_all, try_join4};
use ocellus_formats::safetensors::{self, Tensor};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::families::{self, Family};
use crate::storage::{Files, Stamp, is_plain_name};
use crate::{Error, ErrorCode, FileInfo, Result};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub(crate) struct Checkpoint {
    pub family: &'static Family,
    pub config: Value,
    /// These two are null where the checkpoint lacks the file.
    pub generation: Value,
    pub preprocessor: Value,
    pub shards: Vec<Shard>,
    /// Each tensor with the index of its shard.
    pub tensors: BTreeMap<String, (usize, Tensor)>,
    /// It has only a config, and pretends to have each tensor that a family requires.
    pub synthetic: bool,
}

#[cfg_attr(test, derive(Default))]
pub(crate) struct Shard {
    pub file: String,
    pub info: FileInfo,
    /// Changes when the file does.
    pub stamp: Stamp,
    pub tensors: BTreeMap<String, Tensor>,
}

/// Reads a part of a config into a struct. `file` is where errors say that it came from.
pub(crate) fn read_config<T: DeserializeOwned>(file: &str, config: &Value) -> Result<T> {
    let empty = Value::Object(Default::default());
    serde_path_to_error::deserialize(if config.is_null() { &empty } else { config })
        .map_err(|error| Error::in_file(file, format!("cannot be used: {error}")))
}

/// `defaults` with the keys of each of `layers` on top.
pub(crate) fn overlay<'a>(mut defaults: Value, layers: impl IntoIterator<Item = &'a Map<String, Value>>) -> Value {
    for (key, value) in layers.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        defaults[key] = value.clone();
    }
    defaults
}

impl Checkpoint {
    pub fn synthetic(config: Value) -> Result<Self> {
        let (family, shards, tensors) = (families::find(&config)?, Vec::new(), BTreeMap::new());
        Ok(Self {
            family,
            config,
            generation: Value::Null,
            preprocessor: Value::Null,
            shards,
            tensors,
            synthetic: true,
        })
    }

    /// Reads `config.json` alone.
    pub async fn config(files: &Files<'_>) -> Result<Value> {
        match files.json("config.json").await? {
            Value::Null => {
                let message = format!("{} has no config.json; check its name, revision or address", files.model());
                Err(ErrorCode::NotFound.with(message))
            }
            config => Ok(config),
        }
    }

    /// Reads configs and headers. An unknown architecture is refused before any other file is asked for.
    pub async fn open(files: &Files<'_>) -> Result<Self> {
        let config = Self::config(files).await?;
        let family = families::find(&config)?;
        if let Some(method) = config["quantization_config"]["quant_method"].as_str() {
            let message =
                format!("this checkpoint is quantized with {method}; load the unquantized one, with quant set to q4");
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let vision_file = async |file| if family.sees { files.json(file).await } else { Ok(Value::Null) };
        let (generation, preprocessor, processor, mut shards) = try_join4(
            files.json("generation_config.json"),
            vision_file("preprocessor_config.json"),
            vision_file("processor_config.json"),
            shards(files),
        )
        .await?;
        // Current versions of transformers save the picture settings inside processor_config.json.
        let preprocessor = if preprocessor.is_null() { processor["image_processor"].clone() } else { preprocessor };

        let mut tensors = BTreeMap::new();
        for (index, shard) in shards.iter_mut().enumerate() {
            tensors
                .extend(std::mem::take(&mut shard.tensors).into_iter().map(|(name, tensor)| (name, (index, tensor))));
        }
        Ok(Self { family, config, generation, preprocessor, shards, tensors, synthetic: false })
    }

    /// How many values its tensors hold.
    pub fn parameters(&self) -> u64 {
        let counts = self
            .tensors
            .values()
            .map(|(_, tensor)| tensor.shape.iter().fold(1, |count: u64, &side| count.saturating_mul(side)));
        counts.fold(0, u64::saturating_add)
    }
}

async fn shards(files: &Files<'_>) -> Result<Vec<Shard>> {
    if let Some(info) = files.info(SINGLE_FILE).await? {
        return Ok(vec![shard(files, SINGLE_FILE, info).await?]);
    }
    let index = files.json(INDEX).await?;
    if index.is_null() {
        return Err(no_safetensors(files).await);
    }
    let map = index["weight_map"].as_object().ok_or_else(|| Error::in_file(INDEX, "has no weight_map"))?;
    let names: BTreeSet<&str> = map.values().filter_map(Value::as_str).collect();
    let names: Vec<&str> = names.into_iter().collect();
    let mut shards = Vec::new();
    for batch in names.chunks(8) {
        let opened = batch.iter().map(async |&file| {
            if !is_plain_name(file) {
                return Err(Error::in_file(INDEX, format!("names the shard {file:?}, which is not a plain file name")));
            }
            let missing = || Error::in_file(file, format!("is listed in {INDEX} but missing; download it"));
            shard(files, file, files.info(file).await?.ok_or_else(missing)?).await
        });
        shards.extend(try_join_all(opened).await?);
    }
    Ok(shards)
}

async fn shard(files: &Files<'_>, file: &str, info: FileInfo) -> Result<Shard> {
    let parse = |header: &[u8]| {
        let tensors = safetensors::parse_header(header, info.size).map_err(|fault| Error::in_file(file, fault))?;
        Ok((info.stamp().with(header), tensors))
    };
    let (stamp, tensors) = files.header(file, &info, parse).await?;
    Ok(Shard { file: file.to_owned(), info, stamp, tensors })
}

async fn no_safetensors(files: &Files<'_>) -> Error {
    for pickle in ["pytorch_model.bin", "pytorch_model.bin.index.json"] {
        if let Ok(Some(_)) = files.info(pickle).await {
            let remedy = "load it with transformers and call save_pretrained, which writes safetensors";
            return ErrorCode::UnsupportedModel.with(format!("this checkpoint has only {pickle}; {remedy}"));
        }
    }
    Error::in_file(files.model(), format!("has neither {SINGLE_FILE} nor {INDEX}"))
}
