//! The bodies of the tower's layers. Each linear layer there has bounds of its own on its inputs and outputs, so none can
//! be fused with another.

use ocellus_plan::{Attention, BufferId, Columns, Combine, Epilogue, Function, KvCache, Linear, NormFirst, Program};

use crate::Result;
use crate::checkpoint::Rows;
use crate::model::{Body, Builder, HeadNorms, Layer, LayerSpec, Scratch, Tower};

struct Clipped {
    linear: Linear,
    /// What is done to its inputs, and to its outputs.
    clamps: [Function; 2],
}

impl Clipped {
    /// Clamps the `input` into `between`, which may be the same buffer, and leaves the clamped result in `output`.
    fn record(&self, program: &mut Program, [input, between, output]: [BufferId; 3]) {
        let (inputs, outputs) = (self.linear.matrix.width, self.linear.matrix.rows);
        program.map(inputs, Columns::of(input, inputs), self.clamps[0], Combine::Replace, Columns::of(between, inputs));
        program.linear(between, &self.linear, Epilogue::write(output));
        program.map_in_place(outputs, output, self.clamps[1]);
    }
}

/// Loads the layers of one tower.
pub(super) struct Loader<'a> {
    pub tower: &'a Tower,
    pub has_bounds: bool,
    /// It has room for the stream's rows, and for those of the queries.
    pub between: BufferId,
}

impl Loader<'_> {
    pub fn layer(&self, builder: &mut Builder<'_>, prefix: &str) -> Result<Layer> {
        let (spec, between) = (self.tower.spec, self.between);
        let (width, queries, keys) = (spec.width, spec.heads.query_width(), spec.heads.kv_width());
        let load = |builder: &mut Builder<'_>, name: &str, shape: [u32; 2], arrange: &dyn Fn(Rows) -> Rows| {
            self.linear(builder, &format!("{prefix}{name}"), shape, arrange)
        };
        let (turned, plain) = (&|rows| spec.pair_rotary(rows), &|rows| rows);
        let attention = |builder: &mut Builder<'_>| -> Result<Box<dyn Body>> {
            let inputs = [
                load(builder, "self_attn.q_proj", [queries, width], turned)?,
                load(builder, "self_attn.k_proj", [keys, width], turned)?,
                load(builder, "self_attn.v_proj", [keys, width], plain)?,
            ];
            let head_norms = HeadNorms::load(builder, &spec, prefix)?.expect("the tower's names have norms for heads");
            let output = load(builder, "self_attn.o_proj", [width, queries], plain)?;
            Ok(Box::new(ClippedAttention { spec, inputs, head_norms, output, cache: self.tower.cache, between }))
        };
        let mlp = |builder: &mut Builder<'_>| -> Result<Box<dyn Body>> {
            let gate = load(builder, "mlp.gate_proj", [spec.mlp_width, width], plain)?;
            let up = load(builder, "mlp.up_proj", [spec.mlp_width, width], plain)?;
            let down = load(builder, "mlp.down_proj", [width, spec.mlp_width], plain)?;
            Ok(Box::new(ClippedMlp { spec, gate, up, down, between }))
        };
        Layer::of_bodies(builder, &spec, prefix, attention, mlp)
    }

    fn linear(
        &self,
        builder: &mut Builder<'_>,
        name: &str,
        [outputs, inputs]: [u32; 2],
        arrange: &dyn Fn(Rows) -> Rows,
    ) -> Result<Clipped> {
        let layer = if builder.checkpoint.is_gguf() { name.to_owned() } else { format!("{name}.linear") };
        let linear = builder.fused([(&layer, outputs)], inputs, self.tower.spec.precision, |[rows]| arrange(rows))?;
        let mut clamp = |side: &str| -> Result<Function> {
            // A shader need not take an infinity.
            let mut bound =
                |end: &str| builder.gate(&format!("{name}.{side}_{end}"), 1, |bound| bound.clamp(f32::MIN, f32::MAX));
            Ok(if self.has_bounds { Function::Clamp([bound("min")?, bound("max")?]) } else { Function::COPY })
        };
        Ok(Clipped { linear, clamps: [clamp("input")?, clamp("output")?] })
    }
}

struct ClippedAttention {
    spec: LayerSpec,
    /// Those of the queries, the keys and the values.
    inputs: [Clipped; 3],
    head_norms: HeadNorms,
    output: Clipped,
    cache: KvCache,
    between: BufferId,
}

// The layers have norms on their branches' outputs, which they take from the spare buffer.
impl Body for ClippedAttention {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, _: Epilogue) {
        let Scratch { stream, narrow, wide, spare, .. } = *scratch;
        let heads = Columns::of(spare, self.spec.heads.qkv_width());
        program.norm(&norm.norm, self.spec.width, stream, narrow);
        let mut next = heads;
        for input in &self.inputs {
            let width = input.linear.matrix.rows;
            input.record(program, [narrow, self.between, wide]);
            program.map(width, Columns::of(wide, width), Function::COPY, Combine::Replace, next);
            next = next.skip(width);
        }
        let attention = Attention { heads: self.spec.heads, queries: wide, cache: self.cache };
        self.head_norms.record(program, &self.spec, heads, attention, scratch);
        program.attend(attention, narrow);
        self.output.record(program, [narrow, narrow, spare]);
    }
}

struct ClippedMlp {
    spec: LayerSpec,
    gate: Clipped,
    up: Clipped,
    down: Clipped,
    between: BufferId,
}

impl Body for ClippedMlp {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, _: Epilogue) {
        let Scratch { stream, narrow, wide, spare, .. } = *scratch;
        let LayerSpec { width, mlp_width, activation, .. } = self.spec;
        program.norm(&norm.norm, width, stream, narrow);
        self.gate.record(program, [narrow, self.between, spare]);
        self.up.record(program, [narrow, self.between, wide]);
        let [gates, inside] = [spare, wide].map(|buffer| Columns::of(buffer, mlp_width));
        program.map(mlp_width, gates, Function::Activate(activation), Combine::Multiply, inside);
        self.down.record(program, [wide, wide, spare]);
    }
}
