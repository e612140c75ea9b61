//! The parameters with which `shaders/common/weights.wgsl` reads a segment.

use ocellus_formats::Dtype;
use ocellus_plan::Segment;
use ocellus_shaders::KernelKey;

/// Whether a byte has bits of two weights. The kernels then take the even and the odd weights apart.
pub(super) fn is_interleaved(dtype: Dtype) -> bool {
    dtype.bits() < 8
}

/// The groups of four weights in a 16-byte packet.
pub(super) fn packet_fours(dtype: Dtype) -> u32 {
    8 / dtype.layout().block_packets()
}

/// A variant of `kernel` that reads this segment.
pub(super) fn reading(kernel: &'static str, segment: &Segment) -> KernelKey {
    let dtype = segment.dtype;
    let layout = dtype.layout();
    // These name a file in `shaders/formats` and one in `shaders/scales`.
    let levels = match layout.bits {
        4 => "q4",
        5 => "q5",
        6 => "q6",
        _ => layout.name,
    };
    let scales = match (layout.scale_words, layout.header_words) {
        (0, _) => "none",
        (_, 0) => "plain",
        _ => "nested",
    };
    KernelKey::of(kernel)
        .word("NAME", layout.name)
        .word("FORMAT", levels)
        .word("SCALES", scales)
        .flag("OFFSET", layout.has_offset)
        .flag("INTERLEAVED", is_interleaved(dtype))
        .flag("TWO_SCALES", dtype == Dtype::Q6_K)
        .number("PACKETS", layout.block_packets())
        .number("FOURS", packet_fours(dtype))
        .number("EXTRA_BITS", layout.extra_bits())
        .number("GROUP_BLOCKS", layout.record_blocks)
        .number("HEADER_WORDS", layout.header_words)
        .number("SCALE_WORDS", layout.scale_words)
        .number("WIDTH", segment.width)
        .number("FIRST_ROW", segment.first_row)
        .number("SEGMENT_ROWS", segment.rows)
}
