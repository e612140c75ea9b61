//! A decoder's buffers and programs for one context length.

use ocellus_gpu::{Activation, BufferId, Draw, Epilogue, KvCache, Plan, Program, Role, Sampler, Tuning};

use super::decoder::DecoderLayer;
use super::{Decoder, Scratch};

/// Slots for picture rows in a cross-attention cache, for each token of context. At the default context,
/// Llama-3.2-Vision holds five adjacent pictures of four tiles, in as much memory as its text takes.
const PICTURE_SLOTS_PER_TOKEN: u32 = 4;

pub(crate) struct DecoderPlan {
    pub context: u32,
    pub vocabulary: u32,
    /// The most rows that a prefill takes at once.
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
    /// Computes the logits after the prompt.
    pub first_token: Program,
    /// For each kind of [`Draw`], the program that picks a token from the logits.
    pub pickers: [Program; 4],
    /// The prefill, and the step from the last token to the next one's logits. Cross-attention layers are left out.
    pub text: [Program; 2],
    /// Present if there are cross-attention layers.
    pub cross: Option<CrossPlan>,
}

pub(crate) struct CrossPlan {
    /// The picture rows that the caches hold.
    pub capacity: u32,
    /// Caches the picture rows in the stream, from the span's position on.
    pub picture: Program,
    /// The prefill and the step, with every layer.
    pub text: [Program; 2],
}

impl DecoderPlan {
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        let cross = self.cross.iter().flat_map(|cross| cross.text.iter().chain([&cross.picture]));
        self.text.iter().chain([&self.first_token]).chain(&self.pickers).chain(cross)
    }
}

impl Decoder {
    pub fn plan(&self, plan: &mut Plan, tuning: Tuning, context: u32) -> DecoderPlan {
        let (spec, vocabulary) = (&self.spec, self.head.matrix.rows);
        let fitting = |plan: &Plan, row_bytes: u32| {
            (plan.binding_limit() / u64::from(row_bytes)).clamp(1, u32::MAX.into()) as u32
        };
        let widest = spec.mlp_width.max(spec.width).max(spec.heads.query_width());
        let prefill_rows = tuning.prefill_rows.min(context).min(fitting(plan, 4 * widest));
        let scratch =
            Scratch { partials: plan.attention_partials(tuning, spec.heads), ..Scratch::new(plan, spec, prefill_rows) };
        let (span, ids, sampler) =
            (plan.span(), plan.rows("token ids", prefill_rows, 1), plan.sampler(tuning, vocabulary));
        let (last_row, logits) = (plan.rows("the last row", 1, spec.width), plan.rows("logits", 1, vocabulary));
        let rotations = plan.buffer("rotary angles", Role::Cache, 4 * u64::from(context) * u64::from(spec.heads.size));
        let capacity = (PICTURE_SLOTS_PER_TOKEN * context).min(fitting(plan, 2 * spec.heads.kv_width()));
        let slots = |layer: &DecoderLayer| if let DecoderLayer::Cross(_) = layer { capacity } else { context };
        let layers: Vec<(&DecoderLayer, KvCache)> =
            self.layers.iter().map(|layer| (layer, plan.kv_cache(Role::Cache, spec.heads, slots(layer)))).collect();
        let readback = |_| plan.buffer("a step's result", Role::Readback, 4 + 4 * u64::from(vocabulary));
        let readbacks = (0..tuning.steps_in_flight).map(readback).collect();

        let with_head = |mut program: Program, row: BufferId| {
            program.norm_linear(
                row,
                &self.norm,
                scratch.narrow,
                &self.head,
                Epilogue::Write(Activation::Identity, logits),
            );
            program
        };
        let pickers = Draw::ALL.map(|draw| {
            let mut program = Program::for_one_row(tuning, span);
            program.sample(&sampler, draw, logits, vocabulary, ids);
            program
        });
        let text = |sees: bool| {
            let [prefill, step] =
                [Program::for_rows(tuning, span), Program::for_one_row(tuning, span)].map(|mut program| {
                    program.embed(&self.embedding, ids, scratch.stream);
                    for &(layer, cache) in &layers {
                        match layer {
                            DecoderLayer::Text(layer) => layer.record(&mut program, &scratch, cache, Some(rotations)),
                            DecoderLayer::Cross(layer) if sees => layer.record(&mut program, &scratch, cache),
                            DecoderLayer::Cross(_) => {}
                        }
                    }
                    program
                });
            [prefill, with_head(step, scratch.stream)]
        };
        let cross = self.attends_to_pictures().then(|| {
            let mut picture = Program::for_rows(tuning, span);
            for &(layer, cache) in &layers {
                if let DecoderLayer::Cross(layer) = layer {
                    layer.record_picture(&mut picture, &scratch, cache);
                }
            }
            CrossPlan { capacity, picture, text: text(true) }
        });
        DecoderPlan {
            first_token: with_head(Program::for_one_row(tuning, span), last_row),
            pickers,
            text: text(false),
            cross,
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
