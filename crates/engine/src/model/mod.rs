//! The one decoder and the one vision transformer that every family is made of.

mod block;
mod decoder;
mod rope;
mod tower;
mod vision;

pub(crate) use block::{Block, BlockNames, BlockSpec, Scratch};
pub(crate) use decoder::{Decoder, DecoderNames, DecoderPlan};
pub(crate) use tower::{Tower, TowerConfig};
pub(crate) use vision::{Layout, PictureOptions, PixelConfig, Step, Vision};

/// What a family makes of a checkpoint.
pub(crate) struct Model {
    pub decoder: Decoder,
    pub vision: Option<Box<dyn Vision>>,
}
