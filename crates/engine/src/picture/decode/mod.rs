//! Decoding picture files. An error completes a sentence about the picture.

mod fax;
mod jpeg;
mod orientation;
mod tiff;

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};

use self::tiff::Tiff;

const FORMATS: &str = "JPEG, PNG, WebP, GIF, BMP or TIFF";

/// A file whose header has been read.
enum Opened<D> {
    Tiff(Box<Tiff>),
    Other(D),
}

/// The format that a file's content shows, if it is one of ours.
pub(super) fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    let is_tiff = matches!(bytes, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..]);
    if is_tiff { Some(ImageFormat::Tiff) } else { image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled) }
}

fn open(bytes: &[u8]) -> Result<(Opened<impl ImageDecoder>, Orientation), String> {
    let format = format_of(bytes).ok_or_else(|| not_a_picture(bytes))?;
    if format == ImageFormat::Tiff {
        let tiff = Tiff::open(bytes)?;
        let orientation = orientation::of_tiff(tiff.page());
        return Ok((Opened::Tiff(tiff.into()), orientation));
    }
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    // The caller has its own limit on pixels. This one is for what a file's metadata may claim.
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(1 << 30);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(failure)?;
    let orientation = match format {
        ImageFormat::Jpeg => orientation::of_jpeg(bytes),
        ImageFormat::Png => orientation::of_png(bytes),
        _ => orientation::of(decoder.exif_metadata().ok().flatten(), decoder.xmp_metadata().ok().flatten()),
    };
    Ok((Opened::Other(decoder), orientation))
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("is truncated or corrupt, and cannot be decoded: {error:.200}")
}

fn unsupported(what: impl std::fmt::Display) -> String {
    format!("has a form that is not supported ({what:.200}); save it as PNG or JPEG")
}

fn failure(error: ImageError) -> String {
    match error {
        ImageError::Unsupported(what) => unsupported(what),
        ImageError::Limits(_) => "needs too much memory to decode; scale it down".to_owned(),
        error => damaged(error),
    }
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

/// The width and the height. It decodes no pixel.
pub(super) fn upright_size(bytes: &[u8]) -> Result<[u32; 2], String> {
    use Orientation::*;
    let (opened, orientation) = open(bytes)?;
    let size = match opened {
        Opened::Tiff(tiff) => (tiff.page().width(), tiff.page().height()),
        Opened::Other(decoder) => decoder.dimensions(),
    };
    match size {
        (0, _) | (_, 0) => Err("has no pixels".to_owned()),
        (height, width) if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => {
            Ok([width, height])
        }
        (width, height) => Ok([width, height]),
    }
}

pub(super) fn upright_rgb(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let (opened, orientation) = open(bytes)?;
    let decoded = match opened {
        Opened::Tiff(tiff) => tiff.decode()?,
        Opened::Other(_) if format_of(bytes) == Some(ImageFormat::Jpeg) && !jpeg::is_whole(bytes) => {
            return Err("is a truncated JPEG file; send the whole file".to_owned());
        }
        Opened::Other(decoder) => DynamicImage::from_decoder(decoder).map_err(failure)?,
    };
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
