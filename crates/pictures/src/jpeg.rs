//! JPEG files: their segments, their pixels, and whether they have all of their blocks.

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::faults::{damaged, unsupported};
use crate::samples::Samples;

const END: u8 = 0xd9;
pub(crate) const START_OF_SCAN: u8 = 0xda;

/// A file whose header has been read.
pub(crate) struct Jpeg<'a> {
    bytes: &'a [u8],
    pub size: (u32, u32),
    /// What its pixels are decoded to.
    colours: ColorSpace,
}

fn decoder(bytes: &[u8], options: DecoderOptions) -> JpegDecoder<ZCursor<&[u8]>> {
    // The caller has its own limit on pixels.
    JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_max_width(usize::MAX).set_max_height(usize::MAX))
}

fn lenient() -> DecoderOptions {
    DecoderOptions::default().set_strict_mode(false)
}

fn failure(error: DecodeErrors) -> String {
    match error {
        DecodeErrors::Unsupported(what) => unsupported(format!("{what:?}")),
        error => damaged(error),
    }
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, String> {
        let mut header = decoder(bytes, lenient());
        header.decode_headers().map_err(failure)?;
        let (width, height) = header.dimensions().unwrap_or_default();
        let colours = match header.input_colorspace() {
            Some(kept @ (ColorSpace::Luma | ColorSpace::LumaA | ColorSpace::RGBA)) => kept,
            _ => ColorSpace::RGB,
        };
        Ok(Self { bytes, size: (width as u32, height as u32), colours })
    }

    pub fn decode(&self) -> Result<Samples, String> {
        if !is_whole(self.bytes) {
            return Err("is a truncated JPEG file; send the whole file".to_owned());
        }
        let bytes = decoder(self.bytes, lenient().jpeg_set_out_colorspace(self.colours)).decode().map_err(failure)?;
        Ok(Samples { bytes, per_pixel: self.colours.num_components() })
    }
}

/// Each segment's marker and content, up to the end of the first frame.
pub(crate) fn segments(bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = bytes.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        loop {
            match *rest {
                [0xff, END, ..] => {
                    rest = &[];
                    return Some((END, rest));
                }
                // It may hold a thumbnail, with an end marker of its own.
                [0xff, marker @ (0xc0..=0xcf | 0xda..=0xfe), high, low, ..] => {
                    let segment;
                    (segment, rest) = rest.split_at_checked(2 + usize::from(u16::from_be_bytes([high, low])))?;
                    return Some((marker, segment.get(4..).unwrap_or_default()));
                }
                _ => rest = rest.get(1..)?,
            }
        }
    })
}

/// Whether no block is missing, which the decoder would fill with gray. Phones write panoramas without an end marker,
/// so a file that lacks one is decoded strictly to find out.
fn is_whole(bytes: &[u8]) -> bool {
    if segments(bytes).any(|(marker, _)| marker == END) {
        return true;
    }
    // A progressive file could end between any two of its scans.
    if segments(bytes).take_while(|(marker, _)| *marker != START_OF_SCAN).any(|(marker, _)| marker == 0xc2) {
        return false;
    }
    let ended = [bytes, &[0xff, END]].concat();
    decoder(&ended, DecoderOptions::default().set_strict_mode(true)).decode().is_ok()
}
