//! Rewriting the weights of a tiny checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ocellus_formats::safetensors::parse_header;
use serde_json::{Map, json};

/// Each tensor's shape and values.
pub type Tensors = BTreeMap<String, (Vec<u64>, Vec<f32>)>;

/// Leaves the changed tensors in one file, as F32.
pub fn edit_tensors(folder: &Path, change: impl FnOnce(&mut Tensors)) {
    let mut tensors = Tensors::new();
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "safetensors")) {
        let bytes = fs::read(file).unwrap();
        for (name, tensor) in parse_header(&bytes, None).unwrap() {
            let mut values = Vec::new();
            tensor.dtype.unwrap().decode(&bytes[tensor.bytes.start as usize..tensor.bytes.end as usize], &mut values);
            tensors.insert(name, (tensor.shape, values));
        }
    }
    change(&mut tensors);

    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, (shape, values)) in tensors {
        let offsets = [data.len(), data.len() + 4 * values.len()];
        header.insert(name, json!({"dtype": "F32", "shape": shape, "data_offsets": offsets}));
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    let header = json!(header).to_string().into_bytes();
    fs::write(folder.join("model.safetensors"), [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
        .unwrap();
}

/// Replaces the first matching start of each name.
pub fn rename(tensors: &mut Tensors, starts: &[(&str, &str)]) {
    let renamed = |name: String| {
        starts.iter().find_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?))).unwrap_or(name)
    };
    *tensors = std::mem::take(tensors).into_iter().map(|(name, tensor)| (renamed(name), tensor)).collect();
}

/// Moves each matrix's weights to values that 4 bits hold exactly.
pub fn snap_to_four_bits(tensors: &mut Tensors) {
    for (shape, values) in tensors.values_mut().filter(|(shape, _)| shape.len() == 2) {
        for block in values.chunks_mut(shape[1] as usize).flat_map(|row| row.chunks_mut(32)) {
            let extreme = (0..block.len()).max_by(|&a, &b| block[a].abs().total_cmp(&block[b].abs())).unwrap();
            // Seven fraction bits, so that the scale is exact as an f16.
            let step = f32::from_bits((block[extreme] / -8.0).to_bits() & 0xffff_0000);
            if step != 0.0 {
                block.iter_mut().for_each(|value| *value = (*value / step).round().clamp(-8.0, 7.0) * step);
            }
        }
    }
}
