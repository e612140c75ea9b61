//! Sizes in bytes, as people write and read them.

use crate::{ErrorCode, Result};

/// Reads a size such as `5GB`, `1.5 GiB`, `800M` or `1000000`.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let prefixes = ["", "k", "m", "g", "t"];
    let (prefix, base) = match unit.strip_suffix("ib") {
        Some(prefix) => (prefix, 1024_f64),
        None => (unit.strip_suffix('b').unwrap_or(unit), 1000.0),
    };
    match (number.trim().parse::<f64>(), prefixes.iter().position(|known| *known == prefix)) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * base.powi(power as i32)) as u64),
        _ => Err(ErrorCode::InvalidRequest.with(format!("{text:?} is not a size; write it like 800MB or 4GiB"))),
    }
}

/// A size for people, in decimal units.
pub(crate) fn show_size(bytes: u64) -> String {
    match bytes as f64 {
        bytes if bytes >= 1e9 => format!("{:.2} GB", bytes / 1e9),
        bytes if bytes >= 1e6 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.1} kB", bytes / 1e3),
    }
}

/// The same, rounded up, so that a limit which is set to it is enough.
pub(crate) fn show_size_at_least(bytes: u64) -> String {
    let step = match bytes {
        ..1_000_000 => 100,
        1_000_000..1_000_000_000 => 100_000,
        _ => 10_000_000,
    };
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
}
