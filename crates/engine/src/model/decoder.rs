//! The language model's weights.

use ocellus_formats::Dtype;
use ocellus_plan::{Heads, KvCache, Linear, Matrix, Norm, Role, Sampler};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AttentionForm, Builder, Layer, LayerNames, LayerSpec, Precision, Qkv, Recorder, Rope, Rotary, Tower};
use crate::base::{overlay, read_config};
use crate::{Error, ErrorCode, Result};

/// An error in the head goes straight into the logits.
const HEAD: Precision = Precision::AtLeast(Dtype::Q6_0);

#[derive(Deserialize)]
struct Config {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    partial_rotary_factor: Option<f64>,
    hidden_act: String,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    vocab_size: u32,
    tie_word_embeddings: Option<bool>,
    use_sliding_window: Option<bool>,
    sliding_window: Option<u32>,
    layer_types: Option<Vec<LayerType>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

/// Which matrices of a layer have a bias.
#[derive(Clone, Copy, Default)]
pub(crate) struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

impl Biases {
    fn expect(self, builder: &mut Builder<'_>, names: &LayerNames, prefix: &str) -> Result<()> {
        let qkv = match &names.qkv {
            Qkv::Separate(names) => names.as_slice(),
            Qkv::Stacked(name) | Qkv::Grouped(name) => std::slice::from_ref(name),
        };
        let mlp = [names.up, names.down].into_iter().chain(names.gate).map(|name| (name, self.mlp));
        let mut layers = qkv
            .iter()
            .map(|&name| (name, self.qkv))
            .chain([(names.attention_output, self.attention_output)])
            .chain(mlp);
        layers.try_for_each(|(name, is_expected)| builder.expect_bias(&format!("{prefix}{name}"), is_expected))
    }
}

/// What tells one architecture of decoder from another.
#[derive(Clone, Copy)]
pub(crate) struct DecoderKind {
    /// The names of the embedding, the last norm and the head, without what they are nested in.
    pub embedding: &'static str,
    pub head: &'static str,
    pub norm: &'static str,
    /// See [`LayerSpec::norms_add_one`].
    pub norms_add_one: bool,
    pub layer: LayerNames,
    /// The biases that a config gives it.
    pub biases: fn(&Value) -> Biases,
    /// Where the reference's defaults differ from Llama's.
    pub defaults: fn() -> Value,
}

impl DecoderKind {
    /// A config with the keys that it leaves to the defaults of transformers' classes, as published ones do.
    pub fn completed(&self, text_config: &Value) -> Value {
        let usual = json!({
            "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
            "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000,
        });
        overlay(usual, [&(self.defaults)(), text_config].into_iter().filter_map(Value::as_object))
    }
}

/// A place in the decoder's stack, for which a layer is to be loaded.
pub(crate) struct LayerSite<'a> {
    pub index: u32,
    /// What the names of its tensors start with. It ends in a dot.
    pub prefix: String,
    pub spec: &'a LayerSpec,
    /// The slots that a cache of the text needs.
    pub context: u32,
    biases: Biases,
}

impl LayerSite<'_> {
    /// Loads self-attention with a cache of its own, and an MLP.
    pub fn usual_layer(&self, builder: &mut Builder<'_>) -> Result<Layer> {
        let cache = self.cache_for(builder, self.spec);
        self.layer(builder, self.spec, cache)
    }

    /// The same with another shape, and any cache.
    pub fn layer(&self, builder: &mut Builder<'_>, spec: &LayerSpec, cache: KvCache) -> Result<Layer> {
        self.biases.expect(builder, &spec.names, &self.prefix)?;
        Layer::load(builder, spec, &self.prefix, cache)
    }

    /// Declares the cache of such a layer. With a window, it is a ring with room for that and one run.
    pub fn cache_for(&self, builder: &mut Builder<'_>, spec: &LayerSpec) -> KvCache {
        let ring = |window: u32| {
            (window.min(self.context) + builder.plan.capacities.prefill_rows).next_multiple_of(KvCache::RING_UNIT)
        };
        let slots = spec.attention.window.map_or(self.context, ring).min(self.context);
        builder.plan.kv_cache(Role::Cache, spec.heads, slots)
    }
}

/// What layers get for each token besides the stream, in [a scratch buffer](super::Scratch::inputs). It starts as the token's row of the model's
/// [table on the host](Builder::host_table), and a picture's tokens take row 0.
pub(crate) struct TokenInputs {
    pub width: u32,
    /// The rows of that table.
    pub tokens: u32,
    /// What makes the inputs of that row and the stream, before the first layer.
    pub prepare: Recorder,
}

pub(crate) struct Decoder {
    pub spec: LayerSpec,
    pub rope: Rope,
    /// What takes its place in layers with a window.
    pub window_rope: Option<Rope>,
    /// The context that it is planned for.
    pub context: u32,
    pub longest_context: u32,
    pub embedding: Matrix,
    /// What a token's embedding is multiplied by.
    pub embedding_factor: f32,
    pub token_inputs: Option<TokenInputs>,
    /// So many last layers keep nothing of a token, so that a prompt needs them only for its last one.
    pub forgetful_layers: usize,
    /// Logits become `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    /// After each of so many first layers, a picture's rows get the features of one of the tower's [taps](super::Tower::taps).
    pub(super) taps: usize,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Norm,
    pub(super) head: Linear,
}

impl Decoder {
    /// Loads a decoder whose layers are all [the usual one](LayerSite::usual_layer).
    pub fn load(builder: &mut Builder<'_>, text_config: &Value, kind: &DecoderKind) -> Result<Self> {
        Self::load_with(builder, text_config, kind, &|builder, site| site.usual_layer(builder))
    }

    /// Loads a decoder with the layer that `load_layer` gives for each site.
    pub fn load_with(
        builder: &mut Builder<'_>,
        text_config: &Value,
        kind: &DecoderKind,
        load_layer: &dyn Fn(&mut Builder<'_>, &LayerSite<'_>) -> Result<Layer>,
    ) -> Result<Self> {
        let whole = kind.completed(text_config);
        let config: Config = read_config("config.json", &whole)?;
        let (width, query) = (config.hidden_size, config.num_attention_heads);
        let size = config.head_dim.or(width.checked_div(query)).unwrap_or(0);
        let turned = (f64::from(size) * config.partial_rotary_factor.unwrap_or(1.0)) as u32;
        let spec = LayerSpec {
            names: kind.layer,
            width,
            mlp_width: config.intermediate_size,
            heads: Heads { query, kv: config.num_key_value_heads.unwrap_or(query), size },
            activation: LayerSpec::activation_named(&config.hidden_act)?,
            layer_norm: false,
            epsilon: config.rms_norm_eps,
            norms_add_one: kind.norms_add_one,
            rotary: if turned == size { Rotary::Whole } else { Rotary::First(turned) },
            attention: AttentionForm::PLAIN,
            precision: Precision::Any,
        }
        .validate()?;
        let rope = Rope::new(&whole, turned, config.max_position_embeddings)?.within(size)?;
        // Within its window, sliding attention is plain attention.
        let slides = config.use_sliding_window == Some(true)
            || config.layer_types.is_some_and(|types| types.contains(&LayerType::SlidingAttention));
        let window = config.sliding_window.filter(|_| slides);
        let longest_context = rope.reach().min(window.unwrap_or(u32::MAX)).min(1 << 24);
        if longest_context < 2 {
            return Err(Error::in_file("config.json", "allows a context of less than 2 tokens"));
        }

        // Vocabulary sizes come from the tensors, since configs omit or misstate them. A stored head
        // is used even where the config calls it tied, as the makers' loaders do.
        let table = |builder: &mut Builder<'_>, name: &str, precision| {
            let rows = builder.any_rows(name, config.vocab_size, width)?;
            builder.matrix(rows, precision)
        };
        let [embedding, head] = [kind.embedding, kind.head].map(|name| format!("{name}.weight"));
        let (body, head) = (builder.prefix(&embedding), format!("{}{head}", builder.prefix(&head)));
        let tie = config.tie_word_embeddings == Some(true) || builder.checkpoint.config["tie_word_embeddings"] == true;
        let tied = tie && !builder.has(&head);
        let embedding = table(builder, &format!("{body}{embedding}"), if tied { HEAD } else { Precision::Any })?;
        let biases = (kind.biases)(&whole);
        let context = builder.context.clamp(1, longest_context);
        let layers = (0..config.num_hidden_layers.min(Layer::MAX_LAYERS)).map(|index| {
            let prefix = format!("{body}layers.{index}.");
            load_layer(builder, &LayerSite { index, prefix, spec: &spec, context, biases })
        });
        let layers = layers.collect::<Result<_>>()?;
        let norm = spec.norm(builder, &format!("{body}{}", kind.norm))?;
        let head = Linear { matrix: if tied { embedding.clone() } else { table(builder, &head, HEAD)? }, bias: None };
        if head.matrix.rows > Sampler::MAX_VOCABULARY.min(embedding.rows) {
            let message = format!(
                "a head of {} tokens over an embedding of {} is not supported",
                head.matrix.rows, embedding.rows
            );
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        Ok(Self {
            spec,
            rope,
            window_rope: None,
            context,
            longest_context,
            embedding,
            embedding_factor: 1.0,
            token_inputs: None,
            forgetful_layers: 0,
            logit_cap: None,
            taps: 0,
            layers,
            norm,
            head,
        })
    }

    /// The least id that some table of the model lacks.
    pub fn known_tokens(&self) -> u32 {
        self.token_inputs.as_ref().map_or(u32::MAX, |inputs| inputs.tokens).min(self.embedding.rows)
    }

    /// Has it take the features of all the tower's taps.
    pub fn take_taps(&mut self, tower: &Tower) -> Result<()> {
        self.taps = tower.taps.len();
        if self.taps > self.layers.len() {
            return Err(Error::in_file("config.json", "taps more layers of the tower than the decoder has"));
        }
        Ok(())
    }

    /// The size of a picture's embeddings: its `rows`, and then as many for each tap.
    pub fn picture_bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.spec.width) * (1 + self.taps as u64)
    }

    /// If pictures reach it through layers of their own, rather than as rows of the prompt: how many rows those hold.
    pub fn picture_slots(&self) -> Option<u32> {
        self.layers.iter().filter_map(Layer::picture_slots).min()
    }
}
