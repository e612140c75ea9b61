//! What a model is given for a request: its prompt and its tiles.

use std::collections::hash_map::{Entry, HashMap};
use std::io::Cursor;

use image::{ImageFormat, RgbImage};
use ocellus_chat::ChatRequest;
use ocellus_gpu::{Gpu, Tuning, Window};
use serde::Serialize;

use crate::answer::Answerer;
use crate::base::panics::contain_future;
use crate::load::{Blueprint, open_checkpoint};
use crate::model::{Model, Tile};
use crate::prompt::{Defaults, PromptPicture, Prompter, TextFiles};
use crate::run::Pictures;
use crate::storage::{Files, with_files};
use crate::{Cancel, Engine, ErrorCode, Event, LoadOptions, Platform, Result};

/// A report is made even for a prompt that the context does not hold, up to this many tokens.
const LONGEST_PROMPT: u32 = 1 << 17;

/// A request as the model gets it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct PromptReport {
    /// The exact prompt, with a token for each row of a picture's embeddings.
    pub text: String,
    /// Its tokens.
    pub ids: Vec<u32>,
    /// Its pictures, in order.
    pub pictures: Vec<PictureReport>,
    /// What is done otherwise than the request asks. JSON has the list only if it is not empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, ts(as = "Option<Vec<String>>", optional))]
    pub warnings: Vec<String>,
}

/// A picture as the model gets it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct PictureReport {
    /// Its width when upright, in pixels.
    pub width: u32,
    /// Its height when upright.
    pub height: u32,
    /// The prompt tokens that stand for it.
    pub tokens: u32,
    /// What the vision tower sees, in order.
    pub tiles: Vec<TileReport>,
}

/// One input of the vision tower, before normalizing.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct TileReport {
    /// Its width in pixels.
    pub width: u32,
    /// Its height.
    pub height: u32,
    /// It as a PNG file, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none", with = "serde_bytes")]
    #[cfg_attr(test, ts(type = "Uint8Array<ArrayBuffer>", optional))]
    pub png: Option<Vec<u8>>,
}

/// Shows what a model is given for a request, without fetching its weights. Only `with_pngs` needs a GPU.
pub async fn preview(
    platform: &Platform,
    options: &LoadOptions,
    request: &ChatRequest,
    with_pngs: bool,
    notify: &dyn Fn(Event),
) -> Result<PromptReport> {
    let open = async |files: &Files<'_>| {
        let checkpoint = open_checkpoint(files).await?;
        let blueprint = Blueprint::new(&checkpoint, options, Tuning::HARDWARE, u64::MAX)?;
        let style = &blueprint.model.style;
        let text = TextFiles::open(files, &checkpoint, style).await?;
        let mut defaults = Defaults::new(&checkpoint, blueprint.generation.clone(), &text, style);
        Ok((Prompter::new(text, style, &mut defaults, &checkpoint, options.limits)?, blueprint))
    };
    let (prompter, Blueprint { model, decoder, warnings, .. }) = with_files(platform, options, notify, open).await?;
    warnings.into_iter().for_each(|text| notify(Event::Warning(text)));
    let gpu = if with_pngs { Some(Gpu::open().await?) } else { None };
    contain_future(prompter.report(&model, request, decoder.context, gpu.as_ref())).await
}

impl Engine {
    /// Shows what this model is given for a request.
    pub async fn preview(&mut self, request: &ChatRequest, with_pngs: bool) -> Result<PromptReport> {
        let Answerer { runner, prompter, .. } = self.ready(&Cancel::default()).await?;
        let gpu = with_pngs.then_some(&runner.gpu);
        contain_future(prompter.report(&runner.model, request, runner.plan.context, gpu)).await
    }
}

impl Prompter {
    async fn report(
        &self,
        model: &Model,
        request: &ChatRequest,
        context: u32,
        gpu: Option<&Gpu>,
    ) -> Result<PromptReport> {
        request.validate()?;
        let prompt = self.prompt_within(model, request, context, LONGEST_PROMPT.max(context))?;
        let mut pictures = Vec::new();
        for picture in &prompt.pictures {
            let resized = match gpu {
                Some(gpu) => resized(gpu, picture).await?,
                None => HashMap::new(),
            };
            let tiles = picture.plan.tiles.iter().map(|&Tile { picture, window }| {
                let png = resized.get(&picture).map(|whole| png(whole, window)).transpose()?;
                Ok(TileReport { width: window.size.width, height: window.size.height, png })
            });
            let (size, tokens) = (picture.file.size, picture.token_indices.len() as u32);
            pictures.push(PictureReport {
                width: size.width,
                height: size.height,
                tokens,
                tiles: tiles.collect::<Result<_>>()?,
            });
        }
        Ok(PromptReport { text: prompt.text, ids: prompt.ids, pictures, warnings: prompt.warnings })
    }
}

/// Each picture of the plan that tiles are cut from, by its index.
async fn resized(gpu: &Gpu, picture: &PromptPicture<'_>) -> Result<HashMap<usize, RgbImage>> {
    let (mut pictures, mut images) = (Pictures::upload(gpu, picture)?, HashMap::new());
    picture.plan.ops.iter().try_for_each(|op| pictures.follow(gpu, op))?;
    for &Tile { picture, .. } in &picture.plan.tiles {
        if let Entry::Vacant(entry) = images.entry(picture) {
            let (size, rgb) = (pictures.0[picture].size(), pictures.0[picture].download(gpu).await?);
            entry.insert(RgbImage::from_raw(size.width, size.height, rgb).unwrap_or_default());
        }
    }
    Ok(images)
}

fn png(whole: &RgbImage, Window { origin: [left, top], size }: Window) -> Result<Vec<u8>> {
    let tile = RgbImage::from_fn(size.width, size.height, |x, y| {
        whole.get_pixel_checked(left + x, top + y).copied().unwrap_or([0; 3].into())
    });
    let mut file = Cursor::new(Vec::new());
    tile.write_to(&mut file, ImageFormat::Png)
        .map_err(|error| ErrorCode::Io.with(format!("a tile cannot be written: {error}")))?;
    Ok(file.into_inner())
}
