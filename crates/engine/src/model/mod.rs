//! The one decoder and the one vision transformer that every family is made of.

mod attention;
mod batch;
mod builder;
mod decoder;
mod decoder_plan;
mod item;
mod layer;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod layer_tests;
mod mlp;
mod pieces;
mod rope;
mod rope_settings;
mod spec;
mod style;
mod tower;
mod vision;

use attention::SelfAttention;
pub(crate) use batch::{TileRows, TileShape};
pub(crate) use builder::{Builder, Precision};
pub(crate) use decoder::{Biases, Decoder, DecoderKind, LayerSite};
pub(crate) use decoder_plan::{DecoderPlan, TextPrograms};
pub(crate) use item::{Item, PictureRow, PlacedPicture};
pub(crate) use layer::{Body, Layer, Scratch};
use mlp::Mlp;
pub(crate) use pieces::{Pieces, Stage, Stages, cut_up};
pub(crate) use rope::{Rope, rotation};
pub(crate) use spec::{LayerNames, LayerSpec, OutputGains, Qkv};
pub(crate) use style::{Content, Style};
pub(crate) use tower::{Tower, TowerConfig};
pub(crate) use vision::{PictureOp, PictureOptions, PicturePlan, PixelConfig, Tile, Vision};

/// What a family makes of a checkpoint.
pub(crate) struct Model {
    pub decoder: Decoder,
    pub vision: Option<Box<dyn Vision>>,
    pub style: Style,
}
