//! The npm package's types, and the constants that it and the demo share with the engine.

#[path = "../../../tests/support/typescript.rs"]
mod support;

use ocellus_pictures::{ANY_BYTE, Format, SIGNATURES};
use support::{declare, hold};

use crate::families::catalog::{Offer, offers};
use crate::*;

#[test]
fn the_package_has_these_types() {
    let declarations = [
        declare::<ModelOptions>(),
        declare::<Quant>(),
        declare::<Limits>(),
        declare::<Progress>(),
        declare::<Stage>(),
        declare::<Inspection>(),
        declare::<VideoSampling>(),
        declare::<MemoryReport>(),
        declare::<AdapterReport>(),
        declare::<PromptReport>(),
        declare::<PictureReport>(),
        declare::<TileReport>(),
        declare::<CachedModel>(),
        declare::<BenchOptions>(),
        declare::<BenchReport>(),
        declare::<Ceilings>(),
        declare::<PictureSpeed>(),
        declare::<TextSpeed>(),
        declare::<KernelReport>(),
        declare::<SelfTestReport>(),
        declare::<KernelCheck>(),
    ];
    hold("npm/src/generated/engine.ts", "", &declarations);
}

/// A constant with a regular expression for the start of the files whose format is `wanted`.
fn signature(name: &str, meaning: &str, wanted: fn(Format) -> bool) -> String {
    let pattern = |bytes: &[u8]| -> String {
        let piece = |&byte: &u8| match byte {
            ANY_BYTE => ".".to_owned(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        };
        bytes.iter().map(piece).collect()
    };
    let patterns: Vec<String> =
        SIGNATURES.iter().filter(|(format, _)| wanted(*format)).map(|(_, bytes)| pattern(bytes)).collect();
    let comment = format!("/** How {meaning} start, with a character for each byte. */");
    format!("{comment}\nexport const {name} = /^(?:{})/s;\n", patterns.join("|"))
}

#[test]
fn the_package_and_the_demo_have_these_constants() {
    let Limits { picture_pixels, picture_bytes, pictures, .. } = Limits::default();
    let limits = format!("picturePixels: {picture_pixels}, pictureBytes: {picture_bytes}, pictures: {pictures}");
    let limits = format!("/** The engine's default limits. */\nexport const PICTURE_LIMITS = {{ {limits} }};\n");
    let readable = signature("ENGINE_FORMATS", "the files that the engine reads", |_| true);
    let statuses: String =
        ErrorCode::ALL.iter().map(|code| format!("  {}: {},\n", code.name(), code.status())).collect();
    let statuses =
        format!("/** The HTTP status of each code of an error. */\nexport const STATUSES = {{\n{statuses}}};\n");
    hold("npm/src/generated/constants.ts", "", &[limits.clone(), readable.clone(), statuses]);

    let tiff = signature("TIFF", "TIFF files", |format| format == Format::Tiff);
    hold("web/src/generated.js", "", &[limits, readable, tiff]);
}

/// As the demo's `format.js` writes it.
fn rough_size(bytes: u64) -> String {
    match bytes as f64 / 1e9 {
        size if size < 0.9995 => format!("{:.0} MB", 1000.0 * size),
        size if size < 10.0 => format!("{} GB", (10.0 * size).round() / 10.0),
        size => format!("{size:.0} GB"),
    }
}

#[test]
fn the_demo_and_the_docs_offer_these_models() {
    let (mut entries, mut table) = (String::new(), String::new());
    for Offer { id, note, is_checked, download_bytes, memory_bytes } in offers() {
        let sizes = format!("bytes: {download_bytes}, memory: {memory_bytes}");
        entries += &format!("  {{ id: {id:?}, {sizes}, checked: {is_checked}, note: {note:?} }},\n");
        table += &format!("| `{id}` | {} | {} | {note} |\n", rough_size(download_bytes), rough_size(memory_bytes));
    }
    let comment = "/** The models on offer. Their sizes are listed, so that the page asks the hub nothing before its user acts. */";
    hold("web/src/catalog.js", "", &[format!("{comment}\nexport const catalog = [\n{entries}];\n")]);
    let docs = include_str!("../../../docs/models.md").replace("\r\n", "\n");
    assert!(docs.contains(&table), "docs/models.md should open with these rows:\n{table}");
}
