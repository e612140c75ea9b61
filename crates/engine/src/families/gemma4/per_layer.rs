//! The input that each layer gets for each token, and the third branch that takes it in.

use std::f32::consts::FRAC_1_SQRT_2;

use ocellus_plan::{Columns, Combine, Epilogue, Function, Norm, Normalize, Op};
use serde::Deserialize;
use serde_json::Value;

use crate::Result;
use crate::base::read_config;
use crate::families::unsupported;
use crate::model::{Builder, Layer, LayerSite, LayerSpec, Precision, Recorder, TokenInputs};

#[derive(Deserialize)]
struct Config {
    hidden_size_per_layer_input: u16,
    vocab_size_per_layer_input: u32,
    intermediate_size: u32,
}

pub(super) struct PerLayer {
    /// The values in one layer's input.
    width: u32,
    tokens: u32,
    /// The values in a row with the inputs of all layers, which are still to be divided by `sqrt(2)`.
    row_width: u32,
}

impl PerLayer {
    pub fn new(config: &Value, layers: u32) -> Result<Self> {
        let config: Config = read_config("config.json", config)?;
        let width = u32::from(config.hidden_size_per_layer_input);
        if width == 0 || width > config.intermediate_size || !width.is_multiple_of(4) {
            return Err(unsupported(&format!("a hidden_size_per_layer_input of {width},")));
        }
        Ok(Self { width, tokens: config.vocab_size_per_layer_input, row_width: layers * width })
    }

    /// An input is `(projection + sqrt(width) * embedding) / sqrt(2)`.
    pub fn load_inputs(&self, builder: &mut Builder<'_>, spec: &LayerSpec) -> Result<TokenInputs> {
        let Self { width, row_width, .. } = *self;
        let prefix = builder.prefix("embed_tokens.weight");
        let table = builder.any_rows(&format!("{prefix}embed_tokens_per_layer.weight"), self.tokens, row_width)?;
        let tokens = table.count;
        builder.host_table(table);
        let projection =
            builder.linear(&format!("{prefix}per_layer_model_projection"), row_width, spec.width, Precision::High)?;
        let norm = builder.rms_norm(&format!("{prefix}per_layer_projection_norm"), width, spec.epsilon)?;
        // The projection should be divided by the root of the stream's width. Under a norm, that shows only here.
        let norm = Norm { epsilon: norm.epsilon * spec.width as f32, ..norm };
        let prepare: Recorder = Box::new(move |program, scratch| {
            program.map_in_place(row_width, scratch.inputs, Function::Times((width as f32).sqrt()));
            program.linear(scratch.stream, &projection, Epilogue::write(scratch.spare));
            let normalize = Normalize::rows(norm, width, scratch.spare, scratch.inputs);
            program.record(Op::Normalize(Normalize { parts: row_width / width, accumulate: true, ..normalize }));
        });
        Ok(TokenInputs { width: row_width, tokens, prepare })
    }

    /// What a layer does after its MLP: it takes in its input, and then scales the whole stream.
    pub fn load_ending(&self, builder: &mut Builder<'_>, site: &LayerSite<'_>) -> Result<Recorder> {
        let (spec, &Self { width, row_width, .. }) = (*site.spec, self);
        let first_input = site.index * width;
        let name = |part: &str| format!("{}{part}", site.prefix);
        let gate = builder.linear(&name("per_layer_input_gate"), width, spec.width, Precision::High)?;
        let projection = builder.linear(&name("per_layer_projection"), spec.width, width, Precision::High)?;
        let norm = spec.norm(builder, &name("post_per_layer_input_norm"))?;
        let scalar = if builder.checkpoint.is_gguf() { "layer_scalar.weight" } else { "layer_scalar" };
        let scale = builder.gate(&name(scalar), spec.width, |scale| scale)?;
        Ok(Box::new(move |program, scratch| {
            program.linear(scratch.stream, &gate, Epilogue::Write(spec.activation, scratch.wide));
            program.map(
                width,
                Columns::of(scratch.inputs, row_width).skip(first_input),
                Function::Times(FRAC_1_SQRT_2),
                Combine::Multiply,
                Columns::of(scratch.wide, width),
            );
            program.linear(scratch.wide, &projection, Epilogue::write(scratch.spare));
            Layer::add_normalized(program, scratch, norm, spec.width);
            program.map_in_place(spec.width, scratch.stream, Function::Gain(scale));
        }))
    }
}
