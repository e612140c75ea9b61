//! Decoding picture files. An error completes a sentence about the picture.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};

const FORMATS: &str = "JPEG, PNG, WebP, GIF, BMP or TIFF";

fn open(bytes: &[u8]) -> Result<(impl ImageDecoder, Orientation), String> {
    let format =
        image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled).ok_or_else(|| not_a_picture(bytes))?;
    if format == ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
        return Err("is a truncated JPEG file; send the whole file".to_owned());
    }
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(damaged)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((decoder, orientation))
}

fn damaged(error: ImageError) -> String {
    format!("is truncated or corrupt, and cannot be decoded: {error}")
}

fn not_a_picture(bytes: &[u8]) -> String {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    let mentions = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
    let kind = match () {
        () if bytes.is_empty() => "empty",
        () if start.starts_with(b"%pdf") => "a PDF document",
        () if mentions(b"<svg") => "an SVG drawing",
        () if start.starts_with(b"<") => "an HTML page",
        () if mentions(b"ftypavi") => "in the AVIF format",
        () if mentions(b"ftyphe") || mentions(b"ftypmif") => "in the HEIC format",
        () => "in an unknown format",
    };
    format!("is {kind}; send a {FORMATS} image")
}

/// Whether the first frame reaches its end marker. The decoder would fill what is missing with gray.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut at = 2;
    while let Some(&[first, marker]) = bytes.get(at..at + 2) {
        at += match (first, marker) {
            (0xff, 0xd9) => return true,
            // A segment with a length, which may hold a thumbnail with an end marker of its own.
            (0xff, 0xc0..=0xcf | 0xda..=0xfe) => match bytes.get(at + 2..at + 4) {
                Some(&[high, low]) => 2 + usize::from(u16::from_be_bytes([high, low])),
                _ => return false,
            },
            _ => 1,
        };
    }
    false
}

/// The width and the height. It reads only the header.
pub(super) fn upright_size(bytes: &[u8]) -> Result<[u32; 2], String> {
    use Orientation::*;
    let (decoder, orientation) = open(bytes)?;
    match decoder.dimensions() {
        (0, _) | (_, 0) => Err("has no pixels".to_owned()),
        (height, width) if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => {
            Ok([width, height])
        }
        (width, height) => Ok([width, height]),
    }
}

pub(super) fn upright_rgb(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let (decoder, orientation) = open(bytes)?;
    let decoded = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    let (width, height) = (decoded.width(), decoded.height());
    let rgb = if decoded.color().has_alpha() {
        over_white(decoded.into_rgba8().into_raw())
    } else {
        decoded.into_rgb8().into_raw()
    };
    let mut opaque = DynamicImage::from(RgbImage::from_raw(width, height, rgb).unwrap_or_default());
    opaque.apply_orientation(orientation);
    Ok(opaque.into_bytes())
}

/// RGBA to RGB, in place.
pub(super) fn over_white(mut pixels: Vec<u8>) -> Vec<u8> {
    let count = pixels.len() / 4;
    for pixel in 0..count {
        let alpha = u32::from(pixels[4 * pixel + 3]);
        for channel in 0..3 {
            let level = u32::from(pixels[4 * pixel + channel]);
            pixels[3 * pixel + channel] = ((level * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
        }
    }
    pixels.truncate(3 * count);
    pixels.shrink_to_fit();
    pixels
}
