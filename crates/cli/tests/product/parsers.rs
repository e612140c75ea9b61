//! Seeded damage to each kind of outside input gives a result or an error, and never a panic.

use std::fs;

use fastrand::Rng;
use ocellus_engine::Quant;
use pollster::block_on;
use serde_json::json;

use crate::support::*;

#[path = "../../../../fuzz/parsers.rs"]
mod parse;

/// Changes a few places among the first `reach` bytes.
fn damaged(random: &mut Rng, original: &[u8], reach: usize) -> Vec<u8> {
    const PLANTS: [&[u8]; 8] =
        [&[0xff; 8], &[0; 8], &[0xff, 0xff, 0xff, 0x7f], b"18446744073709551615", b"-1", b"1e999", b"null", b"[[[["];
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..reach.min(bytes.len()));
        let plant = PLANTS[random.usize(..PLANTS.len())];
        match random.u8(..10) {
            0 => bytes.truncate(at + 1),
            1 => drop(bytes.splice(at..at, plant.iter().copied())),
            2..4 => bytes[at..].iter_mut().zip(plant).for_each(|(byte, new)| *byte = *new),
            4..6 => bytes[at] = random.u8(b'0'..=b'9'),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

fn survives(parser: fn(&[u8]) -> bool, original: &[u8], rounds: usize) {
    assert!(parser(original));
    let mut random = Rng::with_seed(7);
    let accepted = (0..rounds).filter(|_| parser(&damaged(&mut random, original, usize::MAX))).count();
    assert!(accepted > 0 && accepted < rounds, "the damage must reach both outcomes, not {accepted} of {rounds}");
}

fn read(file: &str) -> Vec<u8> {
    fs::read(fixture(file)).unwrap()
}

fn gguf_header(bytes: &[u8]) -> usize {
    ocellus_formats::gguf::header_end(bytes, u64::MAX).unwrap() as usize
}

#[test]
fn headers_of_weights() {
    let file = read("models/llama2/model-00002-of-00002.safetensors");
    let end = ocellus_formats::safetensors::header_end(&file, u64::MAX).unwrap();
    survives(parse::safetensors, &file[..end as usize], 20_000);
    for (file, rounds) in [("types", 20_000), ("llava15", 500), ("qwen2vl", 300)] {
        let file = read(&format!("gguf/{file}.gguf"));
        survives(parse::gguf, &file[..gguf_header(&file)], rounds);
    }
}

#[test]
fn sentencepiece_models() {
    survives(parse::sentencepiece, &read("models/internvl2-internlm2/tokenizer.model"), 1000);
}

#[test]
fn requests_and_data_urls() {
    survives(parse::request, &read("request.json"), 20_000);
    survives(parse::data_url, b"data:image/png;base64,iVBORw0K\r\nGgo-_AANSUhEUg==", 20_000);
}

/// Past the parser: the names, shapes and settings of a damaged header go through planning and a prompt.
#[test]
fn whole_gguf_models() {
    let (folder, mut random, mut refused) = (tempfile::tempdir().unwrap(), Rng::with_seed(7), 0);
    let request = parse(&question(json!([photo("sign"), text("Hi")]), json!({})));
    for name in ["llava15", "qwen2vl", "internvl2"] {
        let files = ["", "mmproj-"].map(|prefix| read(&format!("gguf/{prefix}{name}.gguf")));
        for round in 0..100 {
            for (index, (name, file)) in ["a.gguf", "mmproj-a.gguf"].iter().zip(&files).enumerate() {
                // A model's settings come before its vocabulary.
                let reach = if index == 0 { 1200 } else { gguf_header(file).min(2500) };
                let bytes = if round % 2 == index { damaged(&mut random, file, reach) } else { file.clone() };
                fs::write(folder.path().join(name), bytes).unwrap();
            }
            let outcome = block_on(ocellus_engine::preview(
                &platform(folder.path()),
                &options(Quant::Q8),
                &request,
                false,
                &|_| {},
            ));
            refused += usize::from(outcome.is_err());
        }
    }
    assert!((1..300).contains(&refused), "{refused}");
}
