#![no_main]

use ocellus_fuzz::pictures::{allow_caught_panics, picture};

libfuzzer_sys::fuzz_target!(init: allow_caught_panics(), |bytes: &[u8]| picture(bytes, ocellus_pictures::Format::Tiff));
