//! The header of a safetensors file. Offsets are `u64`, so files above 4 GiB work in WebAssembly.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

use crate::{Dtype, Error, Result, impostor, json};

/// A tensor's entry in the header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// Its type, or the name of a type that is not supported. Such a tensor may go unused.
    pub dtype: std::result::Result<Dtype, String>,
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// Its place in the file.
    pub bytes: Range<u64>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

/// How many bytes from the start of the file the header takes, given at least the first 8.
pub fn header_end(start: &[u8], limit: u64) -> Result<u64> {
    let Some(&length) = start.first_chunk() else { return Err(truncated(start.len() as u64, 8)) };
    match u64::from_le_bytes(length).saturating_add(8) {
        end if end <= limit => Ok(end),
        end => Err(impostor(start).unwrap_or_else(|| {
            Error(format!("is not a safetensors file: its header would take {end} bytes, and the limit is {limit}"))
        })),
    }
}

/// Reads the header from the start of a file, and checks it against the file's size if that is known.
pub fn parse_header(start: &[u8], file_size: Option<u64>) -> Result<BTreeMap<String, Tensor>> {
    let end = header_end(start, u64::MAX)?;
    let text = usize::try_from(end).ok().and_then(|end| start.get(8..end));
    let text = text.ok_or_else(|| truncated(start.len() as u64, end))?;
    json::limit_values(text, json::MOST_VALUES)?;
    let mut entries: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(text).map_err(|error| Error(format!("has a broken safetensors header: {error}")))?;
    entries.remove("__metadata__");

    let mut tensors = BTreeMap::new();
    for (name, entry) in entries {
        let tensor = tensor(entry, end).ok_or_else(|| Error(format!("has a broken header entry for {name}")))?;
        tensors.insert(name, tensor);
    }
    let needed = tensors.values().map(|tensor| tensor.bytes.end).max().unwrap_or(end);
    match file_size {
        Some(size) if size < needed => Err(truncated(size, needed)),
        _ => Ok(tensors),
    }
}

fn tensor(entry: serde_json::Value, data_start: u64) -> Option<Tensor> {
    let Entry { dtype, shape, data_offsets: (first, last) } = serde_json::from_value(entry).ok()?;
    let dtype = match dtype.as_str() {
        "F16" => Ok(Dtype::F16),
        "BF16" => Ok(Dtype::Bf16),
        "F32" => Ok(Dtype::F32),
        _ => Err(dtype),
    };
    let length = last.checked_sub(first)?;
    if let Ok(dtype) = dtype
        && dtype.tensor_bytes(&shape)? != length
    {
        return None;
    }
    Some(Tensor { dtype, shape, bytes: data_start.checked_add(first)?..data_start.checked_add(last)? })
}

pub(crate) fn truncated(size: u64, needed: u64) -> Error {
    Error(format!("is truncated: it has {size} bytes and needs {needed}; download it again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = r#"{"__metadata__":{"format":"pt"},
        "w":{"dtype":"BF16","shape":[65536,65536],"data_offsets":[8,8589934600]},
        "ids":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}}"#;

    fn file(header: &str) -> Vec<u8> {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
    }

    #[test]
    fn the_limit_counts_the_length_field() {
        assert_eq!(header_end(&92u64.to_le_bytes(), 100).unwrap(), 100);
        assert!(header_end(&93u64.to_le_bytes(), 100).is_err());
    }

    #[test]
    fn offsets_above_four_gibibytes_are_kept() {
        let tensors = parse_header(&file(HEADER), None).unwrap();
        let start = 16 + HEADER.len() as u64;
        assert_eq!(
            tensors["w"],
            Tensor { dtype: Ok(Dtype::Bf16), shape: vec![65536; 2], bytes: start..start + (8 << 30) }
        );
        assert_eq!(tensors["ids"].dtype, Err("I64".to_owned()));
    }

    #[test]
    fn faults_are_named() {
        let message = |bytes: &[u8], size| parse_header(bytes, size).unwrap_err().to_string();
        assert!(message(&file(HEADER), Some(1000)).contains("truncated"));
        assert!(message(&file(HEADER)[..30], None).contains("truncated"));
        assert!(message(&file(&HEADER.replace("65536]", "65535]")), None).contains("entry for w"));
        let pointer = header_end(b"version https://git-lfs.github.com/spec/v1\n", 1 << 20);
        assert!(pointer.unwrap_err().to_string().contains("git lfs pull"));
    }

    #[test]
    fn a_damaged_header_is_refused_or_stays_within_the_file() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = file(HEADER);
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = if random.bool() { random.u8(..) } else { random.u8(b'0'..=b'9') };
            }
            let tensors = parse_header(&bytes, Some(9 << 30)).unwrap_or_default();
            assert!(
                tensors.values().all(|tensor| tensor.bytes.start <= tensor.bytes.end && tensor.bytes.end <= 9 << 30)
            );
        }
    }
}
