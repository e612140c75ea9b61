//! Data URLs, as people write them.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// The media type is ignored, since the content tells the format. Line breaks, missing padding and
/// the URL-safe alphabet are accepted.
pub fn decode(url: &str) -> Result<Vec<u8>, String> {
    decode_up_to(url, usize::MAX)
}

/// Enough of its file to tell the format.
pub fn decode_start(url: &str) -> Result<Vec<u8>, String> {
    decode_up_to(url, crate::format::PDF_LEAD.div_ceil(3) * 4)
}

fn decode_up_to(url: &str, characters: usize) -> Result<Vec<u8>, String> {
    let url = url.trim_start();
    let has_scheme = url.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"));
    let Some((_, data)) = url.split_once(',').filter(|_| has_scheme) else {
        return Err("is not a data URL; send the file's contents as data:image/jpeg;base64,...".to_owned());
    };
    let standard = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    LENIENT
        .decode(standard.take(characters).collect::<Vec<u8>>())
        .map_err(|error| format!("has a data URL that is not valid base64: {error}"))
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn sloppy_base64_is_read_and_other_urls_are_refused() {
        for url in ["data:image/png;base64,+/+/AQ==", " DATA:;base64,-_-_\r\nAQ", "data:text/plain,+/+/ AQ="] {
            assert_eq!(decode(url).unwrap(), [0xfb, 0xff, 0xbf, 1]);
        }
        assert!(decode("file:///a,b.png").unwrap_err().contains("not a data URL"));
        assert!(decode("data:image/png;base64,#").unwrap_err().contains("base64"));
    }
}
