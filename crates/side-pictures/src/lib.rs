//! The side module that decodes rare picture formats, and encodes PNG. A refusal completes a sentence about the picture.
#![cfg(target_arch = "wasm32")]

use ocellus_pictures::Decoders;
use ocellus_side as _;
use wasm_bindgen::prelude::*;

/// The width and the height.
#[wasm_bindgen(js_name = uprightSize)]
pub fn upright_size(file: &[u8]) -> Result<Vec<u32>, String> {
    Decoders::RARE.upright_size(file).map(Vec::from)
}

/// Rows of RGB bytes.
#[wasm_bindgen(js_name = uprightRgb)]
pub fn upright_rgb(file: &[u8]) -> Result<Vec<u8>, String> {
    Decoders::RARE.upright_rgb(file)
}

/// A PNG file of rows of RGB bytes.
#[wasm_bindgen(js_name = toPng)]
pub fn to_png(width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>, String> {
    ocellus_pictures::to_png(width, height, rgb)
}
