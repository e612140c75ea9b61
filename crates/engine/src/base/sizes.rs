//! Sizes in bytes, as people write and read them.

use bytesize::ByteSize;

use crate::{ErrorCode, Result};

/// Reads a size such as `5GB`, `1.5 GiB`, `800M` or `1000000`.
pub fn parse_size(text: &str) -> Result<u64> {
    let fault = |_| ErrorCode::InvalidRequest.with(format!("{text:?} is not a size; write it like 800MB or 4GiB"));
    text.trim().parse().map(|ByteSize(bytes)| bytes).map_err(fault)
}

/// The digits after the point in a size for people.
fn decimals(bytes: u64) -> u32 {
    if bytes >= 1_000_000_000 { 2 } else { 1 }
}

/// A size for people, in decimal units.
pub(crate) fn show_size(bytes: u64) -> String {
    format!("{:.*}", decimals(bytes) as usize, ByteSize(bytes).display().si())
}

/// The same, rounded up, so that a limit which is set to it is enough.
pub(crate) fn show_size_at_least(bytes: u64) -> String {
    let unit = 1000_u64.pow(bytes.max(1000).ilog(1000));
    let step = unit / 10_u64.pow(decimals(bytes));
    // One more, since reading a decimal may lose a byte.
    show_size(bytes.saturating_add(1).checked_next_multiple_of(step).unwrap_or(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_decimal_and_binary_units() {
        let sizes = ["5GB", " 1.5 GiB", "800m", "12"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [5_000_000_000, 3 << 29, 800_000_000, 12]);
        assert!(["", "GB", "-1GB", "5 parsecs", "1,5GB"].iter().all(|text| parse_size(text).is_err()));
    }

    #[test]
    fn a_size_that_is_rounded_up_reads_back_as_enough() {
        assert_eq!([1_234, 513_040_000, 1_234_000_000].map(show_size), ["1.2 kB", "513.0 MB", "1.23 GB"]);
        for bytes in [0, 999, 1_234, 999_950, 513_040_000, 1_234_000_000, 1_001_000_000_000] {
            let shown = parse_size(&show_size_at_least(bytes)).unwrap();
            assert!(shown >= bytes && shown <= bytes + bytes / 10 + 100, "{bytes} is shown as {shown}");
        }
    }
}
