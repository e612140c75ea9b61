//! What a family that reads video is told about a clip, and how its frames are best sampled.

use std::ops::Range;

use ocellus_chat::Detail;
use ocellus_plan::Size;
use serde::Serialize;

use super::{Model, PictureOptions, PicturePlan};
use crate::checkpoint::Checkpoint;
use crate::{Limits, Result};

/// Frames of one size.
#[derive(Clone, Copy)]
pub(crate) struct Clip {
    pub size: Size,
    pub frames: u32,
    /// Frame `i` is at `i / fps` seconds.
    pub fps: f64,
}

/// How a family's prompts show a clip.
#[derive(Clone, Copy)]
pub(crate) struct VideoStyle {
    /// What stands for it in the rendered template.
    pub placeholder: &'static str,
    /// The text that the template is given for it, unless that takes a part of the type `video`.
    pub text: Option<&'static str>,
    /// The token that marks where its embeddings go.
    pub token: &'static str,
    /// The rate of frames for a checkpoint that names none.
    pub usual_fps: f64,
}

/// Some frames of a clip that go through the tower as one picture. The texts of all such plans make that of the clip.
pub(crate) struct Shot {
    pub frames: Range<u32>,
    pub plan: PicturePlan,
}

impl Clip {
    /// Makes a shot of each frame, from its number and the plan that `plan_frame` gives.
    pub fn frame_by_frame(
        self,
        options: &PictureOptions<'_>,
        plan_frame: impl Fn(&PictureOptions<'_>) -> Result<PicturePlan>,
        text: impl Fn(u32, &str) -> String,
    ) -> Result<Vec<Shot>> {
        let options = PictureOptions { detail: Detail::Low, ..*options };
        let shot = |frame: u32| {
            let mut plan = plan_frame(&options)?;
            plan.text = text(frame, &plan.text);
            Ok(Shot { frames: frame..frame + 1, plan })
        };
        (0..self.frames).map(shot).collect()
    }
}

/// How to take frames from a video file for a model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VideoSampling {
    /// Frames a second. A long clip gets half as many, until it has at most `max_frames`.
    pub fps: f64,
    /// The most frames that the checkpoint asks for, and that the limits and the context hold.
    pub max_frames: u32,
    /// A frame is scaled down to so many pixels on its longer side. No model sees more of it.
    pub max_side: u32,
}

/// The frame whose room in the context is worked out.
const USUAL_FRAME: Size = Size { width: 1280, height: 720 };
/// What the words around a frame may take.
const TOKENS_AROUND: u32 = 16;
/// The tokens that a frame is given at least, by a model that scales pictures to fit.
const LEAST_TOKENS: u32 = 64;

impl VideoSampling {
    /// That of a model that takes pictures. The frames leave a quarter of its context free.
    pub(crate) fn of(model: &Model, checkpoint: &Checkpoint, limits: &Limits) -> Option<Self> {
        let (vision, style, settings) = (model.vision.as_ref()?, model.style.video, checkpoint.video_settings());
        let detail = if style.is_some() { Detail::Low } else { Detail::High };
        let options = PictureOptions { detail, ..PictureOptions::usual(&checkpoint.preprocessor) };
        let rows = if vision.scales_to_fit() { LEAST_TOKENS } else { vision.plan(USUAL_FRAME, &options).ok()?.rows() };
        let fitting = match model.decoder.picture_slots() {
            Some(slots) => slots / rows.max(1),
            None => model.decoder.context / 4 * 3 / (rows + TOKENS_AROUND),
        };
        let stated =
            |key: &str| [&settings["video_sampling"], &settings].into_iter().find_map(|place| place[key].as_f64());
        let asked = stated("max_frames").map_or(u32::MAX, |frames| frames as u32);
        Some(Self {
            fps: stated("fps").or(style.map(|style| style.usual_fps)).unwrap_or(1.0).clamp(0.01, 120.0),
            max_frames: limits.pictures.min(fitting.min(asked).into()).max(1) as u32,
            max_side: USUAL_FRAME.width,
        })
    }
}
