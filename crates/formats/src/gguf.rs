//! The header of a GGUF file, versions 2 and 3. Offsets are `u64`, so files above 4 GiB work in WebAssembly.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::safetensors::{Tensor, truncated};
use crate::{Dtype, Error, Result, impostor};

/// Bounds the memory that a header can take. The largest vocabularies have a million entries in all their lists.
const MAX_VALUES: u64 = 1 << 22;
const MAX_TENSORS: u64 = 1 << 16;
const MAX_DEPTH: u32 = 4;

/// A file's metadata, and where its tensors lie.
#[derive(Clone, Debug)]
pub struct Header {
    /// Its keys and values. A number that is not finite is null.
    pub metadata: Map<String, Value>,
    /// Shapes have their outermost dimension first, as in safetensors.
    pub tensors: BTreeMap<String, Tensor>,
    /// How many bytes from the start of the file the header takes.
    pub end: u64,
}

enum Stop {
    /// The header goes on past the bytes at hand, at least up to here.
    Needs(u64),
    Broken(Error),
}

fn broken<T>(fault: impl std::fmt::Display) -> std::result::Result<T, Stop> {
    Err(Stop::Broken(Error(format!("has a broken GGUF header: {fault}"))))
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    values: u64,
}

type Read<T> = std::result::Result<T, Stop>;

impl<'a> Reader<'a> {
    fn take(&mut self, length: u64) -> Read<&'a [u8]> {
        let end = length.saturating_add(self.at as u64);
        let bytes = usize::try_from(end).ok().and_then(|end| self.bytes.get(self.at..end)).ok_or(Stop::Needs(end))?;
        self.at += bytes.len();
        Ok(bytes)
    }

    fn number(&mut self, size: u64) -> Read<u64> {
        Ok(self.take(size)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn text(&mut self) -> Read<String> {
        let length = self.number(8)?;
        Ok(String::from_utf8_lossy(self.take(length)?).into_owned())
    }

    fn count(&mut self) -> Read<u64> {
        let count = self.number(8)?;
        self.values = self.values.saturating_add(count);
        if self.values > MAX_VALUES { broken(format!("it has more than {MAX_VALUES} values")) } else { Ok(count) }
    }

    fn value(&mut self, kind: u64, depth: u32) -> Read<Value> {
        Ok(match kind {
            0 | 2 | 4 => self.number(1 << (kind / 2))?.into(),
            1 => (self.number(1)? as i8).into(),
            3 => (self.number(2)? as i16).into(),
            5 => (self.number(4)? as i32).into(),
            6 => f32::from_bits(self.number(4)? as u32).into(),
            7 => (self.number(1)? != 0).into(),
            8 => self.text()?.into(),
            9 if depth < MAX_DEPTH => {
                let kind = self.number(4)?;
                (0..self.count()?).map(|_| self.value(kind, depth + 1)).collect::<Read<_>>()?
            }
            10 => self.number(8)?.into(),
            11 => self.number(8)?.cast_signed().into(),
            12 => f64::from_bits(self.number(8)?).into(),
            _ => return broken(format!("a value has the type {kind}, or is nested too deep")),
        })
    }

    fn header(&mut self) -> Read<Header> {
        if self.take(4)? != b"GGUF" {
            return Err(Stop::Broken(impostor(self.bytes).unwrap_or_else(|| Error("is not a GGUF file".to_owned()))));
        }
        let version = self.number(4)?;
        if !(2..=3).contains(&version) {
            return Err(Stop::Broken(Error(format!(
                "has the GGUF version {version}; only little-endian 2 and 3 are supported"
            ))));
        }
        let (count, mut metadata, mut entries) = (self.number(8)?, Map::new(), Vec::new());
        if count > MAX_TENSORS {
            return broken(format!("it has {count} tensors"));
        }
        for _ in 0..self.count()? {
            let (key, kind) = (self.text()?, self.number(4)?);
            metadata.insert(key, self.value(kind, 0)?);
        }
        for _ in 0..count {
            let (name, rank) = (self.text()?, self.number(4)?);
            if rank > 8 {
                return broken(format!("the tensor {name:.80} has {rank} dimensions"));
            }
            let mut shape = (0..rank).map(|_| self.number(8)).collect::<Read<Vec<_>>>()?;
            shape.reverse();
            entries.push((name, shape, dtype(self.number(4)?), self.number(8)?));
        }

        let alignment = metadata.get("general.alignment").map_or(Some(32), Value::as_u64);
        let Some(data) = alignment.and_then(|alignment| (self.at as u64).checked_next_multiple_of(alignment)) else {
            return broken("general.alignment is not a size");
        };
        let tensors = entries.into_iter().map(|(name, shape, dtype, offset)| {
            let size = dtype.as_ref().map_or(Some(0), |dtype| dtype.tensor_bytes(&shape));
            let bytes = data.checked_add(offset).and_then(|start| Some(start..start.checked_add(size?)?));
            let Some(bytes) = bytes else {
                return broken(format!("the tensor {name:.80} has an impossible shape or place"));
            };
            Ok((name, Tensor { dtype, shape, bytes }))
        });
        Ok(Header { tensors: tensors.collect::<Read<_>>()?, metadata, end: self.at as u64 })
    }
}

/// The type with this number, or its name if it is not supported.
fn dtype(number: u64) -> std::result::Result<Dtype, String> {
    const NAMES: &str = "F32 F16 Q4_0 Q4_1 Q4_2 Q4_3 Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS \
        IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0 \
        IQ4_NL_4_4 IQ4_NL_4_8 IQ4_NL_8_8 MXFP4";
    let name = NAMES.split_whitespace().nth(number as usize).map_or_else(|| format!("number {number}"), str::to_owned);
    serde_json::from_value(name.as_str().into()).map_err(|_| name)
}

/// How many bytes from the start of the file the header takes. If `start` is shorter than that, how many it takes at least.
pub fn header_end(start: &[u8], limit: u64) -> Result<u64> {
    match (Reader { bytes: start, at: 0, values: 0 }).header() {
        Ok(Header { end, .. }) | Err(Stop::Needs(end)) if end <= limit => Ok(end),
        Err(Stop::Broken(error)) => Err(error),
        _ => Err(Error(format!("has a header larger than the limit of {limit} bytes"))),
    }
}

/// Reads the header from the start of a file, and checks it against the file's size if that is known.
pub fn parse_header(start: &[u8], file_size: Option<u64>) -> Result<Header> {
    let header = (Reader { bytes: start, at: 0, values: 0 }).header().map_err(|stop| match stop {
        Stop::Needs(end) => truncated(start.len() as u64, end),
        Stop::Broken(error) => error,
    })?;
    let needed = header.tensors.values().map(|tensor| tensor.bytes.end).max().unwrap_or(0);
    file_size.filter(|&size| size < needed).map_or(Ok(header), |size| Err(truncated(size, needed)))
}
