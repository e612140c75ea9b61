//! A GGUF model whose tensors have different quantized types, as in a Q4_K_M file.

use std::fs;

use ocellus_engine::Quant;
use ocellus_formats::Dtype::{self, *};
use serde_json::json;

use crate::conformance::{check_against_interpreter, mean_distance};
use crate::support::*;

const WIDTH: u64 = 256;

/// The matrices of a Llama of one layer, with their numbers of rows. Queries, keys and values are fused when they are
/// loaded, and so are gate and up, so those differ in type among themselves.
const MATRICES: [(&str, u64, Dtype); 8] = [
    ("token_embd", 1032, Q6_K),
    ("blk.0.attn_q", 256, Q4_K),
    ("blk.0.attn_k", 64, Q5_K),
    ("blk.0.attn_v", 64, Q6_K),
    ("blk.0.attn_output", 256, Q5_1),
    ("blk.0.ffn_gate", 256, Q4_K),
    ("blk.0.ffn_up", 256, Q5_K),
    ("blk.0.ffn_down", 256, Q8_0),
];

struct Tensor {
    name: String,
    /// The innermost side comes first.
    shape: Vec<u64>,
    dtype: Dtype,
    bytes: Vec<u8>,
}

fn random_matrix(random: &mut fastrand::Rng, (name, rows, dtype): (&str, u64, Dtype)) -> Tensor {
    let mut bytes: Vec<u8> = (0..dtype.bytes(rows * WIDTH)).map(|_| random.u8(..)).collect();
    // The place of the high byte of each f16 factor, and a value for it that makes the weights about 0.1 and centres them.
    let factors: &[(usize, u8)] = match dtype {
        Q4_K => &[(1, 0x0c), (3, 0x17)],
        Q5_K => &[(1, 0x08), (3, 0x17)],
        Q6_K => &[(209, 0x04)],
        Q5_1 => &[(1, 0x1c), (3, 0xac)],
        _ => &[(1, 0x10)],
    };
    for unit in bytes.chunks_mut(dtype.unit().1 as usize) {
        factors.iter().for_each(|&(at, byte)| unit[at] = byte);
    }
    Tensor { name: format!("{name}.weight"), shape: vec![WIDTH, rows], dtype, bytes }
}

/// A file with these tensors, and with the tokenizer and the settings of the tiny Llama 3, made twice as wide.
fn file_of(tensors: &[Tensor]) -> Vec<u8> {
    let mut file = fs::read(fixture("gguf/llama3.gguf")).unwrap();
    let find = |file: &[u8], text: &str| file.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    file.truncate(find(&file, "rope_freqs.weight") - 8);
    file[8..16].copy_from_slice(&(tensors.len() as u64).to_le_bytes());
    for (key, value) in [("embedding_length", 256_u32), ("feed_forward_length", 256), ("attention.head_count", 8)] {
        let at = find(&file, &format!("llama.{key}\x04\0\0\0")) + "llama.".len() + key.len() + 4;
        file[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }

    let mut data = Vec::new();
    for Tensor { name, shape, dtype, bytes } in tensors {
        let codes = [(F32, 0_u32), (Q5_1, 7), (Q8_0, 8), (Q4_K, 12), (Q5_K, 13), (Q6_K, 14)];
        file.extend((name.len() as u64).to_le_bytes());
        file.extend(name.bytes());
        file.extend((shape.len() as u32).to_le_bytes());
        file.extend(shape.iter().flat_map(|side| side.to_le_bytes()));
        file.extend(codes.iter().find(|(known, _)| known == dtype).unwrap().1.to_le_bytes());
        file.extend((data.len() as u64).to_le_bytes());
        data.extend(bytes);
        data.resize(data.len().next_multiple_of(32), 0);
    }
    file.resize(file.len().next_multiple_of(32), 0);
    [file, data].concat()
}

#[test]
fn mixed_types_answer_as_their_values_do_in_f32() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut tensors = Vec::from(MATRICES.map(|matrix| random_matrix(&mut random, matrix)));
    for name in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"] {
        let bytes = (0..WIDTH).flat_map(|_| (0.5 + random.f32()).to_le_bytes()).collect();
        tensors.push(Tensor { name: format!("{name}.weight"), shape: vec![WIDTH], dtype: F32, bytes });
    }
    let folder = tempfile::tempdir().unwrap();
    let [mixed, plain] = ["mixed.gguf", "plain.gguf"].map(|name| folder.path().join(name));
    fs::write(&mixed, file_of(&tensors)).unwrap();
    for tensor in &mut tensors {
        let mut values = Vec::new();
        tensor.dtype.decode(&tensor.bytes, &mut values);
        tensor.bytes = values.into_iter().flat_map(f32::to_le_bytes).collect();
        tensor.dtype = F32;
    }
    fs::write(&plain, file_of(&tensors)).unwrap();

    let mut options = options(Quant::None);
    options.tuning = "int8=0,f16=0,matrices=0".to_owned();
    let [mut quantized, mut exact] = [&mixed, &plain].map(|file| load(file, &options).unwrap());
    // Gate and up alternate within each quad of rows, so with two types they become f32. The rest stays as it is.
    assert!(2 * quantized.info().memory.weights < exact.info().memory.weights);
    let request = question(json!("Say a few words."), json!({"logprobs": true, "top_logprobs": 5}));
    let [actual, expected] = [&mut quantized, &mut exact].map(|engine| top_logprobs(&ask(engine, &request).unwrap()));
    assert!(expected.len() == 6 && expected.iter().all(|step| step[0] - step[4] > 0.05), "{expected:?}");
    let is_close = actual.concat().iter().zip(expected.concat()).all(|(a, b)| (a - b).abs() < 0.01);
    assert!(actual.len() == 6 && is_close, "{actual:?} is not {expected:?}");
    check_against_interpreter(&mixed, Quant::None, &request);

    // The CPU rounds the input of these layers to 8 bits.
    let on_cpu = top_logprobs(&ask(&mut load(&mixed, &on_cpu(Quant::None)).unwrap(), &request).unwrap());
    assert!(mean_distance(&on_cpu[0], &expected[0]) <= 0.1, "{on_cpu:?} is not {expected:?}");
}
