//! TIFF pages in the codings of fax machines, which the TIFF library leaves to another.

use hayro_ccitt::{DecodeSettings, EncodingMode};
use tiff_reader::Ifd;

use crate::faults::{damaged, unsupported};

/// The values of the compression tag.
const RUN_LENGTHS: u16 = 2;
const GROUP_3: u16 = 3;
const GROUP_4: u16 = 4;
/// Its lowest bit says that Group 3 is coded in two dimensions.
const GROUP_3_OPTIONS: u16 = 292;

pub(crate) fn is_fax(page: &Ifd) -> bool {
    [RUN_LENGTHS, GROUP_3, GROUP_4].contains(&page.compression())
}

/// Takes a strip's rows.
struct Strip<'a> {
    rows: std::slice::ChunksExactMut<'a, u8>,
    /// The level of the colour that each row starts with.
    paper: u8,
}

impl hayro_ccitt::Decoder for Strip<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.rows.next() else { return };
        row.fill(self.paper);
        for run in changes.chunks(2) {
            let end = run.get(1).map_or(row.len(), |&end| row.len().min(end as usize));
            row[end.min(run[0] as usize)..end].fill(!self.paper);
        }
    }
}

/// Gives a gray level for each pixel.
pub(crate) fn decode(page: &Ifd, file: &[u8]) -> Result<Vec<u8>, String> {
    let (offsets, lengths) =
        page.strip_offsets().zip(page.strip_byte_counts()).ok_or_else(|| unsupported("a fax in tiles"))?;
    let is_in_two_dimensions =
        page.tag(GROUP_3_OPTIONS).and_then(|tag| tag.value.as_u32()).is_some_and(|options| options & 1 == 1);
    let encoding = match page.compression() {
        GROUP_4 => EncodingMode::Group4,
        GROUP_3 if is_in_two_dimensions => EncodingMode::Group3_2D,
        _ => EncodingMode::Group3_1D,
    };
    let (width, rows) = (page.width(), page.rows_per_strip().clamp(1, page.height()));
    let paper = if page.photometric_interpretation() == Some(1) { 0 } else { 255 };
    let mut picture = vec![0; width as usize * page.height() as usize];
    let mut places = offsets.into_iter().zip(lengths);
    for pixels in picture.chunks_mut(width as usize * rows as usize) {
        let data = places
            .next()
            .and_then(|(offset, length)| file.get(offset.try_into().ok()?..)?.get(..length.try_into().ok()?));
        let mut data = data.ok_or_else(|| damaged("a strip is missing"))?.to_vec();
        if page.fill_order() == 2 {
            data.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        let settings = DecodeSettings {
            columns: width,
            rows: (pixels.len() / width as usize) as u32,
            end_of_block: true,
            end_of_line: false,
            rows_are_byte_aligned: page.compression() == RUN_LENGTHS,
            encoding,
            // A received fax may have a few bad lines.
            strict: false,
            cancel: None,
        };
        let mut strip = Strip { rows: pixels.chunks_exact_mut(width as usize), paper };
        hayro_ccitt::decode(&data, &mut strip, &settings).map_err(damaged)?;
        if strip.rows.next().is_some() {
            return Err(damaged("a strip lacks rows"));
        }
    }
    Ok(picture)
}
