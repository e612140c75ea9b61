//! Telling a file's format by its content.

/// A format that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    Gif,
    Bmp,
    Tiff,
}

/// In a signature, it matches every byte.
pub const ANY_BYTE: u8 = b'?';

/// How the files of each format start. The npm package and the demo get theirs from this table.
pub const SIGNATURES: [(Format, &[u8]); 10] = [
    (Format::Jpeg, b"\xff\xd8\xff"),
    (Format::Png, b"\x89PNG\r\n\x1a\n"),
    (Format::WebP, b"RIFF????WEBP"),
    (Format::Gif, b"GIF87a"),
    (Format::Gif, b"GIF89a"),
    (Format::Bmp, b"BM"),
    (Format::Tiff, b"II*\0"),
    (Format::Tiff, b"II+\0"),
    (Format::Tiff, b"MM\0*"),
    (Format::Tiff, b"MM\0+"),
];

impl Format {
    /// The format of a file that starts with these bytes.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let matches = |signature: &[u8]| {
            bytes.len() >= signature.len() && signature.iter().zip(bytes).all(|(a, b)| *a == ANY_BYTE || a == b)
        };
        SIGNATURES.into_iter().find(|(_, signature)| matches(signature)).map(|(format, _)| format)
    }
}

/// How far into a PDF file its header may lie. Some programs write a few bytes before it.
pub(crate) const PDF_LEAD: usize = 1024;

/// Whether a file that starts with these bytes is a PDF document.
pub fn is_pdf(bytes: &[u8]) -> bool {
    Format::of(bytes).is_none() && bytes[..bytes.len().min(PDF_LEAD)].windows(4).any(|start| start == b"%PDF")
}
