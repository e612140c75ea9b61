#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = ocellus_fuzz::safetensors(bytes));
