//! Decoding picture files.

use std::borrow::Cow;
use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, png::PngDecoder, webp::WebPDecoder};
use image::metadata::Orientation;
use image::{ImageDecoder, ImageError, ImageResult, Limits, RgbImage};

use crate::faults::{damaged, not_a_picture, unsupported};
use crate::jpeg::Jpeg;
use crate::samples::{Samples, narrow};
use crate::tiff::Tiff;
use crate::{Format, orientation};

const TOO_LARGE: &str = "needs too much memory to decode; scale it down";

/// The decoders of some formats. A program that names only one of the two sets does not link the other.
#[derive(Clone, Copy)]
pub struct Decoders(for<'a> fn(Format, &'a [u8]) -> Result<Header<'a>, String>);

/// Whether a file is for [`Decoders::RARE`]. All others, and what is no picture, are for [`Decoders::COMMON`].
pub fn is_rare(bytes: &[u8]) -> bool {
    Format::of(bytes).is_some_and(|format| !matches!(format, Format::Jpeg | Format::Png))
}

/// A file whose header has been read.
struct Header<'a> {
    /// The width and the height as they are stored.
    size: (u32, u32),
    orientation: Orientation,
    decode: Box<dyn FnOnce() -> Result<Samples, String> + 'a>,
}

fn open_common(format: Format, bytes: &[u8]) -> Result<Header<'_>, String> {
    match format {
        Format::Jpeg => {
            let jpeg = Jpeg::open(bytes)?;
            let orientation = orientation::of_jpeg(bytes);
            Ok(Header { size: jpeg.size, orientation, decode: Box::new(move || jpeg.decode()) })
        }
        Format::Png => open_with(PngDecoder::with_limits(reader(bytes), limits()), |_| orientation::of_png(bytes)),
        _ => Err(unsupported(format!("{format:?}"))),
    }
}

fn open_rare(format: Format, bytes: &[u8]) -> Result<Header<'_>, String> {
    match format {
        Format::WebP => open_with(WebPDecoder::new(reader(bytes)), in_metadata),
        Format::Gif => open_with(GifDecoder::new(reader(bytes)), in_metadata),
        Format::Bmp => open_with(BmpDecoder::new(reader(bytes)), in_metadata),
        Format::Tiff => {
            let tiff = Tiff::open(bytes)?;
            let size = (tiff.page().width(), tiff.page().height());
            let orientation = orientation::of_tiff(tiff.page());
            Ok(Header { size, orientation, decode: Box::new(move || tiff.decode()) })
        }
        Format::Jpeg | Format::Png => Err(unsupported(format!("{format:?}"))),
    }
}

/// For a plain slice, the compiler would reuse the unoptimized copies that `image` has of some decoders' inner loops.
fn reader(bytes: &[u8]) -> Cursor<Cow<'_, [u8]>> {
    Cursor::new(Cow::Borrowed(bytes))
}

/// The caller has its own limit on pixels. This one is for what a file's metadata may claim.
fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some(1 << 30);
    limits
}

/// Takes a decoder of the `image` crate.
fn open_with<'a, D: ImageDecoder + 'a>(
    decoder: ImageResult<D>,
    find_orientation: impl FnOnce(&mut D) -> Orientation,
) -> Result<Header<'a>, String> {
    let mut decoder = decoder.map_err(failure)?;
    decoder.set_limits(limits()).map_err(failure)?;
    let orientation = find_orientation(&mut decoder);
    Ok(Header { size: decoder.dimensions(), orientation, decode: Box::new(move || read(decoder)) })
}

fn in_metadata(decoder: &mut impl ImageDecoder) -> Orientation {
    orientation::of(decoder.exif_metadata().ok().flatten(), decoder.xmp_metadata().ok().flatten())
}

fn failure(error: ImageError) -> String {
    match error {
        ImageError::Unsupported(what) => unsupported(what),
        ImageError::Limits(_) => TOO_LARGE.to_owned(),
        error => damaged(error),
    }
}

impl Decoders {
    /// JPEG and PNG.
    pub const COMMON: Self = Self(open_common);
    /// WebP, GIF, BMP and TIFF.
    pub const RARE: Self = Self(open_rare);

    fn open<'a>(&self, bytes: &'a [u8]) -> Result<Header<'a>, String> {
        self.0(Format::of(bytes).ok_or_else(|| not_a_picture(bytes))?, bytes)
    }

    /// The width and the height. It decodes no pixel.
    pub fn upright_size(&self, bytes: &[u8]) -> Result<[u32; 2], String> {
        use Orientation::*;
        let Header { size, orientation, .. } = self.open(bytes)?;
        match size {
            (0, _) | (_, 0) => Err("has no pixels".to_owned()),
            (height, width) if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => {
                Ok([width, height])
            }
            (width, height) => Ok([width, height]),
        }
    }

    /// Rows of RGB bytes, with transparency laid over white.
    pub fn upright_rgb(&self, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let Header { size: (width, height), orientation, decode } = self.open(bytes)?;
        let stored =
            RgbImage::from_raw(width, height, decode()?.into_rgb()).ok_or_else(|| damaged("it has too few samples"))?;
        Ok(orientation::apply(orientation, stored).into_raw())
    }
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
