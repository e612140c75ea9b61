//! The first page of a TIFF file.

use tiff_reader::{ColorModel, ExtraSample, Ifd, OpenOptions, TiffError, TiffFile};

use crate::faults::{damaged, unsupported};
use crate::fax;
use crate::samples::{Samples, narrow};

/// The most that a picture's samples may take for each pixel: four floats.
const MOST_PIXEL_BYTES: usize = 16;

pub(crate) struct Tiff(TiffFile);

pub(crate) fn failure(error: TiffError) -> String {
    use TiffError::*;
    match error {
        UnsupportedCompression(_) | UnsupportedPredictor(_) | UnsupportedPlanarConfiguration(_) => unsupported(error),
        UnsupportedBitsPerSample(_) | UnsupportedSampleFormat(_) => unsupported(error),
        InvalidImageLayout(ref what) if what.contains("support") || what.contains("require") => unsupported(error),
        DecompressionFailed { ref reason, .. } if reason.contains("unsupported") => unsupported(reason),
        DecodeOutputTooLarge { .. } | DecodeOutputAllocationFailed { .. } => {
            "needs too much memory to decode; scale it down".to_owned()
        }
        error => damaged(error),
    }
}

impl Tiff {
    pub fn open(bytes: &[u8]) -> Result<Self, String> {
        let open = |decode_output_bytes| {
            let options = OpenOptions { block_cache_bytes: 0, decode_output_bytes, ..OpenOptions::default() };
            TiffFile::from_bytes_with_options(bytes.to_vec(), options).map_err(failure)
        };
        // Memory is held to what the picture's size needs, whatever its tiles claim. The caller limits that size.
        let pixels = open(0)?
            .ifd(0)
            .map(|page| (page.width() as usize).saturating_mul(page.height() as usize))
            .map_err(failure)?;
        open(pixels.saturating_mul(MOST_PIXEL_BYTES).saturating_add(64 << 20)).map(Self)
    }

    pub fn page(&self) -> &Ifd {
        &self.0.ifds()[0]
    }

    pub fn decode(&self) -> Result<Samples, String> {
        let page = self.page();
        if fax::is_fax(page) {
            return Ok(Samples { bytes: fax::decode(page, self.0.raw_bytes().unwrap_or_default())?, per_pixel: 1 });
        }
        let (colours, extras) = match page.color_model().map_err(failure)? {
            ColorModel::Grayscale { extra_samples, .. } => (1, extra_samples),
            ColorModel::Rgb { extra_samples }
            | ColorModel::Cmyk { extra_samples }
            | ColorModel::Palette { extra_samples, .. }
            | ColorModel::YCbCr { extra_samples, .. } => (3, extra_samples),
            _ => return Err(unsupported("TIFF in Lab colours, in other inks than CMYK, or as a mask")),
        };
        let is_premultiplied = extras.first() == Some(&ExtraSample::AssociatedAlpha);
        // As in Pillow, a fourth sample that the file does not explain is alpha.
        let is_unexplained = !extras.is_empty() && page.extra_samples().is_ok_and(|listed| listed.is_empty());
        let has_alpha = is_premultiplied || is_unexplained || extras.first() == Some(&ExtraSample::UnassociatedAlpha);

        let (mut levels, samples, kept) =
            (self.levels(colours)?, colours + extras.len(), colours + usize::from(has_alpha));
        if kept < samples {
            levels = levels.chunks_exact(samples).flat_map(|pixel| &pixel[..kept]).copied().collect();
        }
        if is_premultiplied {
            for (alpha, colour) in levels.chunks_exact_mut(kept).filter_map(<[u8]>::split_last_mut) {
                colour
                    .iter_mut()
                    .for_each(|level| *level = (255 * u32::from(*level) / u32::from(*alpha).max(1)).min(255) as u8);
            }
        }
        Ok(Samples { bytes: levels, per_pixel: kept })
    }

    /// Every sample as a byte.
    fn levels(&self, colours: usize) -> Result<Vec<u8>, String> {
        const UNSIGNED: u16 = 1;
        const FLOAT: u16 = 3;
        let layout = self.page().decoded_raster_layout().map_err(failure)?;
        let read = || self.0.read_decoded_image_bytes(0).map_err(failure);
        Ok(match (layout.sample_format, layout.bits_per_sample) {
            (UNSIGNED, 8) => read()?,
            (UNSIGNED, 16) => narrow(&read()?),
            // Colours go from 0 to 1. Gray floats are measurements, with no agreed scale.
            (FLOAT, 32) if colours == 3 => {
                read()?.as_chunks().0.iter().map(|&word| (255.0 * f32::from_ne_bytes(word)).round() as u8).collect()
            }
            (_, bits) => return Err(unsupported(format!("TIFF with signed or floating-point samples of {bits} bits"))),
        })
    }
}
