//! What must hold for any bytes that look like a picture.

use ocellus_pictures::{Decoders, Format, is_rare};

/// Larger pictures only slow the search.
const MOST_PIXELS: u64 = 1 << 20;

/// The engine turns a decoder's panic into an error, so here too only an abort or a broken promise is a finding.
/// libFuzzer's own hook would end the run at any panic.
pub fn allow_caught_panics() {
    drop(std::panic::take_hook());
}

pub fn picture(bytes: &[u8], format: Format) {
    if Format::of(bytes) != Some(format) {
        return;
    }
    let decoders = if is_rare(bytes) { Decoders::RARE } else { Decoders::COMMON };
    let Ok(Ok([width, height])) = std::panic::catch_unwind(|| decoders.upright_size(bytes)) else { return };
    let pixels = u64::from(width) * u64::from(height);
    assert!(pixels > 0);
    if pixels <= MOST_PIXELS
        && let Ok(Ok(rgb)) = std::panic::catch_unwind(|| decoders.upright_rgb(bytes))
    {
        // The prompt is laid out from the header's size, before any pixel is decoded.
        assert_eq!(rgb.len() as u64, 3 * pixels, "the header says {width}x{height}");
    }
}
