//! Files as scanners, fax machines and phones write them. `plain` has what Pillow makes of each.

use std::fs;

use image::RgbImage;
use ocellus_engine::{Engine, Quant, Result};
use serde_json::json;

use crate::support::*;

/// The files whose form is not supported, each with what the refusal says.
const NAMED: [(&str, &str); 3] =
    [("zstd.tiff", "compression"), ("gray-float.tiff", "floating-point"), ("gray-alpha-jpeg.tiff", "JPEG feature")];

fn seen(engine: &mut Engine, file: &[u8]) -> Result<([u32; 2], RgbImage)> {
    let request = parse(&question(json!([picture(file)]), json!({})));
    let picture = pollster::block_on(engine.preview(&request, true))?.pictures.remove(0);
    let tile = image::load_from_memory(picture.tiles[0].png.as_ref().unwrap()).unwrap();
    Ok(([picture.width, picture.height], tile.into_rgb8()))
}

#[test]
fn each_file_has_the_pixels_that_pillow_gives_or_its_form_is_named() {
    let (mut engine, mut count) = (load("models/qwen2vl", &options(Quant::Q8)).unwrap(), 0);
    for plain in fixture("pictures/plain").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = plain.file_stem().unwrap().to_str().unwrap();
        let outcome = seen(&mut engine, &fs::read(fixture("pictures").join(name)).unwrap());
        count += 1;
        if let Some((_, form)) = NAMED.iter().find(|(file, _)| *file == name) {
            let message = outcome.unwrap_err().message;
            assert!(
                message.contains("not supported") && message.contains(form) && !message.contains("corrupt"),
                "{message}"
            );
            continue;
        }
        let (size, tile) = outcome.unwrap_or_else(|error| panic!("{name}: {error}"));
        let (plain_size, plain_tile) = seen(&mut engine, &fs::read(&plain).unwrap()).unwrap();
        assert_eq!(size, plain_size, "{name}");
        let off = tile.iter().zip(plain_tile.iter()).map(|(ours, theirs)| ours.abs_diff(*theirs)).max().unwrap();
        // JPEG decoders round differently.
        let allowed = if name.contains("jpg") || name.contains("jpeg") { 6 } else { 1 };
        assert!(off <= allowed, "{name} is off by {off} levels");
    }
    assert!(count >= 21);
}

#[test]
fn a_file_that_lacks_pixels_is_refused() {
    let mut engine = load("models/qwen2vl", &options(Quant::Q8)).unwrap();
    for name in ["no-end-marker.jpg", "orient-long.jpg", "orient-xmp.png", "group3.tiff", "jpeg-ycbcr.tiff", "big.tiff"]
    {
        let file = fs::read(fixture("pictures").join(name)).unwrap();
        assert_refused(seen(&mut engine, &file[..file.len() * 3 / 5]), "invalid_image", "truncated");
    }
}
