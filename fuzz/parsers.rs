//! Each parser of outside input, with what must hold for any bytes. The fuzzers and the seeded tests both call these.
//! Each says whether the bytes were accepted.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use ocellus_chat::ChatRequest;
use ocellus_formats::safetensors::Tensor;
use ocellus_pictures::data_url as url;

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
    _ = ocellus_chat::TokenizerDraft::from_gguf(&header.metadata.into(), "").map(use_tokenizer);
    true
}

pub fn sentencepiece(bytes: &[u8]) -> bool {
    let Ok(model) = ocellus_formats::sentencepiece::parse(bytes) else { return false };
    _ = ocellus_chat::TokenizerDraft::from_pieces(model.pieces, model.prefixed, &Default::default()).map(use_tokenizer);
    true
}

fn use_tokenizer(draft: ocellus_chat::TokenizerDraft) {
    let Ok(tokenizer) = draft.finish() else { return };
    for id in tokenizer.encode("Héllo, <s>wörld 12 🦉", &Default::default()).unwrap_or_default() {
        tokenizer.bytes(id);
    }
}

pub fn data_url(bytes: &[u8]) -> bool {
    // Any bytes come back from their own data URL, in either alphabet.
    for encoded in [BASE64_STANDARD.encode(bytes), BASE64_URL_SAFE_NO_PAD.encode(bytes)] {
        assert_eq!(url::decode(&format!("data:;base64,{encoded}")).as_deref(), Ok(bytes));
    }
    url::decode(&String::from_utf8_lossy(bytes)).is_ok()
}

pub fn request(bytes: &[u8]) -> bool {
    let Ok(request) = ChatRequest::from_json(bytes) else { return false };
    if request.validate().is_err() {
        return false;
    }
    // The engine relies on these.
    assert!(!request.messages.is_empty() && request.token_limit() != Some(0));
    assert!((1..=128).contains(&request.n.unwrap_or(1)) && request.top_logprobs <= Some(20));
    assert!(request.temperature.is_none_or(|temperature| (0.0..=2.0).contains(&temperature)));
    true
}
