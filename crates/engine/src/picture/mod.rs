//! From a request's picture to upright RGB pixels.

mod data_url;
mod decode;

use std::borrow::Cow;

use ocellus_chat::{Image, ImageSource};
use ocellus_gpu::{Picture, Size};

use crate::options::show_size;
use crate::{Error, ErrorCode, Limits, Result};

/// A picture's file whose header has been read.
pub(crate) struct PictureFile<'a> {
    bytes: Cow<'a, [u8]>,
    /// Its place in the request, from 1.
    number: usize,
    /// Its size when upright.
    pub size: Size,
}

fn refusal(code: ErrorCode, number: usize, fault: &str) -> Error {
    code.with(format!("picture {number} {fault}"))
}

impl<'a> PictureFile<'a> {
    pub fn open(image: &'a Image, number: usize, limits: &Limits) -> Result<Self> {
        let invalid = |fault: String| refusal(ErrorCode::InvalidImage, number, &fault);
        let too_large = |fault: String| Err(refusal(ErrorCode::TooLarge, number, &format!("is too large: {fault}")));
        let bytes = match &image.source {
            ImageSource::Bytes(bytes) => Cow::Borrowed(bytes.as_slice()),
            ImageSource::Url(url) => Cow::Owned(data_url::decode(url).map_err(invalid)?),
        };
        if bytes.len() as u64 > limits.picture_bytes {
            let [size, limit] = [bytes.len() as u64, limits.picture_bytes].map(show_size);
            return too_large(format!("its file has {size}, and the limit is {limit}"));
        }
        let size = decode::upright_size(&bytes).map_err(invalid)?;
        if size.area() > limits.picture_pixels {
            let (Size { width, height }, limit) = (size, limits.picture_pixels);
            return too_large(format!(
                "it has {width}x{height} pixels, and the limit is {limit} pixels; scale it down"
            ));
        }
        if size.width.max(size.height) > Picture::LONGEST_SIDE {
            return too_large(format!("a side has more than {} pixels; scale it down", Picture::LONGEST_SIDE));
        }
        Ok(Self { bytes, number, size })
    }

    /// Rows of RGB bytes, with transparency laid over white.
    pub fn decode(&self) -> Result<Vec<u8>> {
        decode::upright_rgb(&self.bytes).map_err(|fault| refusal(ErrorCode::InvalidImage, self.number, &fault))
    }
}
