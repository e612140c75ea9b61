//! How a family describes what happens to a picture. It is all data, so a prompt's length is known
//! before any pixel is decoded, and the runner knows no family.

use ocellus_chat::Detail;
use ocellus_gpu::{BufferId, Filter, Patches, Program, Size};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{ErrorCode, Result};

pub(crate) trait Vision {
    /// The programs that [`Step::Run`] counts in.
    fn programs(&self) -> &[Program];

    /// What the chat template writes for a picture.
    fn placeholder(&self) -> &str;

    /// The token whose embeddings a picture's rows replace.
    fn slot_token(&self) -> &str {
        self.placeholder()
    }

    fn layout(&self, size: Size, options: &PictureOptions<'_>) -> Result<Layout>;
}

/// What decides a picture's layout, besides its size.
pub(crate) struct PictureOptions<'a> {
    pub detail: Detail,
    pub preprocessor: &'a Value,
    /// The request's `mm_processor_kwargs`.
    pub overrides: Option<&'a Map<String, Value>>,
}

impl PictureOptions<'_> {
    /// The preprocessor config with the overrides, and with omitted keys from `defaults`.
    pub fn read<T: DeserializeOwned>(&self, mut defaults: Value) -> Result<T> {
        for (key, value) in self.preprocessor.as_object().into_iter().chain(self.overrides).flatten() {
            if !value.is_null() {
                defaults[key] = value.clone();
            }
        }
        serde_path_to_error::deserialize(defaults).map_err(|error| self.fault(error))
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
    image_mean: [f64; 3],
    image_std: [f64; 3],
}

impl PixelConfig {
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
        Patches { grid, side, merge, scale: spread.map(|spread| (factor / spread) as f32), offset }
    }
}

/// All that is done for one picture.
pub(crate) struct Layout {
    pub steps: Vec<Step>,
    /// What takes the place of the placeholder in the prompt.
    pub text: String,
    /// The size of the source and of each resized picture.
    sizes: Vec<Size>,
}

pub(crate) enum Step {
    /// Makes the next picture from an earlier one. The source is picture 0.
    Resize {
        picture: usize,
        size: Size,
        filter: Filter,
    },
    /// Cuts one tile into patches.
    Tile {
        picture: usize,
        origin: [u32; 2],
        patches: Patches,
        output: BufferId,
    },
    Write {
        buffer: BufferId,
        words: Vec<u32>,
    },
    Run {
        program: usize,
        rows: u32,
    },
    /// Appends rows of the decoder's width to the picture's embeddings.
    Emit {
        buffer: BufferId,
        rows: u32,
    },
}

impl Layout {
    pub fn new(source: Size) -> Self {
        Self { steps: Vec::new(), text: String::new(), sizes: vec![source] }
    }

    /// The picture that `picture` gives at `size`.
    pub fn resize(&mut self, picture: usize, size: Size, filter: Filter) -> usize {
        if self.sizes[picture] == size {
            return picture;
        }
        self.steps.push(Step::Resize { picture, size, filter });
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    /// How many rows of embeddings the picture gives.
    pub fn rows(&self) -> u32 {
        self.steps.iter().map(|step| if let Step::Emit { rows, .. } = step { *rows } else { 0 }).sum()
    }
}
