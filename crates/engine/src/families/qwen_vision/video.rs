//! A clip, whose frames go through the tower in pairs.

use ocellus_plan::Size;

use super::QwenVision;
use super::sizing::Preprocessor;
use crate::Result;
use crate::model::{Clip, PictureOptions, Shot, VideoStyle};

const TOKEN: &str = "<|video_pad|>";
const START: &str = "<|vision_start|>";
const END: &str = "<|vision_end|>";

pub(super) const STYLE: VideoStyle =
    VideoStyle { placeholder: "<|vision_start|><|video_pad|><|vision_end|>", text: None, token: TOKEN, usual_fps: 2.0 };

/// How a generation tells the decoder when a pair of frames is.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::families) enum Timing {
    /// By its position in time, which is its number.
    Counted,
    /// By its position in time, of which a second has so many.
    PerSecond(f64),
    /// In words before it. The limits on pixels are then those of the whole clip.
    Stamped,
}

impl QwenVision {
    pub(super) fn shots(&self, clip: Clip, options: &PictureOptions<'_>) -> Result<Vec<Shot>> {
        let (together, timing, unit) =
            (self.design.frames, self.design.timing, self.design.patch_size * self.design.merge);
        let count = clip.frames.div_ceil(together);
        let (pixels, mut range) = Preprocessor::read(options)?;
        let mut source = clip.size;
        if timing == Timing::Stamped {
            range = range.map(|pixels| pixels / f64::from(count * together));
            let scale = (f64::from(unit) / f64::from(source.width.min(source.height))).max(1.0);
            source = Size {
                width: (f64::from(source.width) * scale) as u32,
                height: (f64::from(source.height) * scale) as u32,
            };
        }
        let (tokens, mut warning) = self.ceiling.size_in_tokens(source, unit, range, options);

        let mut shots = Vec::new();
        for index in 0..count {
            let frames = index * together..clip.frames.min((index + 1) * together);
            let mut plan = self.plan_at(clip.size, tokens, &pixels, options)?;
            let pads = TOKEN.repeat(tokens.area() as usize);
            let seconds = |frame: u32| f64::from(frame) / clip.fps;
            plan.text = match timing {
                Timing::Stamped => format!(
                    "<{:.1} seconds>{START}{pads}{END}",
                    (seconds(frames.start) + seconds(frames.end - 1)) / 2.0
                ),
                _ => [if index == 0 { START } else { "" }, &pads, if index + 1 == count { END } else { "" }].concat(),
            };
            plan.time = match timing {
                Timing::Counted => index,
                Timing::PerSecond(rate) => (f64::from(index) * (rate * seconds(together))).min(1e6) as u32,
                Timing::Stamped => 0,
            };
            plan.warning = warning.take();
            shots.push(Shot { frames, plan });
        }
        Ok(shots)
    }
}
