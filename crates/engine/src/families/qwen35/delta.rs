//! The body of the layers that follow the gated delta rule.

use ocellus_formats::Dtype;
use ocellus_plan::{
    Activation, BufferId, Columns, Combine, Convolve, DeltaHeads, DeltaRule, Epilogue, Function, Linear, Norm,
    NormFirst, Op, Program,
};
use serde::Deserialize;
use serde_json::Value;

use crate::Result;
use crate::base::read_config;
use crate::families::unsupported;
use crate::model::{Body, Builder, Carried, LayerSpec, Precision, Scratch, Widths};

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Shape {
    linear_conv_kernel_dim: u32,
    linear_key_head_dim: u32,
    linear_value_head_dim: u32,
    linear_num_key_heads: u16,
    linear_num_value_heads: u16,
}

impl Shape {
    pub fn read(config: &Value) -> Result<Self> {
        let shape: Self = read_config("config.json", config)?;
        let DeltaHeads { keys, values, key_size, value_size, .. } = shape.heads(false);
        let is_size = |size: u32| (1..=DeltaHeads::MAX_SIZE).contains(&size) && size.is_multiple_of(DeltaHeads::BLOCK);
        if !is_size(key_size) || !is_size(value_size) || values == 0 || !values.is_multiple_of(keys) {
            let heads = format!("{keys} key heads of size {key_size} and {values} value heads of size {value_size}");
            return Err(unsupported(&format!("linear attention with {heads},")));
        }
        Ok(shape)
    }

    fn heads(self, take_turns: bool) -> DeltaHeads {
        DeltaHeads {
            keys: self.linear_num_key_heads.into(),
            values: self.linear_num_value_heads.into(),
            key_size: self.linear_key_head_dim,
            value_size: self.linear_value_head_dim,
            take_turns,
        }
    }
}

pub(super) struct DeltaNet {
    heads: DeltaHeads,
    /// Its outputs are the queries, keys and values, and then the gates of the rule's output.
    input: Linear,
    /// Its outputs are the rule's own gates.
    gates: Linear,
    taps: u32,
    tap_weights: BufferId,
    history: BufferId,
    fade_bias: BufferId,
    fade_rates: BufferId,
    state: BufferId,
    head_norm: Norm,
    output: Linear,
}

impl DeltaNet {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, shape: Shape, prefix: &str) -> Result<Self> {
        // A GGUF file has the heads of values in another order, and the rates worked out.
        let is_gguf = builder.checkpoint.is_gguf();
        let (heads, taps) = (shape.heads(is_gguf), shape.linear_conv_kernel_dim);
        let name = |part: &str| format!("{prefix}{part}");
        let for_each_head = |part: &str| builder.rows(&name(part), heads.values, 1);
        let (fade_bias, fade_rates) = match is_gguf {
            true => (for_each_head("dt.bias")?, for_each_head("rates")?),
            false => (for_each_head("dt_bias")?, for_each_head("A_log")?.mapped(|logarithm| -logarithm.exp())),
        };
        let inputs = [(&*name("in_proj_qkv"), heads.qkv_width()), (&*name("in_proj_z"), heads.value_width())];
        let gates = [(&*name("in_proj_b"), heads.values), (&*name("in_proj_a"), heads.values)];
        Ok(Self {
            heads,
            input: builder.fused(inputs, spec.width, spec.precision, |[qkv, gates]| qkv.then(gates))?,
            gates: builder.fused(gates, spec.width, Precision::High, |[strengths, fades]| strengths.then(fades))?,
            taps,
            tap_weights: builder.taps(&name("conv1d"), heads.qkv_width(), taps)?,
            history: builder.state(u64::from(taps - 1) * u64::from(heads.qkv_width())),
            fade_bias: builder.vector(fade_bias),
            fade_rates: builder.vector(fade_rates),
            state: builder.state(u64::from(heads.key_size) * u64::from(heads.value_width())),
            head_norm: builder.rms_norm(&name("norm"), heads.value_size, spec.epsilon)?,
            output: builder.linear(
                &name("out_proj"),
                spec.width,
                heads.value_width(),
                spec.precision.at_least(Dtype::Q5_0),
            )?,
        })
    }
}

impl Body for DeltaNet {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        let Self { heads, taps, history, fade_bias, fade_rates, state, .. } = *self;
        let Scratch { stream, narrow, wide, spare, small, .. } = *scratch;
        let inputs = Columns::of(spare, self.input.matrix.rows);
        program.norm_linear(stream, norm, &self.input, Epilogue::write(spare));
        program.norm_linear(stream, norm, &self.gates, Epilogue::write(small));
        program.record(Op::Convolve(Convolve {
            width: heads.qkv_width(),
            taps,
            input: inputs,
            gates: None,
            weights: self.tap_weights,
            activation: Activation::Silu,
            history,
            output: wide,
        }));
        let rule = DeltaRule { heads, input: wide, gates: small, fade_bias, fade_rates, state, output: narrow };
        program.record(Op::DeltaRule(rule));

        let (width, open) = (heads.value_width(), Function::Activate(Activation::Silu));
        program.norm_parts(&self.head_norm, [heads.values, heads.value_size], narrow, wide);
        program.map(width, inputs.skip(heads.qkv_width()), open, Combine::Multiply, Columns::of(wide, width));
        program.linear(wide, &self.output, onto);
    }

    fn widths(&self) -> Widths {
        let heads = self.heads;
        Widths {
            narrow: heads.value_width(),
            wide: heads.qkv_width(),
            spare: self.input.matrix.rows,
            small: heads.gate_width(),
            inputs: 0,
        }
    }

    fn carried(&self) -> Vec<Carried> {
        vec![Carried::State(self.history), Carried::State(self.state)]
    }
}
