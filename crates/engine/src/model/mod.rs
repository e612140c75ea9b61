//! The one decoder and the one vision transformer that every family is made of.

mod batch;
mod block;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod block_tests;
mod builder;
mod cross;
mod decoder;
mod decoder_plan;
mod pieces;
mod rope;
mod rope_settings;
mod style;
mod tower;
mod vision;

pub(crate) use batch::Slot;
pub(crate) use block::{Block, BlockNames, BlockSpec, OutputGains, Qkv, Scratch};
pub(crate) use builder::{Builder, Precision};
pub(crate) use decoder::{Biases, Decoder, DecoderKind};
pub(crate) use decoder_plan::DecoderPlan;
pub(crate) use pieces::{Pieces, Stages};
pub(crate) use rope::{Rope, rotation};
pub(crate) use style::{Content, Style};
pub(crate) use tower::{Tower, TowerConfig};
pub(crate) use vision::{Layout, PictureOptions, PixelConfig, Step, Tile, Vision};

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
