//! From a request's picture to upright RGB pixels.

use std::borrow::Cow;

use ocellus_chat::{Image, ImageSource};
use ocellus_pictures::{data_url, over_white, upright_rgb, upright_size};
use ocellus_plan::{Rgb, Size};
use sha2::{Digest, Sha256};

use crate::base::panics::contain;
use crate::base::show_size;
use crate::{Error, ErrorCode, Limits, Result};

/// A picture whose size is known.
pub(crate) struct PictureFile<'a> {
    bytes: Cow<'a, [u8]>,
    /// The bytes are RGBA pixels.
    decoded: bool,
    /// Its place in the request, from 1.
    number: usize,
    /// Its size when upright.
    pub size: Size,
}

fn refusal(code: ErrorCode, number: usize, fault: &str) -> Error {
    code.with(format!("picture {number} {fault}"))
}

fn decoder_failure(number: usize) -> Error {
    refusal(ErrorCode::InvalidImage, number, "has a form that its decoder fails on; save it again as PNG or JPEG")
}

/// Reads a picture's header, and fails as a request with it as its picture `number` would.
pub fn check_picture(image: &Image, number: usize, limits: &Limits) -> Result<()> {
    PictureFile::open(image, number, limits).map(drop)
}

impl<'a> PictureFile<'a> {
    pub fn open(image: &'a Image, number: usize, limits: &Limits) -> Result<Self> {
        let invalid = |fault: String| refusal(ErrorCode::InvalidImage, number, &fault);
        let too_large = |fault: String| Err(refusal(ErrorCode::TooLarge, number, &format!("is too large: {fault}")));
        let (bytes, given_size) = match image.source {
            ImageSource::Bytes(ref bytes) => (Cow::Borrowed(bytes.as_slice()), None),
            ImageSource::Url(ref url) => (Cow::Owned(data_url::decode(url).map_err(invalid)?), None),
            ImageSource::Pixels { width, height, ref rgba } => (rgba.into(), Some(Size { width, height })),
        };
        let size = match given_size {
            Some(size) if size.area() == 0 => return Err(invalid("has no pixels".to_owned())),
            Some(size) if size.area().checked_mul(4) != Some(bytes.len() as u64) => {
                return Err(invalid(format!("has {} bytes for {}x{} pixels", bytes.len(), size.width, size.height)));
            }
            Some(size) => size,
            None if bytes.len() as u64 > limits.picture_bytes => {
                let [size, limit] = [bytes.len() as u64, limits.picture_bytes].map(show_size);
                return too_large(format!("its file has {size}, and the limit is {limit}"));
            }
            None => {
                let [width, height] = contain(decoder_failure(number), || upright_size(&bytes).map_err(invalid))?;
                Size { width, height }
            }
        };
        if size.area() > limits.picture_pixels {
            let (Size { width, height }, limit) = (size, limits.picture_pixels);
            return too_large(format!(
                "it has {width}x{height} pixels, and the limit is {limit} pixels; scale it down"
            ));
        }
        if size.width.max(size.height) > Rgb::LONGEST_SIDE {
            return too_large(format!("a side has more than {} pixels; scale it down", Rgb::LONGEST_SIDE));
        }
        Ok(Self { bytes, decoded: given_size.is_some(), number, size })
    }

    /// The SHA-256 of `label`, which has no line break, and its content.
    pub fn digest(&self, label: &str) -> [u8; 32] {
        let start = format!("{label} {:?} {}\n", self.size, self.decoded);
        Sha256::new().chain_update(start).chain_update(&self.bytes).finalize().into()
    }

    /// Its pixels, with transparency laid over white.
    pub fn decode(&self) -> Result<Rgb> {
        Ok(Rgb { size: self.size, bytes: self.rgb_bytes()? })
    }

    fn rgb_bytes(&self) -> Result<Vec<u8>> {
        if self.decoded {
            return Ok(over_white(self.bytes.to_vec()));
        }
        let invalid = |fault: String| refusal(ErrorCode::InvalidImage, self.number, &fault);
        contain(decoder_failure(self.number), || {
            #[cfg(test)]
            assert!(!self.bytes.ends_with(b"planted panic"), "as planted");
            upright_rgb(&self.bytes).map_err(invalid)
        })
    }
}
