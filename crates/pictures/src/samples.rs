//! From what a decoder gives to RGB, and from RGB to a file.

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

/// Decoded pixels with a byte for each sample.
pub(crate) struct Samples {
    pub bytes: Vec<u8>,
    /// A pixel is gray, gray and alpha, RGB or RGBA.
    pub per_pixel: usize,
}

impl Samples {
    /// Transparency is laid over white.
    pub fn into_rgb(self) -> Vec<u8> {
        match self.per_pixel {
            1 => self.bytes.iter().map(|&gray| [gray; 3]).collect::<Vec<_>>().into_flattened(),
            2 => {
                let pixels = self.bytes.as_chunks().0.iter().map(|&[gray, alpha]| [on_white(gray, alpha); 3]);
                pixels.collect::<Vec<_>>().into_flattened()
            }
            3 => self.bytes,
            _ => over_white(self.bytes),
        }
    }
}

/// Rounds samples of 16 bits, in this machine's byte order, to 8.
pub(crate) fn narrow(samples: &[u8]) -> Vec<u8> {
    samples.as_chunks().0.iter().map(|&pair| ((u32::from(u16::from_ne_bytes(pair)) + 128) / 257) as u8).collect()
}

fn on_white(level: u8, alpha: u8) -> u8 {
    let alpha = u32::from(alpha);
    ((u32::from(level) * alpha + 255 * (255 - alpha) + 127) / 255) as u8
}

/// Lays RGBA pixels over white, which gives RGB in the same memory.
pub fn over_white(mut pixels: Vec<u8>) -> Vec<u8> {
    let count = pixels.len() / 4;
    for pixel in 0..count {
        let alpha = pixels[4 * pixel + 3];
        for channel in 0..3 {
            pixels[3 * pixel + channel] = on_white(pixels[4 * pixel + channel], alpha);
        }
    }
    pixels.truncate(3 * count);
    pixels.shrink_to_fit();
    pixels
}

/// RGB pixels as RGBA.
pub fn opaque(rgb: &[u8]) -> Vec<u8> {
    rgb.as_chunks().0.iter().map(|&[red, green, blue]| [red, green, blue, u8::MAX]).collect::<Vec<_>>().into_flattened()
}

/// A PNG file of rows of RGB bytes.
pub fn to_png(width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>, String> {
    let mut file = Vec::new();
    let written = PngEncoder::new(&mut file).write_image(rgb, width, height, ExtendedColorType::Rgb8);
    written.map(|()| file).map_err(|error| format!("cannot be written: {error}"))
}
