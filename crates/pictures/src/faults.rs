//! The words for a file that cannot be read.

const FORMATS: &str = "JPEG, PNG, WebP, GIF, BMP or TIFF";

pub(crate) fn damaged(error: impl std::fmt::Display) -> String {
    format!("is truncated or corrupt, and cannot be decoded: {error:.200}")
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> String {
    format!("has a form that is not supported ({what:.200}); save it as PNG or JPEG")
}

pub(crate) fn not_a_picture(bytes: &[u8]) -> String {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    let mentions = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
    let kind = match () {
        () if bytes.is_empty() => "empty",
        () if crate::is_pdf(bytes) => {
            return "is a PDF document; render its pages, for instance with pdf.js, and send those as pictures"
                .to_owned();
        }
        () if mentions(b"<svg") => "an SVG drawing",
        () if start.starts_with(b"<") => "an HTML page",
        () if mentions(b"ftypavi") => "in the AVIF format",
        () if mentions(b"ftyphe") || mentions(b"ftypmif") => "in the HEIC format",
        () => "in an unknown format",
    };
    format!("is {kind}; send a {FORMATS} image")
}
