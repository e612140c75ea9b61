//! Which way up a picture is, from wherever Pillow finds that: EXIF, and else XMP.

use image::metadata::Orientation;
use image::{RgbImage, imageops};
use png::{Decoded, StreamingDecoder};
use tiff_reader::Ifd;

use crate::jpeg;

const EXIF_MARK: &[u8] = b"Exif\0\0";
const ORIENTATION_TAG: u16 = 0x112;
const XMP_TAG: u16 = 700;
/// The most that a compressed text of a PNG file is unpacked to.
const LONGEST_TEXT: usize = 4 << 20;

fn from_number(number: Option<u32>) -> Orientation {
    number.and_then(|number| Orientation::from_exif(number.try_into().ok()?)).unwrap_or(Orientation::NoTransforms)
}

pub(crate) fn of(exif: Option<Vec<u8>>, xmp: Option<Vec<u8>>) -> Orientation {
    from_number(exif.and_then(|exif| in_exif(&exif)).or_else(|| in_xmp(&xmp?)))
}

/// EXIF has the layout of TIFF. Only this one entry is read, since cameras often get others wrong.
fn in_exif(mut exif: &[u8]) -> Option<u32> {
    while let Some(rest) = exif.strip_prefix(EXIF_MARK) {
        exif = rest;
    }
    let is_little_endian = exif.starts_with(b"II");
    let number = |at: usize, size: usize| {
        let bytes = exif.get(at..at.checked_add(size)?)?.iter();
        let add = |number, byte: &u8| number << 8 | usize::from(*byte);
        Some(if is_little_endian { bytes.rev().fold(0, add) } else { bytes.fold(0, add) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + 12 * index);
    let entry = entries.rfind(|&entry| number(entry, 2) == Some(ORIENTATION_TAG.into()))?;
    // The types are SHORT and LONG, and their signed forms.
    let size = match number(entry + 2, 2)? {
        3 | 8 => 2,
        4 | 9 => 4,
        _ => return None,
    };
    number(entry + 8, size)?.try_into().ok()
}

/// It is an attribute or an element.
fn in_xmp(xmp: &[u8]) -> Option<u32> {
    let digit = |after: &str| after.strip_prefix("=\"").or(after.strip_prefix('>'))?.chars().next()?.to_digit(10);
    String::from_utf8_lossy(xmp).split("tiff:Orientation").skip(1).find_map(digit)
}

pub(crate) fn of_tiff(page: &Ifd) -> Orientation {
    let in_xmp = || in_xmp(page.tag(XMP_TAG)?.value.as_bytes()?);
    from_number(page.tag(ORIENTATION_TAG).and_then(|tag| tag.value.as_u32()).or_else(in_xmp))
}

pub(crate) fn of_jpeg(bytes: &[u8]) -> Orientation {
    let with_mark = |mark: &'static [u8]| {
        let header = jpeg::segments(bytes).take_while(|(marker, _)| *marker != jpeg::START_OF_SCAN);
        header.filter(|(marker, _)| *marker == 0xe1).filter_map(move |(_, content)| content.strip_prefix(mark))
    };
    // Long EXIF goes on in further segments.
    let exif = with_mark(EXIF_MARK).flatten().copied().collect();
    of(Some(exif), with_mark(b"http://ns.adobe.com/xap/1.0/\0").last().map(<[u8]>::to_vec))
}

/// The chunks after the pixels count too.
pub(crate) fn of_png(bytes: &[u8]) -> Orientation {
    let (mut decoder, mut rest) = (StreamingDecoder::new(), bytes);
    decoder.set_ignore_iccp_chunk(true);
    // Without a buffer for them, the pixels are skipped.
    while let Ok((count, event)) = decoder.update(rest, None) {
        rest = &rest[count..];
        if rest.is_empty() || matches!(event, Decoded::ChunkComplete(png::chunk::IEND)) {
            break;
        }
    }
    let Some(info) = decoder.info() else { return Orientation::NoTransforms };
    let text = |keyword: &str| {
        let plain = || Some(info.uncompressed_latin1_text.iter().rfind(|chunk| chunk.keyword == keyword)?.text.clone());
        let compressed = || {
            let mut chunk = info.compressed_latin1_text.iter().rfind(|chunk| chunk.keyword == keyword)?.clone();
            chunk.decompress_text_with_limit(LONGEST_TEXT).and_then(|()| chunk.get_text()).ok()
        };
        let international = || {
            let mut chunk = info.utf8_text.iter().rfind(|chunk| chunk.keyword == keyword)?.clone();
            chunk.decompress_text_with_limit(LONGEST_TEXT).and_then(|()| chunk.get_text()).ok()
        };
        plain().or_else(compressed).or_else(international)
    };
    // ImageMagick writes a line break, a name and a length, and then lines of hexadecimal digits.
    let in_profile = || hex::decode(text("Raw profile type exif")?.split('\n').skip(3).collect::<String>()).ok();
    let exif = info.exif_metadata.as_deref().map(<[u8]>::to_vec).or_else(in_profile);
    of(exif, text("XML:com.adobe.xmp").map(String::into_bytes))
}

/// Turns a picture upright.
pub(crate) fn apply(orientation: Orientation, mut picture: RgbImage) -> RgbImage {
    use Orientation::*;
    match orientation {
        NoTransforms | FlipHorizontal => {}
        Rotate90 | Rotate90FlipH => picture = imageops::rotate90(&picture),
        Rotate270 | Rotate270FlipH => picture = imageops::rotate270(&picture),
        Rotate180 => imageops::rotate180_in_place(&mut picture),
        FlipVertical => imageops::flip_vertical_in_place(&mut picture),
    }
    if matches!(orientation, FlipHorizontal | Rotate90FlipH | Rotate270FlipH) {
        imageops::flip_horizontal_in_place(&mut picture);
    }
    picture
}
