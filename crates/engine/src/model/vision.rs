//! How a family describes what happens to a picture. It is all data, so a prompt's length is known
//! before any pixel is decoded, and the runner knows no family.

use ocellus_chat::Detail;
use ocellus_plan::{BufferId, Command, Filter, PassOrder, Patches, Resize, Size, Window};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Clip, Item, PlacedPicture, Shot, TileShape, Tower};
use crate::base::{overlay, read_keys};
use crate::{ErrorCode, Result};

pub(crate) trait Vision {
    fn tower(&self) -> &Tower;

    fn plan(&self, size: Size, options: &PictureOptions<'_>) -> Result<PicturePlan>;

    /// The pictures that it makes of a clip, if its [style](super::Style::video) has video.
    fn plan_clip(&self, _clip: Clip, _options: &PictureOptions<'_>) -> Result<Vec<Shot>> {
        Ok(Vec::new())
    }

    /// Whether its plans heed [`PictureOptions::most_tokens`].
    fn scales_to_fit(&self) -> bool {
        false
    }

    /// Puts a prompt's pictures into its `items`, which start as plain text.
    fn place(&self, items: &mut [Item], pictures: &[PlacedPicture<'_>]) {
        Item::fill_with_pictures(items, pictures);
    }
}

/// What decides a picture's plan, besides its size.
pub(crate) struct PictureOptions<'a> {
    pub detail: Detail,
    /// Its place among the chat's pictures, from 0.
    pub index: usize,
    pub preprocessor: &'a Value,
    /// The request's `mm_processor_kwargs`.
    pub overrides: Option<&'a Map<String, Value>>,
    /// The picture's share of a context that does not hold it as it is.
    pub most_tokens: Option<u32>,
}

impl<'a> PictureOptions<'a> {
    /// Those of a request's first picture, if the request sets nothing.
    pub fn usual(preprocessor: &'a Value) -> Self {
        Self { detail: Detail::High, index: 0, preprocessor, overrides: None, most_tokens: None }
    }

    /// The preprocessor config with the overrides, and with omitted keys from `defaults`.
    pub fn read<T: DeserializeOwned>(&self, defaults: Value) -> Result<T> {
        let config = overlay(defaults, self.preprocessor.as_object().into_iter().chain(self.overrides));
        // Read on their own first, because an error in a flattened field does not name its key.
        serde_path_to_error::deserialize::<_, PixelConfig>(&config).map_err(|error| self.fault(error))?;
        read_keys(&config).map_err(|error| self.fault(error))
    }

    /// Refuses a key that is set to anything but the one supported value, which `spellings` gives in each of its forms.
    pub fn require(&self, key: &str, spellings: &[Value]) -> Result<()> {
        let value = self.overrides.and_then(|overrides| overrides.get(key)).unwrap_or(&self.preprocessor[key]);
        match value.is_null() || spellings.contains(value) {
            true => Ok(()),
            false => Err(self.fault(format!(
                "{key} must be {} for this model, not {:.100}",
                spellings[0],
                value.to_string()
            ))),
        }
    }

    /// Blames the request if it overrides anything, else the checkpoint.
    pub fn fault(&self, fault: impl std::fmt::Display) -> crate::Error {
        match self.overrides {
            Some(overrides) if !overrides.is_empty() => {
                ErrorCode::InvalidRequest.with(format!("mm_processor_kwargs: {fault}"))
            }
            _ => crate::Error::in_file("preprocessor_config.json", format!("cannot be used: {fault}")),
        }
    }
}

/// The keys on resampling and normalizing that all preprocessor configs share.
#[derive(Deserialize)]
pub(crate) struct PixelConfig {
    resample: u32,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    pub image_mean: [f64; 3],
    pub image_std: [f64; 3],
}

impl PixelConfig {
    pub const CLIP_MEAN: [f64; 3] = [0.48145466, 0.4578275, 0.40821073];
    pub const CLIP_STD: [f64; 3] = [0.26862954, 0.26130258, 0.27577711];

    pub fn filter(&self, options: &PictureOptions<'_>) -> Result<Filter> {
        match self.resample {
            1 => Ok(Filter::Lanczos),
            2 => Ok(Filter::Bilinear),
            3 => Ok(Filter::Bicubic),
            other => {
                Err(options.fault(format!("resample must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic), not {other}")))
            }
        }
    }

    pub fn patches(&self, grid: Size, side: u32, merge: u32) -> Patches {
        let factor = if self.do_rescale == Some(false) { 1.0 } else { self.rescale_factor.unwrap_or(1.0 / 255.0) };
        let (mean, spread) =
            if self.do_normalize == Some(false) { ([0.0; 3], [1.0; 3]) } else { (self.image_mean, self.image_std) };
        let offset = std::array::from_fn(|channel| (-mean[channel] / spread[channel]) as f32);
        Patches { scale: spread.map(|spread| (factor / spread) as f32), offset, ..Patches::plain(grid, side, merge) }
    }
}

/// All that is done for one picture.
pub(crate) struct PicturePlan {
    pub ops: Vec<PictureOp>,
    pub tiles: Vec<Tile>,
    /// Why it is not what the reference makes of the picture, if it is not.
    pub warning: Option<String>,
    /// What takes the place of the placeholder in the prompt.
    pub text: String,
    /// The shape of its tokens, where they have rotary positions in two dimensions.
    pub grid: Option<Size>,
    /// How far it lies after the first picture of its clip, in rotary positions of time.
    pub time: u32,
    /// The model's numbers for the picture's right and lower edges, in a box that it writes.
    pub box_scale: [u32; 2],
    /// The size of the source and of each resized picture.
    sizes: Vec<Size>,
    pass_order: PassOrder,
}

/// A rectangle that the tower sees as a whole.
pub(crate) struct Tile {
    pub picture: usize,
    pub window: Window,
}

pub(crate) enum PictureOp {
    /// Makes the next picture from an earlier one. The source is picture 0.
    Resize { picture: usize, resize: Resize },
    /// Cuts a rectangle of a picture into patches.
    Cut { picture: usize, origin: [u32; 2], patches: Patches, output: BufferId, first_row: u32 },
    /// Fills the current tile's part of a buffer. The words are made only when the operation runs, since they can take megabytes.
    Write { buffer: BufferId, words: Box<dyn Fn() -> Vec<u32>> },
    /// Gives the back end commands, for a tile that does not go through the tower's batch.
    Submit(Vec<Command>),
    /// Appends rows of the decoder's width to the picture's embeddings.
    Emit { buffer: BufferId, rows: u32 },
    /// Stores the rows in one of the tower's [taps](Tower::taps), as those of the picture's tokens from `first_row` on.
    EmitTap { tap: usize, first_row: u32, rows: u32 },
    /// Makes room in the tower's batch for the next tile, by running the batch if its tiles have another size.
    Reserve(TileShape),
    /// That tile joins the batch, which appends its tokens once it runs.
    Join(TileShape),
    /// Runs the tiles that wait in the batch, so that the tower is free.
    FinishBatch,
}

impl PicturePlan {
    pub fn new(source: Size) -> Self {
        Self {
            ops: Vec::new(),
            tiles: Vec::new(),
            warning: None,
            text: String::new(),
            grid: None,
            time: 0,
            box_scale: [1000; 2],
            sizes: vec![source],
            pass_order: PassOrder::default(),
        }
    }

    pub fn with_order(source: Size, pass_order: PassOrder) -> Self {
        Self { pass_order, ..Self::new(source) }
    }

    /// Cuts the tile at `origin` of `picture` into the rows of `output` from `first_row` on.
    pub fn cut_tile(
        &mut self,
        (picture, origin): (usize, [u32; 2]),
        patches: Patches,
        output: BufferId,
        first_row: u32,
    ) {
        self.tiles.push(Tile { picture, window: Window { origin, size: patches.tile_size() } });
        self.ops.push(PictureOp::Cut { picture, origin, patches, output, first_row });
    }

    /// The picture that `picture` gives at `size`.
    pub fn resize(&mut self, picture: usize, size: Size, filter: Filter) -> usize {
        if self.sizes[picture] == size {
            picture
        } else {
            self.resize_and_crop(picture, size, Window::whole(size), filter)
        }
    }

    pub fn resize_and_crop(&mut self, picture: usize, size: Size, window: Window, filter: Filter) -> usize {
        self.ops.push(PictureOp::Resize { picture, resize: Resize { size, window, filter, order: self.pass_order } });
        self.sizes.push(window.size);
        self.sizes.len() - 1
    }

    pub fn write(&mut self, buffer: BufferId, words: impl Fn() -> Vec<u32> + 'static) {
        self.ops.push(PictureOp::Write { buffer, words: Box::new(words) });
    }

    /// How many rows of embeddings the picture gives.
    pub fn rows(&self) -> u32 {
        let rows = |op: &PictureOp| match op {
            PictureOp::Emit { rows, .. } => *rows,
            PictureOp::Join(tile_shape) => tile_shape.tokens,
            _ => 0,
        };
        self.ops.iter().map(rows).sum()
    }

    /// The top left pixels of a grid of tiles, row by row.
    pub fn origins(grid: Size, tile: Size) -> impl Iterator<Item = [u32; 2]> {
        (0..grid.height)
            .flat_map(move |row| (0..grid.width).map(move |column| [column * tile.width, row * tile.height]))
    }
}
