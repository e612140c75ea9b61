//! A request's pictures in its prompt: their plans, and their share of the context.

use ocellus_chat::{ChatRequest, Detail, Message};
use serde_json::{Value, json};

use crate::model::{Item, Model, PictureOptions, PicturePlan, PlacedPicture, Vision};
use crate::picture::PictureFile;
use crate::{ErrorCode, Limits, Modules, Result};

/// A picture is not scaled below this many tokens to fit the context, since nothing could be seen in it.
const LEAST_TOKENS: u32 = 16;
/// What scaled pictures leave for an answer of no given length, unless that is more than a quarter of the context.
const USUAL_ANSWER: u32 = 1024;

pub(crate) struct PromptPicture<'a> {
    pub file: PictureFile<'a>,
    pub detail: Detail,
    pub plan: PicturePlan,
    /// The places in the prompt's ids that stand for it. There is at least one.
    pub token_indices: Vec<u32>,
    pub key: PictureKey,
}

/// The SHA-256 of a picture's content and preprocessing. A server's clients share the caches, so no two may collide.
pub(crate) type PictureKey = [u8; 32];

/// What the decoder is given for each of a prompt's `ids`.
pub(crate) fn items_of(model: &Model, ids: &[u32], pictures: &[PromptPicture<'_>]) -> Vec<Item> {
    let mut items = Item::text(ids);
    if let Some(vision) = &model.vision {
        let placed =
            pictures.iter().map(|picture| PlacedPicture { plan: &picture.plan, token_indices: &picture.token_indices });
        vision.place(&mut items, &placed.collect::<Vec<_>>());
    }
    items
}

/// Lays out the pictures of one request.
pub(super) struct Arranger<'a, 'r> {
    pub vision: &'a dyn Vision,
    pub preprocessor: &'a Value,
    pub request: &'r ChatRequest,
}

impl<'r> Arranger<'_, 'r> {
    /// Each picture as the reference would have it, as far as the model's tower allows.
    pub async fn open(&self, limits: &Limits, modules: &dyn Modules) -> Result<Vec<PromptPicture<'r>>> {
        let images: Vec<_> = self.request.messages.iter().flat_map(Message::images).collect();
        if images.len() as u64 > limits.pictures {
            let message = format!("the request has {} pictures, and the limit is {}", images.len(), limits.pictures);
            return Err(ErrorCode::TooLarge.with(message));
        }
        let mut pictures = Vec::new();
        for (index, image) in images.into_iter().enumerate() {
            let file = PictureFile::open(image, index + 1, limits, modules).await?;
            pictures.push(self.arrange(file, image.detail, index, None)?);
        }
        Ok(pictures)
    }

    fn arrange(
        &self,
        file: PictureFile<'r>,
        detail: Detail,
        index: usize,
        most_tokens: Option<u32>,
    ) -> Result<PromptPicture<'r>> {
        let overrides = self.request.mm_processor_kwargs.as_ref();
        let options = PictureOptions { detail, index, preprocessor: self.preprocessor, overrides, most_tokens };
        let plan = self.vision.plan(file.size, &options)?;
        let key = file.digest(&format!("{detail:?} {:?} {}", plan.grid, json!(overrides)));
        Ok(PromptPicture { file, detail, plan, token_indices: Vec::new(), key })
    }

    /// Scales the largest pictures down, to leave room for `text_tokens` and an answer in a `context` that does not
    /// hold them as they are.
    pub fn fit(
        &self,
        pictures: Vec<PromptPicture<'r>>,
        text_tokens: u32,
        context: u32,
    ) -> Result<Vec<PromptPicture<'r>>> {
        let answer = self.request.token_limit().unwrap_or(USUAL_ANSWER).min(context / 4).max(1);
        let room = context.saturating_sub(text_tokens).saturating_sub(answer);
        // In steps, so that a follow-up question mostly finds the same pictures in the caches.
        let step = (context / 16).max(1);
        let room = if room > 4 * step { room / step * step } else { room };
        let share = largest_share(pictures.iter().map(|picture| picture.plan.rows()).collect(), room);
        if share < LEAST_TOKENS {
            return Ok(pictures);
        }
        let fitted = pictures.into_iter().enumerate().map(|(index, picture)| match picture.plan.rows() > share {
            true => self.arrange(picture.file, picture.detail, index, Some(share)),
            false => Ok(picture),
        });
        fitted.collect()
    }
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
