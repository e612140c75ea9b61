//! What a model is given for a request: its prompt and its tiles.

use ocellus_chat::ChatRequest;
use ocellus_plan::{Rgb, Size, Window};
use serde::Serialize;

use crate::answer::Answerer;
use crate::base::panics::contain_future;
use crate::load::{Blueprint, ChatWork, open_checkpoint};
use crate::model::{Model, PictureOp, Tile};
use crate::prompt::{PromptPicture, Prompter};
use crate::storage::{Files, with_files};
use crate::{Cancel, Engine, Event, LoadOptions, Modules, Platform, Result};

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
    /// Its pictures, in order. Frames that the tower takes together are one, and show their first.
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
    /// The model's numbers for its right and lower edges, in the boxes that it writes.
    #[serde(rename = "boxScale")]
    pub box_scale: [u32; 2],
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

/// Shows what a model is given for a request, without fetching its weights. It needs no device.
pub async fn preview(
    platform: &Platform,
    options: &LoadOptions,
    request: &ChatRequest,
    with_pngs: bool,
    notify: &dyn Fn(Event),
) -> Result<PromptReport> {
    let open = async |files: &Files<'_>| {
        let checkpoint = open_checkpoint(files).await?;
        let blueprint = Blueprint::for_any_device(&checkpoint, options, &*platform.driver)?;
        let chat = blueprint.work.into_chat()?;
        let rules = (&chat.model.style, &chat.generation);
        let (prompter, _) = Prompter::open(files, &checkpoint, rules, &platform.modules, options.limits).await?;
        Ok((prompter, chat, blueprint.warnings))
    };
    let (prompter, ChatWork { model, decoder, .. }, warnings) = with_files(platform, options, notify, open).await?;
    warnings.into_iter().for_each(|text| notify(Event::Warning(text)));
    contain_future(prompter.report(&model, request, decoder.context, with_pngs)).await
}

impl Engine {
    /// Shows what this model is given for a request.
    pub async fn preview(&self, request: &ChatRequest, with_pngs: bool) -> Result<PromptReport> {
        let loaded = self.ready(&Cancel::default()).await?;
        let Answerer { runner, prompter, .. } = loaded.answerer()?;
        contain_future(prompter.report(&runner.model, request, runner.plan.context, with_pngs)).await
    }
}

impl Prompter {
    async fn report(
        &self,
        model: &Model,
        request: &ChatRequest,
        context: u32,
        with_pngs: bool,
    ) -> Result<PromptReport> {
        request.validate()?;
        let (request, page_warnings) = self.with_pages(request, &Cancel::default()).await?;
        let prompt = self.prompt_within(model, &request, context, LONGEST_PROMPT.max(context)).await?;
        let mut pictures = Vec::new();
        for picture in &prompt.pictures {
            pictures.push(PictureReport::of(picture, with_pngs, &*self.modules).await?);
        }
        Ok(PromptReport {
            text: prompt.text,
            ids: prompt.ids,
            pictures,
            warnings: [page_warnings, prompt.warnings].concat(),
        })
    }
}

impl PictureReport {
    async fn of(picture: &PromptPicture<'_>, with_pngs: bool, modules: &dyn Modules) -> Result<Self> {
        let resized = if with_pngs { resized(picture)? } else { Vec::new() };
        let mut tiles = Vec::new();
        for &Tile { picture, window } in &picture.plan.tiles {
            let Size { width, height } = window.size;
            let png = match resized.get(picture) {
                Some(whole) => Some(modules.to_png(width, height, &cut_out(whole, window)).await?),
                None => None,
            };
            tiles.push(TileReport { width, height, png });
        }
        let Size { width, height } = picture.files[0].size;
        Ok(Self { width, height, tokens: picture.token_indices.len() as u32, box_scale: picture.plan.box_scale, tiles })
    }
}

/// A picture's source, and each picture that its plan makes of it. Every back end gets these very pixels.
fn resized(picture: &PromptPicture<'_>) -> Result<Vec<Rgb>> {
    let mut all = vec![picture.files[0].decode()?];
    for op in &picture.plan.ops {
        if let PictureOp::Resize { picture, resize } = op {
            all.push(all[*picture].resized(resize));
        }
    }
    Ok(all)
}

/// The RGB bytes of a window.
fn cut_out(whole: &Rgb, Window { origin: [left, top], size }: Window) -> Vec<u8> {
    let pixels = (0..size.height).flat_map(|y| (0..size.width).map(move |x| whole.pixel(left + x, top + y)));
    pixels.collect::<Vec<_>>().into_flattened()
}
