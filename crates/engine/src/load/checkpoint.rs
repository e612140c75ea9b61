//! A checkpoint's configs, and where each of its tensors lies.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{try_join_all, try_join4};
use ocellus_formats::safetensors::Tensor;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::adapter::Adapter;
use super::gguf;
use super::shard::Shard;
use super::tensors::{Stored, Tensors};
use crate::families::{self, Family};
use crate::storage::manifest::{MANIFEST, MARK, Manifest, PackedTensor, WEIGHTS};
use crate::storage::{Files, is_plain_name, with_files};
use crate::{Choice, Error, ErrorCode, Event, LoadOptions, Platform, Quant, Result};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PICKLES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];

pub(crate) struct Checkpoint {
    pub family: &'static Family,
    pub config: Value,
    /// These two are null where the checkpoint lacks the file.
    pub generation: Value,
    pub preprocessor: Value,
    pub shards: Vec<Shard>,
    pub tensors: Tensors,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Safetensors,
    /// With its metadata, which has the tokenizer.
    Gguf(Value),
    /// With what it was quantized to.
    Packed(Quant),
    /// It has only a config, and pretends to have each tensor that a family requires.
    Synthetic,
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
        let (generation, preprocessor, shards, tensors) = Default::default();
        Ok(Self {
            family: families::find(&config)?,
            config,
            generation,
            preprocessor,
            shards,
            tensors,
            origin: Origin::Synthetic,
        })
    }

    pub fn is_synthetic(&self) -> bool {
        matches!(self.origin, Origin::Synthetic)
    }

    /// A model's checkpoint, for work that needs no weight. With `synthetic`, only its `config.json` is read.
    pub async fn look_at(
        platform: &Platform,
        options: &LoadOptions,
        synthetic: bool,
        notify: &dyn Fn(Event),
    ) -> Result<Self> {
        let open = async |files: &Files<'_>| match synthetic {
            true => Self::of_config(files).await,
            false => Self::open(files).await,
        };
        with_files(platform, options, notify, open).await
    }

    /// A synthetic checkpoint of the model's `config.json`.
    pub async fn of_config(files: &Files<'_>) -> Result<Self> {
        Self::synthetic(Self::config(files).await?)
    }

    /// Whether the files are on this machine, and have a config but nothing that holds or lists weights.
    pub async fn is_bare_config(files: &Files<'_>) -> Result<bool> {
        if !files.is_local() || files.choice() != Choice::default() {
            return Ok(false);
        }
        for file in [SINGLE_FILE, INDEX, MANIFEST, "adapter_config.json"].into_iter().chain(PICKLES) {
            if files.info(file).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(files.info("config.json").await?.is_some() && gguf::choose(files).await?.is_none())
    }

    async fn config(files: &Files<'_>) -> Result<Value> {
        Some(files.json("config.json").await?).filter(|config| !config.is_null()).ok_or_else(|| no_config(files))
    }

    /// The config of the model that an adapter was trained on.
    async fn base_config(files: &Files<'_>) -> Result<Value> {
        let config = files.json("config.json").await?;
        let has_weights = files.info(SINGLE_FILE).await?.is_some() || files.info(INDEX).await?.is_some();
        if config.is_null() || !has_weights {
            let fault = "is a LoRA adapter, and the base model that its adapter_config.json names has no config.json with safetensors";
            return Err(ErrorCode::NotFound.with(format!("{} {fault}", files.model())));
        }
        Ok(config)
    }

    async fn try_gguf(files: &Files<'_>) -> Result<Option<Self>> {
        let Some((model, projector)) = gguf::choose(files).await? else { return Ok(None) };
        Self::from_gguf(files, &model, projector.as_deref()).await.map(Some)
    }

    /// Reads configs and headers. An unknown architecture is refused before any other file is asked for.
    pub async fn open(files: &Files<'_>) -> Result<Self> {
        let asks_for_gguf = files.choice() != Choice::default();
        let mut config = if asks_for_gguf { Value::Null } else { files.json("config.json").await? };
        let adapter = if asks_for_gguf || !config[MARK].is_null() { None } else { Adapter::find(files).await? };
        if let Some(adapter) = &adapter
            && files.info(SINGLE_FILE).await?.is_none()
            && files.info(INDEX).await?.is_none()
            && gguf::choose(files).await?.is_none()
        {
            adapter.add_base(files)?;
            config = Self::base_config(files).await?;
        }
        if config.is_null() {
            let no_gguf = || {
                ErrorCode::InvalidRequest.with(format!("mmproj goes with a GGUF model, which {} is not", files.model()))
            };
            return Self::try_gguf(files)
                .await?
                .ok_or_else(|| if files.choice().projector.is_some() { no_gguf() } else { no_config(files) });
        }
        let manifest = if config[MARK].is_null() { None } else { Some(files.unpack().await?) };
        if manifest.is_some() {
            config = Self::config(files).await?;
        }
        let family = families::find(&config)?;
        let vision_file = async |file| if family.sees { files.json(file).await } else { Ok(Value::Null) };
        let weights = async {
            match manifest {
                Some(manifest) => packed_weights(files, manifest).await.map(Some),
                None => safetensors_weights(files).await,
            }
        };
        let (generation, preprocessor, processor, weights) = try_join4(
            files.json("generation_config.json"),
            vision_file("preprocessor_config.json"),
            vision_file("processor_config.json"),
            weights,
        )
        .await?;
        let Some((mut shards, mut tensors)) = weights else {
            return match Self::try_gguf(files).await? {
                Some(checkpoint) => Ok(checkpoint),
                None => Err(no_safetensors(files).await),
            };
        };
        if let Some(adapter) = adapter {
            adapter.apply(files, &mut shards, &mut tensors).await?;
        }
        // Current versions of transformers save the picture settings inside processor_config.json, and prefer those.
        let preprocessor =
            processor.get("image_processor").filter(|settings| settings.is_object()).cloned().unwrap_or(preprocessor);
        let origin = manifest.map_or(Origin::Safetensors, |manifest| Origin::Packed(manifest.quant));
        Ok(Self { family, config, generation, preprocessor, shards, tensors, origin })
    }

    /// How many values its tensors hold.
    pub fn parameters(&self) -> u64 {
        self.tensors.values().map(Stored::values).fold(0, u64::saturating_add)
    }
}

fn no_config(files: &Files<'_>) -> Error {
    ErrorCode::NotFound.with(format!("{} has no config.json; check its name, revision or address", files.model()))
}

async fn packed_weights(files: &Files<'_>, manifest: &Manifest) -> Result<(Vec<Shard>, Tensors)> {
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
    Ok((vec![Shard::hashed(WEIGHTS, info)], tensors))
}

async fn safetensors_weights(files: &Files<'_>) -> Result<Option<(Vec<Shard>, Tensors)>> {
    let Some(opened) = shards(files).await? else { return Ok(None) };
    let named = opened.iter().enumerate().flat_map(|(index, (_, tensors))| {
        tensors.iter().map(move |(name, tensor)| (name.clone(), Stored::new(name, index, tensor)))
    });
    let tensors = named.collect();
    Ok(Some((opened.into_iter().map(|(shard, _)| shard).collect(), tensors)))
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
    let names: BTreeSet<&str> = map.values().filter_map(Value::as_str).collect();
    let names: Vec<&str> = names.into_iter().collect();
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

async fn no_safetensors(files: &Files<'_>) -> Error {
    for pickle in PICKLES {
        if let Ok(Some(_)) = files.info(pickle).await {
            let remedy = "load it with transformers and call save_pretrained, which writes safetensors";
            return ErrorCode::UnsupportedModel.with(format!("this checkpoint has only {pickle}; {remedy}"));
        }
    }
    Error::in_file(files.model(), format!("has neither {SINGLE_FILE} nor {INDEX}"))
}
