//! Gemma 3: one square view through SigLIP, averaged down to tokens that see each other in the decoder.

use ocellus_plan::{BufferId, Linear, PassOrder, Patches, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gemma::{self, Design};
use super::{Build, Family, require, require_type, unsupported};
use crate::Result;
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::{self, DecoderForm, Gguf, Projector, ProjectorForm};
use crate::model::{
    AttentionForm, Builder, Decoder, DecoderKind, Item, LayerSpec, Model, PictureOptions, PicturePlan, PixelConfig,
    PlacedPicture, Precision, Style, Tower, TowerConfig, Vision,
};

pub(super) const FAMILY: Family = Family {
    name: "Gemma 3",
    model_types: &["gemma3"],
    classes: &["Gemma3ForConditionalGeneration"],
    reads: &["query_pre_attn_scalar", "final_logit_softcapping"],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "gemma3", adopt: adopt_projector }),
};

pub(super) const TEXT_FAMILY: Family = Family {
    name: "Gemma 3 text",
    model_types: &["gemma3_text"],
    classes: &["Gemma3ForCausalLM"],
    sees: false,
    build: Build::Chat(|builder| {
        let (decoder, _) = load_decoder(builder, &builder.checkpoint.config)?;
        Ok(Model::text(decoder, STOPS))
    }),
    gguf_decoder: Some(DecoderForm {
        parts: gemma::GGUF_PARTS,
        adapt: adapt_gguf,
        ..DecoderForm::plain("gemma3", "gemma3_text")
    }),
    gguf_projector: None,
    ..FAMILY
};

const STOPS: &[&str] = &["<end_of_turn>"];
const START: &str = "<start_of_image>";
const PICTURE_TOKEN: &str = "<image_soft_token>";
const PROJECTION: &str = "multi_modal_projector.mm_input_projection_weight";

const DECODER: DecoderKind = DecoderKind {
    norms_add_one: true,
    defaults: || {
        let own = json!({"num_hidden_layers": 26, "vocab_size": 262_208, "query_pre_attn_scalar": 256, "sliding_window": 4096});
        overlay((gemma::DECODER.defaults)(), own.as_object())
    },
    ..gemma::DECODER
};

#[derive(Deserialize)]
struct Config {
    query_pre_attn_scalar: f32,
}

/// The decoder, and the window of its layers that have one.
fn load_decoder(builder: &mut Builder<'_>, text_config: &Value) -> Result<(Decoder, u32)> {
    let mut whole = DECODER.completed(text_config);
    let scalar = read_config::<Config>("config.json", &whole)?.query_pre_attn_scalar;
    if !(1e-3..=1e6).contains(&scalar) {
        return Err(unsupported(&format!("query_pre_attn_scalar {scalar},")));
    }
    let design = Design::take(&mut whole)?;
    let decoder = Decoder::load_with(builder, &whole, &DECODER, &|builder, site| {
        let query_factor = (site.spec.heads.size as f32 / scalar).sqrt();
        let attention = AttentionForm { window: design.window_of(site.index), query_factor, ..AttentionForm::PLAIN };
        let spec = LayerSpec { attention, ..*site.spec };
        let cache = site.cache_for(builder, &spec);
        site.layer(builder, &spec, cache)
    })?;
    let window = design.window;
    Ok((design.finish(decoder), window))
}

struct Gemma3 {
    config: TowerConfig,
    /// Patches along a side of the group that becomes one token.
    merge: u32,
    tower: Tower,
    positions: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["gemma3_text"])?;
    require_type(root, "vision_config", &["siglip_vision_model"])?;
    require(&root["vision_config"], &json!({"vision_use_head": false}))?;
    let config = TowerConfig::read(&root["vision_config"], TowerConfig::siglip_defaults())?;
    let tokens = root["mm_tokens_per_image"].as_u64().unwrap_or(256).min(1 << 16) as u32;
    if tokens.isqrt().pow(2) != tokens || !config.side().is_multiple_of(tokens.isqrt()) {
        return Err(unsupported(&format!("mm_tokens_per_image {tokens} for {} patches a side,", config.side())));
    }
    // A picture goes through the decoder in one run.
    builder.plan.capacities.prefill_rows = builder.plan.capacities.prefill_rows.max(tokens);
    let (decoder, window) = load_decoder(builder, &root["text_config"])?;
    if window < tokens {
        return Err(unsupported(&format!("a sliding_window of {window} for pictures of {tokens} tokens,")));
    }

    let merge = config.side() / tokens.isqrt();
    let prefix = builder.prefix("embeddings.patch_embedding.weight");
    let (tower, positions) = Tower::siglip(builder, &config, prefix, merge, decoder.spec.width)?;
    project(builder, &tower, merge * merge, decoder.spec.width)?;

    let style = Style { picture_token: PICTURE_TOKEN, stops: STOPS, ..Style::with_picture(START) };
    Ok(Model { decoder, vision: Some(Box::new(Gemma3 { config, merge, tower, positions })), style })
}

/// Makes a token of the mean of each `group` of the stream's rows.
fn project(builder: &mut Builder<'_>, tower: &Tower, group: u32, token_width: u32) -> Result<()> {
    let (width, prefix) = (tower.spec.width, builder.prefix(PROJECTION));
    let norm_spec = LayerSpec { layer_norm: false, norms_add_one: true, ..tower.spec };
    let norm = norm_spec.norm(builder, &format!("{prefix}multi_modal_projector.mm_soft_emb_norm"))?;
    let weights = builder.floats(&format!("{prefix}{PROJECTION}"), width, token_width)?.transpose();
    let projection = Linear { matrix: builder.matrix(weights, Precision::High)?, bias: None };
    gemma::pool(builder, tower, group, &norm, &projection);
    Ok(())
}

impl Vision for Gemma3 {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn place(&self, items: &mut [Item], pictures: &[PlacedPicture<'_>]) {
        Item::fill_with_pictures(items, pictures);
        for pair in pictures.iter().flat_map(|picture| picture.token_indices.windows(2)) {
            items[pair[0] as usize].sees_next = true;
        }
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let side = self.config.image_size;
        options.require("size", &[json!({"height": side, "width": side}), json!(side)])?;
        options.require("do_resize", &[json!(true)])?;
        options.require("do_pan_and_scan", &[json!(false)])?;
        let pixels: PixelConfig =
            options.read(json!({"resample": 2, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}))?;
        let patches = pixels.patches(Size::square(self.config.side()), self.config.patch_size, self.merge);

        let mut plan = PicturePlan::with_order(source, PassOrder::Pillow12);
        let picture = plan.resize(0, Size::square(side), pixels.filter(options)?);
        self.tower.enqueue(&mut plan, (picture, [0, 0]), patches, &[self.positions], Patches::order);
        plan.text = format!("\n\n{START}{}<end_of_image>\n\n", PICTURE_TOKEN.repeat(plan.rows() as usize));
        Ok(plan)
    }
}

fn adapt_gguf(file: &mut Gguf, config: &mut Value) {
    gemma::adapt_gguf(file, config);
    // The file lacks this. It is the head size in all published models but the 27B, which has 62 layers.
    let share = config["hidden_size"].as_u64().zip(config["num_attention_heads"].as_u64());
    config["query_pre_attn_scalar"] = match share {
        Some((width, heads)) if config["num_hidden_layers"] == 62 => json!(width.checked_div(heads)),
        _ => config["head_dim"].clone(),
    };
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let starts = [
        ("v.", "vision_tower."),
        ("mm.input_projection.weight", PROJECTION),
        ("mm.soft_emb_norm.", "multi_modal_projector.mm_soft_emb_norm."),
    ];
    projector.rename(&starts, gguf::CLIP_PARTS);
    let [image, patch] = ["image_size", "patch_size"].map(|key| projector.setting(key).as_u64().unwrap_or(0));
    let token_side = patch.saturating_mul(projector.setting("projector.scale_factor").as_u64().unwrap_or(4));
    Ok(json!({
        "model_type": "gemma3", "text_config": projector.text_config, "vision_config": projector.vision_config,
        "mm_tokens_per_image": image.checked_div(token_side).map(|side| side.saturating_pow(2)),
    }))
}
