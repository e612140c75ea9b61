//! The language model.

use ocellus_gpu::{
    Activation, BufferId, Heads, Linear, Mask, Matrix, Norm, Plan, Program, Role, Sampler, Store, Tuning,
};
use serde::Deserialize;
use serde_json::Value;

use super::rope::Rope;
use super::{Block, BlockNames, BlockSpec, Scratch};
use crate::load::{Builder, Precision, read_config};
use crate::{Error, ErrorCode, Result};

/// The defaults are those of transformers' `LlamaConfig`, which published configs rely on.
#[derive(Deserialize)]
#[serde(default)]
struct Config {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    hidden_act: String,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    tie_word_embeddings: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 4096,
            intermediate_size: 11008,
            num_hidden_layers: 32,
            num_attention_heads: 32,
            num_key_value_heads: None,
            head_dim: None,
            hidden_act: "silu".to_owned(),
            max_position_embeddings: 2048,
            rms_norm_eps: 1e-6,
            tie_word_embeddings: None,
        }
    }
}

/// Where a decoder's tensors are.
#[derive(Clone, Copy)]
pub(crate) struct DecoderNames<'a> {
    /// The prefix of the embedding, `layers` and `norm`.
    pub body: &'a str,
    pub embedding: &'a str,
    /// The head's full name.
    pub head: &'a str,
    pub block: BlockNames,
}

pub(crate) struct Decoder {
    pub spec: BlockSpec,
    pub rope: Rope,
    pub longest_context: u32,
    pub embedding: Matrix,
    layers: Vec<Block>,
    norm: Norm,
    head: Linear,
}

/// A decoder's buffers and programs for one context length.
pub(crate) struct DecoderPlan {
    pub context: u32,
    pub vocabulary: u32,
    /// The most rows that `prefill` takes.
    pub prefill_rows: u32,
    pub span: BufferId,
    /// The tokens of the span. Sampling leaves the next token in the first.
    pub ids: BufferId,
    pub stream: BufferId,
    /// The prompt's last row of `stream`, which `first_token` reads.
    pub last_row: BufferId,
    pub rotations: BufferId,
    pub logits: BufferId,
    pub sampler: Sampler,
    /// For each step in flight, room for a token and its logits.
    pub readbacks: Vec<BufferId>,
    pub prefill: Program,
    pub first_token: Program,
    /// Reads the last token and picks the next.
    pub step: Program,
}

impl Decoder {
    pub fn load(builder: &mut Builder<'_>, text_config: &Value, names: DecoderNames<'_>) -> Result<Self> {
        let config: Config = read_config("config.json", text_config)?;
        let (width, query) = (config.hidden_size, config.num_attention_heads);
        let size = config.head_dim.or(width.checked_div(query)).unwrap_or(0);
        let spec = BlockSpec {
            names: names.block,
            width,
            mlp_width: config.intermediate_size,
            heads: Heads { query, kv: config.num_key_value_heads.unwrap_or(query), size },
            mask: Mask::Causal,
            activation: BlockSpec::activation_named(&config.hidden_act)?,
            layer_norm: false,
            epsilon: config.rms_norm_eps,
            rotary: true,
            precision: Precision::Any,
        }
        .validate()?;
        if config.max_position_embeddings < 2 {
            return Err(Error::in_file("config.json", "has a max_position_embeddings below 2"));
        }

        // Vocabulary sizes come from the tensors, since configs omit or misstate them. A stored head
        // is used even where the config calls it tied, as the makers' loaders do.
        let table = |builder: &mut Builder<'_>, name: &str, precision| {
            let rows = builder.rows(name, builder.tensor(name)?.count, width)?;
            builder.matrix(rows, precision)
        };
        let head = format!("{}.weight", names.head);
        let tie = config.tie_word_embeddings == Some(true) || builder.checkpoint.config["tie_word_embeddings"] == true;
        let tied = tie && !builder.has(&head);
        let precision = if tied { Precision::High } else { Precision::Any };
        let embedding = table(builder, &format!("{}{}.weight", names.body, names.embedding), precision)?;
        let layers = (0..config.num_hidden_layers)
            .map(|layer| Block::load(builder, &spec, &format!("{}layers.{layer}.", names.body)));
        let layers = layers.collect::<Result<_>>()?;
        let norm = spec.norm(builder, &format!("{}norm", names.body))?;
        let head = Linear {
            matrix: if tied { embedding.clone() } else { table(builder, &head, Precision::High)? },
            bias: None,
        };
        if head.matrix.rows > Sampler::MAX_VOCABULARY.min(embedding.rows) {
            let message = format!(
                "a head of {} tokens over an embedding of {} is not supported",
                head.matrix.rows, embedding.rows
            );
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        let rope = Rope::new(text_config, size, 10_000.0)?;
        Ok(Self {
            spec,
            rope,
            longest_context: config.max_position_embeddings.min(1 << 24),
            embedding,
            layers,
            norm,
            head,
        })
    }

    pub fn plan(&self, plan: &mut Plan, tuning: Tuning, context: u32) -> DecoderPlan {
        let (spec, vocabulary) = (&self.spec, self.head.matrix.rows);
        let widest = spec.mlp_width.max(spec.width).max(spec.heads.query_width());
        let fitting_rows = (plan.binding_limit() / (4 * u64::from(widest))).max(1);
        let prefill_rows = u64::from(tuning.prefill_rows.min(context)).min(fitting_rows) as u32;
        let scratch =
            Scratch { partials: plan.attention_partials(tuning, spec.heads), ..Scratch::new(plan, spec, prefill_rows) };
        let (span, ids, sampler) = (plan.span(), plan.rows("token ids", prefill_rows, 1), plan.sampler());
        let (last_row, logits) = (plan.rows("the last row", 1, spec.width), plan.rows("logits", 1, vocabulary));
        let rotations = plan.buffer("rotary angles", Role::Cache, 4 * u64::from(context) * u64::from(spec.heads.size));
        let caches: Vec<_> = self.layers.iter().map(|_| plan.kv_cache(Role::Cache, spec.heads, context)).collect();
        let readback = |_| plan.buffer("a step's result", Role::Readback, 4 + 4 * u64::from(vocabulary));
        let readbacks = (0..tuning.steps_in_flight).map(readback).collect();

        let layers = |mut program: Program| {
            program.embed(&self.embedding, ids, scratch.stream);
            for (layer, &cache) in self.layers.iter().zip(&caches) {
                layer.record(&mut program, &scratch, cache, Some(rotations));
            }
            program
        };
        let pick = |mut program: Program, row: BufferId| {
            program.norm_linear(
                row,
                &self.norm,
                scratch.narrow,
                &self.head,
                Store::Write(Activation::Identity, logits),
            );
            program.sample(&sampler, logits, vocabulary, ids);
            program
        };
        DecoderPlan {
            prefill: layers(Program::for_rows(tuning, span)),
            first_token: pick(Program::for_one_row(tuning, span), last_row),
            step: pick(layers(Program::for_one_row(tuning, span)), scratch.stream),
            context,
            vocabulary,
            prefill_rows,
            span,
            ids,
            stream: scratch.stream,
            last_row,
            rotations,
            logits,
            sampler,
            readbacks,
        }
    }
}
