//! A request's pictures in its prompt: their plans, and their share of the context.

use std::rc::Rc;

use ocellus_chat::{ChatRequest, Detail, Message, Part};
use serde_json::{Value, json};

use crate::model::{Clip, Item, Model, PictureOptions, PicturePlan, PlacedPicture, Shot, Style, Vision};
use crate::picture::{PictureFile, check_count};
use crate::{ErrorCode, Limits, Modules, Result};

/// A picture is not scaled below this many tokens to fit the context, since nothing could be seen in it.
const LEAST_TOKENS: u32 = 16;
/// What scaled pictures leave for an answer of no given length, unless that is more than a quarter of the context.
const USUAL_ANSWER: u32 = 1024;

/// A picture, or some frames of a clip that the tower takes as one.
pub(crate) struct PromptPicture<'a> {
    /// There is at least one.
    pub files: Vec<Rc<PictureFile<'a>>>,
    /// What its plan's text takes the place of. It is absent where that text goes on from the picture before.
    pub placeholder: Option<&'static str>,
    /// The token that marks where its embeddings go.
    pub token: &'static str,
    pub plan: PicturePlan,
    /// The places in the prompt's ids that stand for it. There is at least one.
    pub token_indices: Vec<u32>,
    pub key: PictureKey,
}

/// The SHA-256 of a picture's content and preprocessing. A server's clients share the caches, so no two may collide.
pub(crate) type PictureKey = [u8; 32];

/// What the decoder is given for each of a prompt's `ids`.
pub(super) fn items_of(model: &Model, ids: &[u32], pictures: &[PromptPicture<'_>]) -> Vec<Item> {
    let mut items = Item::text(ids);
    if let Some(vision) = &model.vision {
        let placed =
            pictures.iter().map(|picture| PlacedPicture { plan: &picture.plan, token_indices: &picture.token_indices });
        vision.place(&mut items, &placed.collect::<Vec<_>>());
    }
    items
}

/// What one placeholder stands for: a picture, or a clip with its rate.
pub(super) struct Medium<'r> {
    files: Vec<Rc<PictureFile<'r>>>,
    fps: Option<f64>,
    detail: Detail,
    /// The place of its first file among the request's.
    index: usize,
}

/// Lays out the pictures of one request.
pub(super) struct Arranger<'a, 'r> {
    pub vision: &'a dyn Vision,
    pub style: &'a Style,
    /// The checkpoint's settings for pictures, and those for video.
    pub preprocessors: &'a [Value; 2],
    pub request: &'r ChatRequest,
}

impl<'r> Arranger<'_, 'r> {
    /// Reads the headers of all files.
    pub async fn open(&self, limits: &Limits, modules: &dyn Modules) -> Result<Vec<Medium<'r>>> {
        check_count(self.request.messages.iter().flat_map(Message::images).count(), limits)?;
        let (mut media, mut index) = (Vec::new(), 0);
        for part in self.request.messages.iter().flat_map(|message| &message.content) {
            let (images, fps) = match part {
                Part::Image(image) => (std::slice::from_ref(image), None),
                Part::Video(video) => (&video.frames[..], self.style.video.map(|_| video.fps)),
                _ => continue,
            };
            for together in images.chunks(if fps.is_some() { images.len() } else { 1 }) {
                let mut files: Vec<Rc<PictureFile<'r>>> = Vec::new();
                for (number, image) in (index + 1..).zip(together) {
                    files.push(Rc::new(PictureFile::open(image, number, limits, modules).await?));
                    check_sizes(&files)?;
                }
                media.push(Medium { files, fps, detail: together[0].detail, index });
                index += together.len();
            }
        }
        Ok(media)
    }

    /// Each picture as the reference would have it, as far as the model's tower and `most_tokens` allow.
    pub fn arrange(&self, media: &[Medium<'r>], most_tokens: Option<u32>) -> Result<Vec<PromptPicture<'r>>> {
        let overrides = self.request.mm_processor_kwargs.as_ref();
        let mut pictures = Vec::new();
        for &Medium { ref files, fps, detail, index } in media {
            // A model with tiles of one size treats a frame as a picture.
            let preprocessor = &self.preprocessors[usize::from(fps.is_some() && self.vision.scales_to_fit())];
            let options = PictureOptions { detail, index, preprocessor, overrides, most_tokens };
            let size = files[0].size;
            let (shots, placeholder, token) = match fps.zip(self.style.video) {
                Some((fps, video)) => {
                    let clip = Clip { size, frames: files.len() as u32, fps };
                    (self.vision.plan_clip(clip, &options)?, video.placeholder, video.token)
                }
                None => {
                    let shot = Shot { frames: 0..1, plan: self.vision.plan(size, &options)? };
                    (vec![shot], self.style.placeholder, self.style.picture_token)
                }
            };
            for Shot { frames, plan } in shots {
                let files = files[frames.start as usize..frames.end as usize].to_vec();
                let label = format!("{detail:?} {} {:?} {}", fps.is_some(), plan.grid, json!(overrides));
                let key = files[1..].iter().fold(files[0].digest(&label), |key, file| file.digest(&hex::encode(key)));
                let placeholder = (frames.start == 0).then_some(placeholder);
                pictures.push(PromptPicture { files, placeholder, token, plan, token_indices: Vec::new(), key });
            }
        }
        Ok(pictures)
    }

    /// The most tokens that each of the `pictures` may have, to leave room for `text_tokens` and an answer in a `context`
    /// that does not hold them as they are. It is `None` if too little would be left of them.
    pub fn share(&self, pictures: &[PromptPicture<'_>], text_tokens: u32, context: u32) -> Option<u32> {
        let answer = self.request.token_limit().unwrap_or(USUAL_ANSWER).min(context / 4).max(1);
        let room = context.saturating_sub(text_tokens).saturating_sub(answer);
        // In steps, so that a follow-up question mostly finds the same pictures in the caches.
        let step = (context / 16).max(1);
        let room = if room > 4 * step { room / step * step } else { room };
        let share = largest_share(pictures.iter().map(|picture| picture.plan.rows()).collect(), room);
        (share >= LEAST_TOKENS).then_some(share)
    }
}

/// Refuses the last of a clip's frames if its size is not that of the first.
fn check_sizes(frames: &[Rc<PictureFile<'_>>]) -> Result<()> {
    let [first, last] =
        [0, frames.len() - 1].map(|index| format!("{}x{}", frames[index].size.width, frames[index].size.height));
    if first == last {
        return Ok(());
    }
    let sizes = format!("frame {} of a video has {last} pixels, and its first has {first}", frames.len());
    Err(ErrorCode::InvalidImage.with(format!("{sizes}; give all frames one size")))
}

/// The most tokens that a picture may keep, if those of these `sizes` must fit in `room` together.
fn largest_share(mut sizes: Vec<u32>, mut room: u32) -> u32 {
    sizes.sort_unstable();
    for (left, size) in (1..=sizes.len() as u32).rev().zip(sizes) {
        if size > room / left {
            return room / left;
        }
        room -= size;
    }
    u32::MAX
}

#[cfg(test)]
mod tests {
    use super::largest_share;

    #[test]
    fn small_pictures_stay_whole_and_large_ones_share_the_rest() {
        assert_eq!(largest_share(vec![900, 100, 5000], 1100), 500);
        assert_eq!(largest_share(vec![900, 100, 5000], 3000), 2000);
        assert_eq!(largest_share(vec![900, 100], 1000), u32::MAX);
    }
}
