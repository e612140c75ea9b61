//! Each parser of outside input, with what must hold for any bytes. The fuzzers and the seeded tests both call these.
//! Each says whether the bytes were accepted.

use ocellus_formats::safetensors::Tensor;

#[path = "../crates/engine/src/picture/data_url.rs"]
mod url;

const HEADER_LIMIT: u64 = 1 << 20;

fn check_tensor(tensor: &Tensor) {
    if let Ok(dtype) = tensor.dtype {
        assert_eq!(dtype.tensor_bytes(&tensor.shape), tensor.bytes.end.checked_sub(tensor.bytes.start));
    }
}

pub fn safetensors(bytes: &[u8]) -> bool {
    use ocellus_formats::safetensors::{header_end, parse_header};
    assert!(header_end(bytes, HEADER_LIMIT).unwrap_or(0) <= HEADER_LIMIT);
    parse_header(bytes, Some(1 << 40)).map(|tensors| tensors.values().for_each(check_tensor)).is_ok()
}

pub fn gguf(bytes: &[u8]) -> bool {
    use ocellus_formats::gguf::{header_end, parse_header};
    assert!(header_end(bytes, HEADER_LIMIT).unwrap_or(0) <= HEADER_LIMIT);
    let Ok(header) = parse_header(bytes, Some(1 << 40)) else { return false };
    header.tensors.values().for_each(check_tensor);
    _ = ocellus_chat::Tokenizer::from_gguf(&header.metadata.into(), "").map(use_tokenizer);
    true
}

pub fn sentencepiece(bytes: &[u8]) -> bool {
    let Ok(model) = ocellus_formats::sentencepiece::parse(bytes) else { return false };
    _ = ocellus_chat::Tokenizer::from_pieces(model.pieces, model.prefixed, &Default::default()).map(use_tokenizer);
    true
}

fn use_tokenizer(tokenizer: ocellus_chat::Tokenizer) {
    for id in tokenizer.encode("Héllo, <s>wörld 12 🦉", &Default::default()).unwrap_or_default() {
        tokenizer.bytes(id);
    }
}

pub fn data_url(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    url::decode(&text).map(|decoded| assert!(decoded.len() <= text.len())).is_ok()
}

pub fn request(bytes: &[u8]) -> bool {
    let outcome = ocellus_chat::ChatRequest::from_json(bytes).and_then(|request| request.validate());
    outcome.map_err(|error| assert!(!error.to_string().is_empty())).is_ok()
}
