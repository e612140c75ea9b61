#![no_main]

libfuzzer_sys::fuzz_target!(init: ocellus_fuzz::pictures::allow_caught_panics(), |bytes: &[u8]| {
    _ = ocellus_fuzz::schemas::request_with_schema(bytes);
});
