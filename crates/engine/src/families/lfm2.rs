//! LFM2: a decoder in which most layers have a short, gated convolution in the place of attention.

use ocellus_plan::{Activation, BufferId, Columns, Convolve, Epilogue, Linear, NormFirst, Op, Program};
use serde::Deserialize;
use serde_json::{Value, json};

use super::llama::LLAMA;
use super::{Build, Family, layer_types, require};
use crate::Result;
use crate::base::read_config;
use crate::checkpoint::gguf::{DecoderForm, Gguf};
use crate::model::{
    Biases, Body, Builder, Carried, Decoder, DecoderKind, Layer, LayerNames, LayerSite, Model, Scratch, Widths,
};

pub(super) const FAMILY: Family = Family {
    name: "LFM2",
    model_types: &["lfm2"],
    classes: &["Lfm2ForCausalLM", "Lfm2Model"],
    reads: &[],
    sees: false,
    build: Build::Chat(|builder| {
        let decoder = load_decoder(builder, &builder.checkpoint.config)?;
        Ok(Model::text(decoder, STOPS))
    }),
    decoder: None,
    gguf_decoder: Some(DecoderForm {
        starts: &[("token_embd_norm.", "model.embedding_norm.")],
        parts: GGUF_PARTS,
        adapt: adapt_gguf,
        ..DecoderForm::plain("lfm2", "lfm2")
    }),
    gguf_projector: None,
};

pub(super) const STOPS: &[&str] = &["<|im_end|>"];
const LAYER_TYPES: [&str; 2] = ["conv", "full_attention"];

const NAMES: LayerNames = LayerNames {
    attention_norm: "operator_norm",
    head_norms: Some(["self_attn.q_layernorm", "self_attn.k_layernorm"]),
    attention_output: "self_attn.out_proj",
    mlp_norm: "ffn_norm",
    gate: Some("feed_forward.w1"),
    up: "feed_forward.w3",
    down: "feed_forward.w2",
    ..LLAMA.layer
};

const DECODER: DecoderKind = DecoderKind {
    norm: "embedding_norm",
    layer: NAMES,
    biases: |_| Biases::default(),
    defaults: || {
        json!({
            "hidden_size": 2560, "intermediate_size": 12288, "num_key_value_heads": 8, "vocab_size": 65536,
            "max_position_embeddings": 128_000, "norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true,
            "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true,
        })
    },
    ..LLAMA
};

#[derive(Deserialize)]
struct Config {
    intermediate_size: u32,
    block_ff_dim: Option<u32>,
    block_auto_adjust_ff_dim: bool,
    block_ffn_dim_multiplier: f64,
    block_multiple_of: std::num::NonZeroU32,
    #[serde(rename = "conv_L_cache")]
    taps: u32,
    full_attn_idxs: Option<Vec<u32>>,
    tie_embedding: Option<bool>,
}

impl Config {
    fn mlp_width(&self) -> u64 {
        let stated = u64::from(self.block_ff_dim.unwrap_or(self.intermediate_size));
        let adjusted = (self.block_ffn_dim_multiplier * (2 * stated / 3) as f64) as u32;
        if self.block_auto_adjust_ff_dim {
            u64::from(adjusted).next_multiple_of(self.block_multiple_of.get().into())
        } else {
            stated
        }
    }
}

pub(super) fn load_decoder(builder: &mut Builder<'_>, text_config: &Value) -> Result<Decoder> {
    let mut whole = DECODER.completed(text_config);
    require(&whole, &json!({"conv_bias": false}))?;
    let config: Config = read_config("config.json", &whole)?;
    let is_listed = |layer| config.full_attn_idxs.as_ref().is_none_or(|listed| listed.contains(&layer));
    let attends = layer_types(&mut whole, LAYER_TYPES, is_listed)?;
    whole["intermediate_size"] = config.mlp_width().into();
    whole["rms_norm_eps"] = whole["norm_eps"].take();
    if let Some(is_tied) = config.tie_embedding {
        whole["tie_word_embeddings"] = is_tied.into();
    }
    Decoder::load_with(builder, &whole, &DECODER, &|builder, site| match attends[site.index as usize] {
        true => site.usual_layer(builder),
        false => Layer::around(builder, site.spec, &site.prefix, |builder| {
            Ok(Box::new(ShortConv::load(builder, site, config.taps)?))
        }),
    })
}

struct ShortConv {
    /// Its outputs are the gates of the convolution's input, those of its output, and that input.
    input: Linear,
    taps: u32,
    weights: BufferId,
    history: BufferId,
    output: Linear,
}

impl ShortConv {
    fn load(builder: &mut Builder<'_>, site: &LayerSite<'_>, taps: u32) -> Result<Self> {
        let (width, precision) = (site.spec.width, site.spec.precision);
        let name = |part: &str| format!("{}conv.{part}", site.prefix);
        Ok(Self {
            input: builder.linear(&name("in_proj"), 3 * width, width, precision)?,
            taps,
            weights: builder.taps(&name("conv"), width, taps)?,
            history: builder.state(u64::from(taps - 1) * u64::from(width)),
            output: builder.linear(&name("out_proj"), width, width, precision)?,
        })
    }
}

impl Body for ShortConv {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        let width = self.output.matrix.width;
        program.norm_linear(scratch.stream, norm, &self.input, Epilogue::write(scratch.spare));
        program.record(Op::Convolve(Convolve {
            width,
            taps: self.taps,
            input: Columns::of(scratch.spare, 3 * width).skip(2 * width),
            gates: Some([0, width]),
            weights: self.weights,
            activation: Activation::Identity,
            history: self.history,
            output: scratch.narrow,
        }));
        program.linear(scratch.narrow, &self.output, onto);
    }

    fn widths(&self) -> Widths {
        Widths { spare: self.input.matrix.rows, ..Widths::default() }
    }

    fn carried(&self) -> Vec<Carried> {
        vec![Carried::State(self.history)]
    }
}

const GGUF_PARTS: &[(&str, &str)] = &[
    ("attn_norm", NAMES.attention_norm),
    ("attn_q_norm", "self_attn.q_layernorm"),
    ("attn_k_norm", "self_attn.k_layernorm"),
    ("attn_output", NAMES.attention_output),
    ("shortconv", "conv"),
    ("ffn_norm", NAMES.mlp_norm),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_up", NAMES.up),
    ("ffn_down", NAMES.down),
];

fn adapt_gguf(file: &mut Gguf, config: &mut Value) {
    config["norm_eps"] = config["rms_norm_eps"].take();
    config["conv_L_cache"] = file.setting("shortconv.l_cache");
    config["block_auto_adjust_ff_dim"] = false.into();
    // A layer with a convolution has no heads.
    if let Value::Array(heads) = config["num_key_value_heads"].clone() {
        config["layer_types"] = heads.iter().map(|count| LAYER_TYPES[usize::from(*count != 0)]).collect();
        config["num_key_value_heads"] = json!(heads.iter().find(|count| **count != 0));
    }
}
