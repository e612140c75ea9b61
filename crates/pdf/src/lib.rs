//! The pages of a PDF file as pictures. Browsers do without it.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
#![cfg(not(target_arch = "wasm32"))]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hayro::hayro_interpret::{InterpreterSettings, InterpreterWarning};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use serde::{Deserialize, Serialize};

/// Pixels for each of a page's points, which makes 144 an inch. Small print is still legible then.
const SCALE: f32 = 2.0;
/// A page that is larger than A3 gets fewer.
const MOST_PIXELS: u64 = 4 << 20;
/// The renderer counts a side in 16 bits.
const LONGEST_SIDE: f32 = 16_384.0;

/// What a document may take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    /// The number of pages.
    pub pages: u64,
    /// The pixels of each. A page is scaled down to them.
    pub pixels: u64,
}

/// A rendered page.
#[derive(Debug, Serialize, Deserialize)]
pub struct RenderedPage {
    /// It as a PNG file.
    #[serde(with = "serde_bytes")]
    pub png: Vec<u8>,
    /// Whether a font or a picture on it could not be drawn.
    pub is_incomplete: bool,
}

/// Why a document is not rendered.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// It has so many pages, which are more than there is room for.
    TooManyPages(u64),
    /// The text completes a sentence about the file.
    Unreadable(String),
}

/// A document's pages, or why it has none.
pub type Outcome = Result<Vec<RenderedPage>, Fault>;

fn unreadable(fault: &str) -> Fault {
    Fault::Unreadable(format!("is a PDF document that {fault}"))
}

/// Renders each page on white, for as long as `goes_on` says so.
pub fn render(file: Vec<u8>, room: Room, goes_on: &dyn Fn() -> bool) -> Outcome {
    let pdf = Pdf::new(file).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => {
            unreadable("needs a password; save a copy without one")
        }
        LoadPdfError::Decryption(_) => unreadable("cannot be decrypted; save a copy without encryption"),
        LoadPdfError::Invalid => unreadable("is truncated or corrupt"),
    })?;
    match pdf.pages().len() as u64 {
        0 => return Err(unreadable("has no pages")),
        pages if pages > room.pages => return Err(Fault::TooManyPages(pages)),
        _ => {}
    }
    let cache = RenderCache::new();
    pdf.pages().iter().take_while(|_| goes_on()).map(|page| render_page(page, &cache, room.pixels)).collect()
}

fn render_page<'a>(page: &'a Page<'a>, cache: &RenderCache<'a>, most_pixels: u64) -> Result<RenderedPage, Fault> {
    let (width, height) = page.render_dimensions();
    let fitting = (most_pixels.min(MOST_PIXELS) as f32 / (width * height)).sqrt();
    let scale = SCALE.min(fitting).min(LONGEST_SIDE / width.max(height));
    if !(width * scale >= 1.0 && height * scale >= 1.0) {
        return Err(unreadable(&format!("has a page of {width} by {height} points")));
    }

    let has_gap = Arc::new(AtomicBool::new(false));
    let noted = Arc::clone(&has_gap);
    let warning_sink = Arc::new(move |_: InterpreterWarning| noted.store(true, Ordering::Relaxed));
    let settings = InterpreterSettings { warning_sink, ..InterpreterSettings::default() };
    let canvas = PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE };
    let pixmap = hayro::render(page, cache, &settings, &RenderSettings::default(), &canvas);

    let rgb = ocellus_pictures::over_white(pixmap.data_as_u8_slice().to_vec());
    let png =
        ocellus_pictures::to_png(pixmap.width().into(), pixmap.height().into(), &rgb).map_err(Fault::Unreadable)?;
    Ok(RenderedPage { png, is_incomplete: has_gap.load(Ordering::Relaxed) })
}
