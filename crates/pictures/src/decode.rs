//! Decoding picture files.

use std::borrow::Cow;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};

use crate::faults::{damaged, not_a_picture, unsupported};
use crate::jpeg::Jpeg;
use crate::samples::{Samples, narrow};
use crate::tiff::Tiff;
use crate::{Format, orientation};

const TOO_LARGE: &str = "needs too much memory to decode; scale it down";

/// A file whose header has been read.
enum Opened<'a, D> {
    Jpeg(Jpeg<'a>),
    Tiff(Box<Tiff>),
    Other(D),
}

impl<D: ImageDecoder> Opened<'_, D> {
    /// The width and the height as they are stored.
    fn size(&self) -> (u32, u32) {
        match self {
            Self::Jpeg(jpeg) => jpeg.size,
            Self::Tiff(tiff) => (tiff.page().width(), tiff.page().height()),
            Self::Other(decoder) => decoder.dimensions(),
        }
    }
}

fn open(bytes: &[u8]) -> Result<(Opened<'_, impl ImageDecoder>, Orientation), String> {
    let format = match Format::of(bytes).ok_or_else(|| not_a_picture(bytes))? {
        Format::Jpeg => return Ok((Opened::Jpeg(Jpeg::open(bytes)?), orientation::of_jpeg(bytes))),
        Format::Png => ImageFormat::Png,
        Format::WebP => ImageFormat::WebP,
        Format::Gif => ImageFormat::Gif,
        Format::Bmp => ImageFormat::Bmp,
        Format::Tiff => {
            let tiff = Tiff::open(bytes)?;
            let orientation = orientation::of_tiff(tiff.page());
            return Ok((Opened::Tiff(tiff.into()), orientation));
        }
    };
    // For a plain slice, the compiler would reuse the unoptimized copies that `image` has of some decoders' inner loops.
    let mut reader = ImageReader::with_format(Cursor::new(Cow::Borrowed(bytes)), format);
    // The caller has its own limit on pixels. This one is for what a file's metadata may claim.
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(1 << 30);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(failure)?;
    let orientation = match format {
        ImageFormat::Png => orientation::of_png(bytes),
        _ => orientation::of(decoder.exif_metadata().ok().flatten(), decoder.xmp_metadata().ok().flatten()),
    };
    Ok((Opened::Other(decoder), orientation))
}

fn failure(error: ImageError) -> String {
    match error {
        ImageError::Unsupported(what) => unsupported(what),
        ImageError::Limits(_) => TOO_LARGE.to_owned(),
        error => damaged(error),
    }
}

/// The width and the height. It decodes no pixel.
pub fn upright_size(bytes: &[u8]) -> Result<[u32; 2], String> {
    use Orientation::*;
    let (opened, orientation) = open(bytes)?;
    match opened.size() {
        (0, _) | (_, 0) => Err("has no pixels".to_owned()),
        (height, width) if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => {
            Ok([width, height])
        }
        (width, height) => Ok([width, height]),
    }
}

/// Rows of RGB bytes, with transparency laid over white.
pub fn upright_rgb(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let (opened, orientation) = open(bytes)?;
    let (width, height) = opened.size();
    let samples = match opened {
        Opened::Tiff(tiff) => tiff.decode()?,
        Opened::Jpeg(jpeg) => jpeg.decode()?,
        Opened::Other(decoder) => read(decoder)?,
    };
    let stored =
        RgbImage::from_raw(width, height, samples.into_rgb()).ok_or_else(|| damaged("it has too few samples"))?;
    Ok(orientation::apply(orientation, stored).into_raw())
}

/// The samples of these formats have 8 or 16 bits.
fn read(decoder: impl ImageDecoder) -> Result<Samples, String> {
    let colour = decoder.color_type();
    let size = isize::try_from(decoder.total_bytes()).map_err(|_| TOO_LARGE)?;
    let mut bytes = vec![0; size as usize];
    decoder.read_image(&mut bytes).map_err(failure)?;
    let is_wide = colour.bytes_per_pixel() > colour.channel_count();
    Ok(Samples { bytes: if is_wide { narrow(&bytes) } else { bytes }, per_pixel: colour.channel_count().into() })
}
