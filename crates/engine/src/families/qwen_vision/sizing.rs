//! The size that a picture is given, in tokens.

use ocellus_chat::Detail;
use ocellus_plan::Size;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::families::grids::{scaled_grid, within};
use crate::model::{Builder, PictureOptions, PixelConfig};

/// What `detail: "low"` gives, since there are no tiles: 448x448 pixels in the published models.
const LOW_DETAIL_TOKENS: u32 = 256;

#[derive(Deserialize)]
pub(super) struct Preprocessor {
    min_pixels: Option<u64>,
    max_pixels: Option<u64>,
    /// The newer spelling has them as `shortest_edge` and `longest_edge`.
    size: Value,
    #[serde(flatten)]
    pixels: PixelConfig,
}

impl Preprocessor {
    /// How pixels are treated, and the least and the most that a picture gets.
    pub fn read(options: &PictureOptions<'_>) -> Result<(PixelConfig, [f64; 2])> {
        let defaults = json!({"size": {}, "resample": 3, "image_mean": PixelConfig::CLIP_MEAN, "image_std": PixelConfig::CLIP_STD});
        let Self { min_pixels, max_pixels, size, pixels } = options.read(defaults)?;
        let least = min_pixels.or(size["shortest_edge"].as_u64()).or(size["min_pixels"].as_u64()).unwrap_or(3136);
        let most = max_pixels.or(size["longest_edge"].as_u64()).or(size["max_pixels"].as_u64()).unwrap_or(1_003_520);
        Ok((pixels, [least as f64, most as f64]))
    }
}

/// The most tokens for a picture, and what a user can do about that.
#[derive(Clone, Copy)]
pub(super) struct Ceiling {
    pub tokens: u32,
    reason: &'static str,
}

/// What holds an A4 scan at 200 dpi, in tokens of 32 pixels.
const SCAN_TOKENS: u32 = 4096;
const FOR_CONTEXT: &str = "to fit the context; load the model with a larger one";

impl Ceiling {
    /// Memory is planned for the largest picture. `token_bytes` is the most that a token takes of any one buffer.
    pub fn new(builder: &Builder<'_>, context: u32, leaves_room_to_think: bool, token_bytes: u64) -> Self {
        let share = if leaves_room_to_think { (context / 2).max(SCAN_TOKENS) } else { context };
        let ceilings = [
            (u64::from(context), FOR_CONTEXT),
            (u64::from(share), "to leave half of the context, which can be raised, for thoughts and the answer"),
            (builder.limits.picture_tokens, "for the limit on a picture's tokens, which can be raised"),
            (builder.plan.capacities.buffer_bytes / token_bytes, "to fit the largest buffer of this device"),
        ];
        let (tokens, reason) = ceilings.into_iter().min_by_key(|(tokens, _)| *tokens).unwrap_or(ceilings[0]);
        Self { tokens: tokens.max(1) as u32, reason }
    }

    /// The reference's grid of tokens if there is room for it. Otherwise a smaller one, with a warning.
    pub fn size_in_tokens(
        self,
        source: Size,
        unit: u32,
        range: [f64; 2],
        options: &PictureOptions<'_>,
    ) -> (Size, Option<String>) {
        let asked = token_grid(source, unit, range);
        let asked = if options.detail == Detail::Low { within(asked, source, unit, LOW_DETAIL_TOKENS) } else { asked };
        let ceiling = match options.most_tokens {
            Some(tokens) if tokens < self.tokens => Ceiling { tokens, reason: FOR_CONTEXT },
            _ => self,
        };
        let given = within(asked, source, unit, ceiling.tokens);
        let warning = (given != asked).then(|| {
            let (number, pixels) = (options.index + 1, format!("{}x{}", given.width * unit, given.height * unit));
            let counts = format!("{} tokens in place of {}", given.area(), asked.area());
            format!("picture {number} was scaled down to {pixels} pixels, {counts}, {}", ceiling.reason)
        });
        (given, warning)
    }
}

/// The picture's size in tokens of `unit` pixels a side, with an area in a `range` of pixels.
fn token_grid(source: Size, unit: u32, range: [f64; 2]) -> Size {
    let rounded = [source.width, source.height].map(|side| (f64::from(side) / f64::from(unit)).round_ties_even());
    scaled_grid(source, rounded, unit, range)
}
