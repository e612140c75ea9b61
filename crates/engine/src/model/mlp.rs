//! The feed-forward body of a layer, plain or gated.

use ocellus_plan::{Activation, Epilogue, Linear, NormFirst, Program};

use super::{Body, Builder, LayerSpec, Scratch, Widths};
use crate::Result;

pub(crate) struct Mlp {
    /// In a gated one, its rows alternate between gate and up.
    up: Linear,
    down: Linear,
    activation: Activation,
    is_gated: bool,
}

impl Mlp {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Self> {
        let LayerSpec { names, width, mlp_width, precision, activation, .. } = *spec;
        let name = |part: &str| format!("{prefix}{part}");
        Ok(Self {
            up: match names.gate {
                Some(gate) => {
                    let layers = [(&*name(gate), mlp_width), (&*name(names.up), mlp_width)];
                    builder.fused(layers, width, precision, |[gate, up]| gate.alternate(up))?
                }
                None => builder.linear(&name(names.up), mlp_width, width, precision)?,
            },
            down: builder.linear(&name(names.down), width, mlp_width, precision)?,
            activation,
            is_gated: names.gate.is_some(),
        })
    }
}

impl Body for Mlp {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        let activate = if self.is_gated { Epilogue::Gated } else { Epilogue::Write };
        program.norm_linear(scratch.stream, norm, &self.up, activate(self.activation, scratch.wide));
        program.linear(scratch.wide, &self.down, onto);
    }

    fn widths(&self) -> Widths {
        Widths { wide: self.down.matrix.width, ..Widths::default() }
    }
}
