//! From a request's picture to upright RGB pixels.

use std::borrow::Cow;
use std::rc::Rc;

use ocellus_chat::{Image, ImageSource};
use ocellus_pictures::{Decoders, data_url, is_rare, over_white};
use ocellus_plan::{Rgb, Size};
use sha2::{Digest, Sha256};

use crate::base::panics::contain;
use crate::base::show_size;
use crate::{Decoder, DecoderFault, Error, ErrorCode, Limits, Modules, Result};

/// A picture whose size is known.
pub(crate) struct PictureFile<'a> {
    bytes: Cow<'a, [u8]>,
    /// Without one, the bytes are RGBA pixels.
    decoder: Option<Rc<dyn Decoder>>,
    /// Its place in the request, from 1.
    number: usize,
    /// Its size when upright.
    pub size: Size,
}

fn refusal(code: ErrorCode, number: usize, fault: &str) -> Error {
    code.with(format!("picture {number} {fault}"))
}

fn too_large(number: usize, fault: &str) -> Error {
    refusal(ErrorCode::TooLarge, number, &format!("is too large: {fault}"))
}

/// Refuses a request with too many pictures.
pub(crate) fn check_count(count: usize, limits: &Limits) -> Result<()> {
    if count as u64 > limits.pictures {
        return Err(
            ErrorCode::TooLarge.with(format!("the request has {count} pictures, and the limit is {}", limits.pictures))
        );
    }
    Ok(())
}

/// Runs a decoder on picture `number`.
fn decoding<T>(number: usize, work: impl FnOnce() -> std::result::Result<T, DecoderFault>) -> Result<T> {
    let invalid = |fault: &str| refusal(ErrorCode::InvalidImage, number, fault);
    contain(invalid("has a form that its decoder fails on; save it again as PNG or JPEG"), || {
        work().map_err(|fault| match fault {
            DecoderFault::Refused(fault) => invalid(&fault),
            DecoderFault::Stopped(error) => error,
        })
    })
}

/// What a program does to pictures before it has an engine.
#[cfg(not(target_arch = "wasm32"))]
mod native {
    use super::*;

    /// Whether its file is a PDF document. Of a data URL, only the start is decoded.
    pub(crate) fn is_pdf(image: &Image) -> bool {
        match &image.source {
            ImageSource::Bytes(file) => ocellus_pictures::is_pdf(file),
            ImageSource::Url(url) => data_url::decode_start(url).is_ok_and(|start| ocellus_pictures::is_pdf(&start)),
            ImageSource::Pixels { .. } => false,
        }
    }

    /// The contents of its file, if they are within the limit.
    pub(crate) fn file_of(image: &Image, number: usize, limits: &Limits) -> Result<Vec<u8>> {
        Ok(match Content::of(image, number, limits)? {
            Content::File(file) => file.into_owned(),
            Content::Pixels(..) => Vec::new(),
        })
    }

    /// A PDF document gives nothing, since only rendering it tells more.
    fn open<'a>(image: &'a Image, number: usize, limits: &Limits) -> Result<Option<PictureFile<'a>>> {
        let content = Content::of(image, number, limits)?;
        let decoders = if content.is_rare() { Decoders::RARE } else { Decoders::COMMON };
        (!is_pdf(image)).then(|| PictureFile::new(content, Rc::new(decoders), number, limits)).transpose()
    }

    /// Reads a picture's header, and fails as a request with it as its picture `number` would.
    pub fn check_picture(image: &Image, number: usize, limits: &Limits) -> Result<()> {
        open(image, number, limits).map(drop)
    }

    /// The same picture as pixels, so that an engine need not decode it. A PDF document stays as it is.
    pub fn decode_picture(image: Image, limits: &Limits) -> Result<Image> {
        let Some(Rgb { size, bytes }) = open(&image, 1, limits)?.map(|file| file.decode()).transpose()? else {
            return Ok(image);
        };
        let rgba = ocellus_pictures::opaque(&bytes);
        Ok(Image { source: ImageSource::Pixels { width: size.width, height: size.height, rgba }, ..image })
    }
}

#[cfg(not(target_arch = "wasm32"))]
pub use native::{check_picture, decode_picture};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use native::{file_of, is_pdf};

/// What a request gives for a picture.
enum Content<'a> {
    File(Cow<'a, [u8]>),
    Pixels(Size, &'a [u8]),
}

impl<'a> Content<'a> {
    fn of(image: &'a Image, number: usize, limits: &Limits) -> Result<Self> {
        let invalid = |fault: String| refusal(ErrorCode::InvalidImage, number, &fault);
        let file = match image.source {
            ImageSource::Bytes(ref bytes) => Cow::Borrowed(bytes.as_slice()),
            ImageSource::Url(ref url) => Cow::Owned(data_url::decode(url).map_err(invalid)?),
            ImageSource::Pixels { width, height, ref rgba } => {
                let size = Size { width, height };
                if size.area() == 0 {
                    return Err(invalid("has no pixels".to_owned()));
                }
                if size.area().checked_mul(4) != Some(rgba.len() as u64) {
                    return Err(invalid(format!("has {} bytes for {width}x{height} pixels", rgba.len())));
                }
                return Ok(Self::Pixels(size, rgba));
            }
        };
        if file.len() as u64 > limits.picture_bytes {
            let [size, limit] = [file.len() as u64, limits.picture_bytes].map(show_size);
            return Err(too_large(number, &format!("its file has {size}, and the limit is {limit}")));
        }
        Ok(Self::File(file))
    }

    fn is_rare(&self) -> bool {
        matches!(self, Self::File(file) if is_rare(file))
    }
}

impl<'a> PictureFile<'a> {
    pub async fn open(image: &'a Image, number: usize, limits: &Limits, modules: &dyn Modules) -> Result<Self> {
        let content = Content::of(image, number, limits)?;
        let decoder = if content.is_rare() { modules.rare_decoder().await? } else { Rc::new(Decoders::COMMON) };
        Self::new(content, decoder, number, limits)
    }

    /// For a picture that is known to be pixels, or a file of a common format.
    pub fn open_common(image: &'a Image, number: usize, limits: &Limits) -> Result<Self> {
        Self::new(Content::of(image, number, limits)?, Rc::new(Decoders::COMMON), number, limits)
    }

    fn new(content: Content<'a>, decoder: Rc<dyn Decoder>, number: usize, limits: &Limits) -> Result<Self> {
        let picture = match content {
            Content::Pixels(size, rgba) => Self { bytes: rgba.into(), decoder: None, number, size },
            Content::File(bytes) => {
                let [width, height] = decoding(number, || decoder.upright_size(&bytes))?;
                Self { bytes, decoder: Some(decoder), number, size: Size { width, height } }
            }
        };
        let size = picture.size;
        if size.area() > limits.picture_pixels {
            let (Size { width, height }, limit) = (size, limits.picture_pixels);
            let fault = format!("it has {width}x{height} pixels, and the limit is {limit} pixels; scale it down");
            return Err(too_large(number, &fault));
        }
        if size.width.max(size.height) > Rgb::LONGEST_SIDE {
            return Err(too_large(
                number,
                &format!("a side has more than {} pixels; scale it down", Rgb::LONGEST_SIDE),
            ));
        }
        Ok(picture)
    }

    /// The SHA-256 of `label`, which has no line break, and its content.
    pub fn digest(&self, label: &str) -> [u8; 32] {
        let start = format!("{label} {:?} {}\n", self.size, self.decoder.is_none());
        Sha256::new().chain_update(start).chain_update(&self.bytes).finalize().into()
    }

    /// Its pixels, with transparency laid over white.
    pub fn decode(&self) -> Result<Rgb> {
        Ok(Rgb { size: self.size, bytes: self.rgb_bytes()? })
    }

    fn rgb_bytes(&self) -> Result<Vec<u8>> {
        let Some(decoder) = &self.decoder else { return Ok(over_white(self.bytes.to_vec())) };
        decoding(self.number, || {
            #[cfg(test)]
            assert!(!self.bytes.ends_with(b"planted panic"), "as planted");
            decoder.upright_rgb(&self.bytes)
        })
    }
}
