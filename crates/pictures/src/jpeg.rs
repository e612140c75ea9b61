//! A JPEG file's segments, and whether it has all of its blocks.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

const END: u8 = 0xd9;
pub(crate) const START_OF_SCAN: u8 = 0xda;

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
pub(crate) fn is_whole(bytes: &[u8]) -> bool {
    if segments(bytes).any(|(marker, _)| marker == END) {
        return true;
    }
    // A progressive file could end between any two of its scans.
    if segments(bytes).take_while(|(marker, _)| *marker != START_OF_SCAN).any(|(marker, _)| marker == 0xc2) {
        return false;
    }
    let ended = [bytes, &[0xff, END]].concat();
    let options = DecoderOptions::default().set_strict_mode(true).set_max_width(usize::MAX).set_max_height(usize::MAX);
    JpegDecoder::new_with_options(ZCursor::new(ended.as_slice()), options).decode().is_ok()
}
