//! SigLIP and SigLIP 2 at a fixed size: a tower for pictures and one for texts, whose vectors share a space.

use ocellus_plan::{Attention, BufferId, Epilogue, Linear, NormFirst, PassOrder, Patches, Size, Spans};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, Family, require, require_type};
use crate::base::{overlay, read_config};
use crate::model::{
    Body, Builder, EmbeddingModel, Mlp, PictureOptions, PicturePlan, PixelConfig, Precision, Scratch, TextTower, Tower,
    TowerConfig, Vision,
};
use crate::{Error, Result};

pub(super) const FAMILY: Family = Family {
    name: "SigLIP",
    model_types: &["siglip"],
    classes: &["SiglipModel"],
    reads: &[],
    sees: true,
    build: Build::Embedding(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: None,
};

/// What a `text_config` has beside the keys of a [`TowerConfig`].
#[derive(Deserialize)]
struct TextConfig {
    vocab_size: u32,
    max_position_embeddings: u32,
}

struct PictureTower {
    config: TowerConfig,
    tower: Tower,
    positions: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<EmbeddingModel> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["siglip_text_model"])?;
    require_type(root, "vision_config", &["siglip_vision_model"])?;
    require(&root["vision_config"], &json!({"vision_use_head": true, "num_channels": 3}))?;
    // They turn a dot product into a probability, and change no vector.
    builder.do_without("logit_");

    let config = TowerConfig::read(&root["vision_config"], TowerConfig::siglip_defaults())?;
    let (width, side) = (config.hidden_size, config.side());
    // All of a picture's patches make one token.
    let (tower, positions) = Tower::siglip(builder, &config, "vision_model.", side, width)?;
    pool(builder, &tower)?;
    let text = text_tower(builder, &root["text_config"], width)?;
    let vision = Box::new(PictureTower { config, tower, positions });
    Ok(EmbeddingModel { width, vision, picture_tokens: side * side, text })
}

/// One learned row attends to all patches, and then passes an MLP.
fn pool(builder: &mut Builder<'_>, tower: &Tower) -> Result<()> {
    const HEAD: &str = "vision_model.head.";
    let (spec, cache) = (tower.spec, tower.cache);
    let (width, heads) = (spec.width, spec.heads);
    let name = |part: &str| format!("{HEAD}{part}");
    let mut projection = |index: u32| -> Result<Linear> {
        let third = |tensor: &str, columns| {
            builder.rows(&name(tensor), 3 * width, columns).map(|all| all.select(width, move |row| index * width + row))
        };
        let (weights, bias) = (third("attention.in_proj_weight", width)?, third("attention.in_proj_bias", 1)?);
        Ok(Linear { matrix: builder.matrix(weights, Precision::High)?, bias: Some(builder.vector(bias)) })
    };
    let (query, key, value) = (projection(0)?, projection(1)?, projection(2)?);
    let attention_output = builder.linear(&name("attention.out_proj"), width, width, Precision::High)?;
    let probe = builder.table(&name("probe"), 1, 1, width)?;
    let norm = spec.norm(builder, &name("layernorm"))?;
    let mlp = Mlp::load(builder, &spec, HEAD)?;
    let zeros = builder.plan.rows("the probe's ids", Spans::MOST as u32, 1);
    let vectors = tower.tokens(builder, tower.rows, width);

    let Scratch { stream, narrow, wide, .. } = tower.scratch;
    let program = tower.record(builder);
    program.linear(stream, &key, Epilogue::Keys(heads, cache));
    program.linear(stream, &value, Epilogue::Values(heads, cache));
    // From here on there is one row for each picture.
    program.list = Tower::LATE_ROWS;
    program.embed(&probe, zeros, narrow);
    program.linear(narrow, &query, Epilogue::write(wide));
    program.attend(Attention { heads, queries: wide, cache }, narrow);
    program.linear(narrow, &attention_output, Epilogue::write(vectors));
    let scratch = Scratch { stream: vectors, ..tower.scratch };
    mlp.record(program, &scratch, NormFirst { norm, scratch: narrow }, Epilogue::add(vectors));
    Ok(())
}

fn text_tower(builder: &mut Builder<'_>, config: &Value, vector_width: u32) -> Result<TextTower> {
    const LONGEST_TEXT: u32 = 4096;
    let name = |part: &str| format!("text_model.{part}");
    let defaults = json!({"vocab_size": 32_000, "max_position_embeddings": 64});
    let TextConfig { vocab_size, max_position_embeddings: length } =
        read_config("config.json", &overlay(defaults, config.as_object()))?;
    if !(2..=LONGEST_TEXT).contains(&length) {
        return Err(Error::in_file("config.json", format!("has texts of {length} tokens")));
    }
    let config = TowerConfig::read(config, TowerConfig::siglip_defaults())?;
    let spec = config.spec(TowerConfig::CLIP_NAMES)?;
    let room = builder.plan.rows_in_a_buffer(4 * u64::from(spec.widths().widest().max(vector_width)));
    let batch = (builder.plan.capacities.prefill_rows.min(room) / length).clamp(1, Spans::MOST as u32);
    let rows = batch * length;

    let mut tower = Tower::new(builder, spec, 0, rows, rows);
    let table = builder.any_rows(&name("embeddings.token_embedding.weight"), vocab_size, spec.width)?;
    let table = builder.matrix(table, Precision::High)?;
    let ids = builder.plan.rows("token ids", rows, 1);
    tower.record(builder).embed(&table, ids, tower.scratch.stream);
    let positions = tower.add_table(builder, &name("embeddings.position_embedding.weight"), length)?;
    tower.layers(builder, &name("encoder.layers."), 0..config.num_hidden_layers)?;
    tower.norm(builder, &name("final_layer_norm"))?;
    let head = builder.linear(&name("head"), vector_width, spec.width, Precision::High)?;
    let output = tower.tokens(builder, rows, vector_width);
    tower.record(builder).linear(tower.scratch.stream, &head, Epilogue::write(output));
    Ok(TextTower { length, batch, vocabulary: table.rows, prepare, ids, positions, program: tower.program, output })
}

/// Both generations were trained on lower case. The first one's tokenizer also drops all ASCII punctuation, of which its
/// `tokenizer.json` keeps some.
fn prepare(text: &str, tokenizer_config: &Value) -> String {
    let mut text = text.to_lowercase();
    if tokenizer_config["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("SiglipTokenizer")) {
        text.retain(|character| !character.is_ascii_punctuation());
    }
    text
}

impl Vision for PictureTower {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let side = self.config.image_size;
        options.require("size", &[json!({"height": side, "width": side}), json!(side)])?;
        options.require("do_resize", &[json!(true)])?;
        let pixels: PixelConfig =
            options.read(json!({"resample": 3, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}))?;
        let patches = pixels.patches(Size::square(self.config.side()), self.config.patch_size, 1);

        let mut plan = PicturePlan::with_order(source, PassOrder::default());
        let picture = plan.resize(0, Size::square(side), pixels.filter(options)?);
        self.tower.enqueue(&mut plan, (picture, [0, 0]), patches, &[self.positions], Patches::order);
        Ok(plan)
    }
}
