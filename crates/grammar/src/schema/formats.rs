//! A string's `format`, as the grammar engine can enforce it.

use serde_json::{Map, Value};

/// The formats that the engine knows. By the standard, any other constrains nothing.
const KNOWN: [&str; 10] = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];

/// The start of a date that is not in the year 0, and is the 29th of February only in a leap year.
const REAL_DAY: &str = concat!(
    r"^(?:(?:[1-9][0-9]{3}|0[1-9][0-9][0-9]|00[1-9][0-9]|000[1-9])-(?:0[13-9]|1|02-(?:[01]|2[0-8]))",
    r"|(?:[0-9][0-9](?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
const NO_LEAP_SECOND: &str = r"[0-9][0-9]:[0-9][0-9]:[0-5]";

pub(super) fn is_enforced(format: &str) -> bool {
    pattern_for(format).is_some() || KNOWN.contains(&format)
}

/// A pattern for what validators ask of a format beyond the engine's own rule.
fn pattern_for(format: &str) -> Option<String> {
    Some(match format {
        "date" => REAL_DAY.to_owned(),
        "time" => format!("^{NO_LEAP_SECOND}"),
        "date-time" => format!("{REAL_DAY}[0-9-]*T{NO_LEAP_SECOND}"),
        "email" => r"\.[A-Za-z]{2,}$".to_owned(),
        "uri" => "^[^:]+:[^?#]".to_owned(),
        // pydantic's names for the UUIDs of one version.
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => {
            let (digit, version) = ("[0-9a-f]", &format[4..]);
            format!("^{digit}{{8}}-{digit}{{4}}-{version}{digit}{{3}}-[89ab]{digit}{{3}}-{digit}{{12}}$")
        }
        _ => return None,
    })
}

/// Drops a format that the engine does not know, and narrows one with a pattern if the schema has none.
pub(super) fn rewrite(keywords: &mut Map<String, Value>) {
    let Some(format) = keywords.get("format").and_then(Value::as_str) else { return };
    let (is_known, pattern) = (KNOWN.contains(&format), pattern_for(format));
    if let Some(pattern) = pattern {
        keywords.entry("pattern").or_insert(pattern.into());
    }
    if !is_known {
        keywords.shift_remove("format");
    }
}
