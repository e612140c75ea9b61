//! Finding out what kind of checkpoint a model's files are, and reading its configs and headers.

use futures_util::future::try_join5;
use serde_json::Value;

use crate::checkpoint::weights::{self, Weights};
use crate::checkpoint::{Adapter, Checkpoint, Origin, gguf};
use crate::storage::manifest::MARK;
use crate::storage::{Files, with_files};
use crate::{Choice, Error, ErrorCode, Event, LoadOptions, Platform, Result, families};

/// Reads configs and headers. An unknown architecture is refused before any other file is asked for.
pub(crate) async fn open_checkpoint(files: &Files<'_>) -> Result<Checkpoint> {
    let asks_for_gguf = files.choice() != Choice::default();
    let mut config = if asks_for_gguf { Value::Null } else { files.json("config.json").await? };
    let is_packed = !config[MARK].is_null();
    let adapter = if asks_for_gguf || is_packed { None } else { Adapter::find(files).await? };
    if let Some(adapter) = &adapter
        && !weights::has_safetensors(files).await?
        && gguf::choose(files).await?.is_none()
    {
        adapter.add_base(files)?;
        config = base_config(files).await?;
    }
    if config.is_null() {
        return try_gguf(files).await?.ok_or_else(|| neither_config_nor_gguf(files));
    }
    let manifest = if config[MARK].is_null() { None } else { Some(files.unpack().await?) };
    if manifest.is_some() {
        config = required_config(files).await?;
    }

    let family = families::find(&config)?;
    let vision_file = async |file| if family.sees { files.json(file).await } else { Ok(Value::Null) };
    // A cache from before this file was read knows nothing of it.
    let video_file = async |file| if files.can_look_up(file).await { vision_file(file).await } else { Ok(Value::Null) };
    let find_weights = async {
        match manifest {
            Some(manifest) => weights::of_pack(files, manifest).await.map(Some),
            None => weights::of_safetensors(files).await,
        }
    };
    let (generation, preprocessor, video_preprocessor, processor, found) = try_join5(
        files.json("generation_config.json"),
        vision_file("preprocessor_config.json"),
        video_file("video_preprocessor_config.json"),
        vision_file("processor_config.json"),
        find_weights,
    )
    .await?;
    let Some(Weights { mut shards, mut tensors }) = found else {
        return match try_gguf(files).await? {
            Some(checkpoint) => Ok(checkpoint),
            None => Err(weights::missing(files).await),
        };
    };
    if let Some(adapter) = adapter {
        adapter.apply(files, &mut shards, &mut tensors).await?;
    }
    // Current versions of transformers save the picture settings inside processor_config.json, and prefer those.
    let inside = |key: &str| processor.get(key).filter(|settings| settings.is_object()).cloned();
    let preprocessor = inside("image_processor").unwrap_or(preprocessor);
    let video_preprocessor = inside("video_processor").unwrap_or(video_preprocessor);
    let origin = manifest.map_or(Origin::Safetensors, |manifest| Origin::Packed(manifest.quant));
    Ok(Checkpoint { config, generation, preprocessor, video_preprocessor, shards, tensors, origin })
}

/// A synthetic checkpoint of the model's `config.json`.
pub(crate) async fn open_config(files: &Files<'_>) -> Result<Checkpoint> {
    Ok(Checkpoint::synthetic(required_config(files).await?))
}

/// A model's checkpoint, for work that needs no weight. With `synthetic`, only its `config.json` is read.
pub(crate) async fn look_at(
    platform: &Platform,
    options: &LoadOptions,
    synthetic: bool,
    notify: &dyn Fn(Event),
) -> Result<Checkpoint> {
    let open = async |files: &Files<'_>| match synthetic {
        true => open_config(files).await,
        false => open_checkpoint(files).await,
    };
    with_files(platform, options, notify, open).await
}

/// Whether the files are on this machine, and have a config but nothing that holds or lists weights.
pub(crate) async fn is_bare_config(files: &Files<'_>) -> Result<bool> {
    if !files.is_local() || files.choice() != Choice::default() || weights::has_any(files).await? {
        return Ok(false);
    }
    Ok(files.info("config.json").await?.is_some() && gguf::choose(files).await?.is_none())
}

async fn required_config(files: &Files<'_>) -> Result<Value> {
    let config = files.json("config.json").await?;
    if config.is_null() { Err(no_config(files)) } else { Ok(config) }
}

/// The config of the model that an adapter was trained on.
async fn base_config(files: &Files<'_>) -> Result<Value> {
    let config = files.json("config.json").await?;
    let has_weights = weights::has_safetensors(files).await?;
    if config.is_null() || !has_weights {
        let fault = "is a LoRA adapter, and the base model that its adapter_config.json names has no config.json with safetensors";
        return Err(ErrorCode::NotFound.with(format!("{} {fault}", files.model())));
    }
    Ok(config)
}

async fn try_gguf(files: &Files<'_>) -> Result<Option<Checkpoint>> {
    let Some((model, projector)) = gguf::choose(files).await? else { return Ok(None) };
    gguf::open(files, &model, projector.as_deref(), &families::gguf_forms()).await.map(Some)
}

fn no_config(files: &Files<'_>) -> Error {
    ErrorCode::NotFound.with(format!("{} has no config.json; check its name, revision or address", files.model()))
}

fn neither_config_nor_gguf(files: &Files<'_>) -> Error {
    match files.choice().projector {
        Some(_) => {
            ErrorCode::InvalidRequest.with(format!("mmproj goes with a GGUF model, which {} is not", files.model()))
        }
        None => no_config(files),
    }
}
