//! Reading an mmproj file as the checkpoint that it was converted from.

use serde_json::{Value, json};

use crate::base::overlay;
use crate::checkpoint::Rows;
use crate::checkpoint::gguf::{self, Projector};
use crate::checkpoint::tensors::Stored;
use crate::{Error, Result};

/// What an mmproj file leaves unsaid about its generation.
pub(in crate::families) struct Generation<'a> {
    pub model_type: &'a str,
    /// Words of its tensors' names in GGUF, each with that in the checkpoint.
    pub parts: &'a [(&'a str, &'a str)],
    /// The same for the starts of names.
    pub starts: &'a [(&'a str, &'a str)],
    /// The least and the most pixels for a picture in the published checkpoints.
    pub pixels: [u64; 2],
    /// Its own keys of `vision_config`.
    pub vision_config: Value,
}

/// Renames the file's tensors, and returns the whole model's config.
pub(in crate::families) fn adopt(projector: &mut Projector<'_>, generation: &Generation<'_>) -> Result<Value> {
    // The convolution is stored as one for each frame.
    let file = &mut projector.file;
    let mut shape = file.tensors.get("v.patch_embd.weight").map(|first| first.shape.clone()).unwrap_or_default();
    shape.insert(shape.len().min(2), 2);
    let frames = [file.take("v.patch_embd.weight")?, file.take("v.patch_embd.weight.1")?];
    let joined = Rows::interleave(frames, 3).ok_or_else(|| Error::in_file(&file.file, "has a broken v.patch_embd"))?;
    projector.tensors.insert("visual.patch_embed.proj.weight".to_owned(), Stored { shape, ..Stored::of(joined) });

    projector.stack_layers()?;
    let parts = [generation.parts, &[("blk", "blocks"), ("patch_embd", "patch_embed.proj")], &gguf::stacked_parts()];
    projector.rename(&[generation.starts, &[("v.", "visual.")]].concat(), &parts.concat());
    for (key, published) in ["min_pixels", "max_pixels"].into_iter().zip(generation.pixels) {
        projector.preprocessor[key] = projector.setting(&format!("image_{key}")).as_u64().unwrap_or(published).into();
    }

    let tower = &projector.vision_config;
    let shared = json!({
        "depth": projector.layers, "num_heads": tower["num_attention_heads"], "patch_size": tower["patch_size"],
        "hidden_size": tower["hidden_size"], "intermediate_size": tower["intermediate_size"],
        "spatial_merge_size": projector.setting("spatial_merge_size"),
    });
    let vision_config = overlay(shared, generation.vision_config.as_object());
    let own = json!({"model_type": generation.model_type, "vision_config": vision_config});
    Ok(overlay(projector.text_config.clone(), own.as_object()))
}
