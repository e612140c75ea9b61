//! The one decoder and the one vision transformer that every family is made of.

mod batch;
mod builder;
mod cross;
mod decoder;
mod decoder_plan;
mod layer;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod layer_tests;
mod pieces;
mod rope;
mod rope_settings;
mod style;
mod tower;
mod vision;

pub(crate) use batch::TileShape;
pub(crate) use builder::{Builder, Precision};
pub(crate) use decoder::{Biases, Decoder, DecoderKind};
pub(crate) use decoder_plan::DecoderPlan;
pub(crate) use layer::{Layer, LayerNames, LayerSpec, OutputGains, Qkv, Scratch};
pub(crate) use pieces::{Pieces, Stages};
pub(crate) use rope::{Rope, rotation};
pub(crate) use style::{Content, Style};
pub(crate) use tower::{Tower, TowerConfig};
pub(crate) use vision::{PictureOp, PictureOptions, PicturePlan, PixelConfig, Tile, Vision};

use ocellus_gpu::Program;

/// What a family makes of a checkpoint.
pub(crate) struct Model {
    pub decoder: Decoder,
    pub vision: Option<Box<dyn Vision>>,
    pub style: Style,
}

impl Model {
    pub fn vision_programs(&self) -> impl Iterator<Item = &Program> {
        self.vision.iter().flat_map(|vision| &vision.tower().programs)
    }
}
