//! The one decoder and the one vision transformer that every family is made of.

mod attention;
mod batch;
mod builder;
mod carried;
mod decoder;
mod decoder_plan;
mod embedding;
mod item;
mod layer;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod layer_tests;
mod mlp;
mod pieces;
mod rope;
mod rope_settings;
mod scratch;
mod spec;
mod style;
mod tower;
mod video;
mod vision;

pub(crate) use attention::HeadNorms;
use attention::SelfAttention;
pub(crate) use batch::{TileRows, TileShape};
pub(crate) use builder::{Builder, Precision};
pub(crate) use carried::{Carried, CarriedPlan, SNAPSHOTS};
pub(crate) use decoder::{Biases, Decoder, DecoderKind, LayerSite, TokenInputs};
pub(crate) use decoder_plan::{DecoderPlan, Lane, StatePlan};
pub(crate) use embedding::{EmbeddingModel, TextTower};
pub(crate) use item::{Item, PictureRow, PlacedPicture};
pub(crate) use layer::{Body, Layer, Recorder};
pub(crate) use mlp::Mlp;
pub(crate) use pieces::{Pieces, Stage, Stages, cut_up};
pub(crate) use rope::{Rope, rotation};
pub(crate) use scratch::{Scratch, Widths};
pub(crate) use spec::{AttentionForm, LayerNames, LayerSpec, OutputGains, Qkv, Rotary};
pub(crate) use style::{Content, Style};
pub(crate) use tower::{Tower, TowerConfig};
pub use video::VideoSampling;
pub(crate) use video::{Clip, Shot, VideoStyle};
pub(crate) use vision::{PictureOp, PictureOptions, PicturePlan, PixelConfig, Tile, Vision};

/// What a family makes of a checkpoint that chats.
pub(crate) struct Model {
    pub decoder: Decoder,
    pub vision: Option<Box<dyn Vision>>,
    pub style: Style,
}

impl Model {
    /// One that reads only text. These `stops` end its answers.
    pub fn text(decoder: Decoder, stops: &'static [&'static str]) -> Self {
        Self { decoder, vision: None, style: Style { stops, ..Style::text() } }
    }
}
