//! One layer of each published tower and decoder, at its real size, against a scalar reference.
//! The reference follows the checkpoints' layout, so this covers the views of rows as well as the kernels.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_formats::Dtype;
use ocellus_formats::safetensors::Tensor;
use ocellus_gpu::{GpuDriver, Tuning};
use ocellus_plan::reference::activate;
use ocellus_plan::{Command, Device, Driver, Form, Plan, Program, Role, Spans};
use serde_json::json;

use super::{AttentionForm, Builder, Layer, LayerSpec, OutputGains, Qkv, Rope, Rotary, Scratch, rotation};
use crate::checkpoint::tensors::{Stored, Tensors};
use crate::checkpoint::{Checkpoint, Origin};
use crate::families::published;
use crate::load::upload;
use crate::storage::Files;
use crate::{Clock, FileInfo, Limits, Platform, Quant, Result, Source};

const ROWS: usize = 5;
type Rows = Vec<Vec<f64>>;

/// A checkpoint whose bfloat16 tensors come into being as the reference uses them.
#[derive(Default)]
struct Weights {
    bytes: Vec<u8>,
    tensors: Tensors,
}

impl Weights {
    fn tensor(&mut self, name: String, rows: usize, width: usize) -> Vec<f32> {
        let (mut random, scale, start) =
            (fastrand::Rng::with_seed(self.bytes.len() as u64), 3.0 / (width as f32).sqrt(), self.bytes.len());
        let bits: Vec<u16> =
            (0..rows * width).map(|_| (((random.f32() - 0.5) * scale).to_bits() >> 16) as u16).collect();
        self.bytes.extend(bytemuck::cast_slice(&bits));
        let tensor = Tensor {
            dtype: Ok(Dtype::Bf16),
            shape: vec![rows as u64, width as u64],
            bytes: start as u64..self.bytes.len() as u64,
        };
        self.tensors.insert(name.clone(), Stored::new(&name, 0, &tensor));
        bits.into_iter().map(|bits| f32::from_bits(u32::from(bits) << 16)).collect()
    }

    fn linear(&mut self, name: &str, outputs: u32, input: &Rows) -> Rows {
        let weights = self.tensor(format!("{name}.weight"), outputs as usize, input[0].len());
        let bias = self.tensor(format!("{name}.bias"), outputs as usize, 1);
        let output = |row: &Vec<f64>| {
            let dot = |weights: &[f32]| weights.iter().zip(row).map(|(&weight, x)| f64::from(weight) * x).sum::<f64>();
            weights.chunks(row.len()).zip(&bias).map(|(weights, &bias)| dot(weights) + f64::from(bias)).collect()
        };
        input.iter().map(output).collect()
    }

    fn norm(&mut self, spec: &LayerSpec, name: &str, input: &Rows) -> Rows {
        let width = input[0].len();
        let [gain, bias] = ["weight", "bias"].map(|part| self.tensor(format!("{name}.{part}"), width, 1));
        let centred = f64::from(u8::from(spec.layer_norm));
        let output = |row: &Vec<f64>| {
            let mean = centred * row.iter().sum::<f64>() / width as f64;
            let spread =
                (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + f64::from(spec.epsilon)).sqrt();
            (0..width)
                .map(|at| (row[at] - mean) / spread * f64::from(gain[at]) + centred * f64::from(bias[at]))
                .collect()
        };
        input.iter().map(output).collect()
    }

    /// Each row's heads, end to end, for queries, keys and values.
    fn qkv(&mut self, spec: &LayerSpec, input: &Rows) -> [Rows; 3] {
        let widths = [spec.heads.query_width(), spec.heads.kv_width(), spec.heads.kv_width()];
        let (name, groups) = match spec.names.qkv {
            Qkv::Separate(names) => return [0, 1, 2].map(|part| self.linear(names[part], widths[part], input)),
            Qkv::Stacked(name) => (name, 1),
            Qkv::Grouped(name) => (name, spec.heads.kv as usize),
        };
        let (all, [query, key, _]) =
            (self.linear(name, widths.iter().sum(), input), widths.map(|width| width as usize / groups));
        [0..query, query..query + key, query + key..query + 2 * key].map(|part| {
            all.iter()
                .map(|row| row.chunks(query + 2 * key).flat_map(|group| group[part.clone()].to_vec()).collect())
                .collect()
        })
    }

    fn add(&mut self, spec: &LayerSpec, part: usize, stream: &mut Rows, terms: &Rows) {
        let gain = match spec.names.gains {
            OutputGains::None => vec![1.0],
            OutputGains::Vectors { attention, mlp } => {
                self.tensor([attention, mlp][part].to_owned(), terms[0].len(), 1)
            }
            OutputGains::Gates { attention, mlp } => {
                vec![self.tensor([attention, mlp][part].to_owned(), 1, 1)[0].tanh()]
            }
        };
        for ((x, term), &gain) in stream.iter_mut().flatten().zip(terms.iter().flatten()).zip(gain.iter().cycle()) {
            *x += term * f64::from(gain);
        }
    }

    fn layer(&mut self, spec: &LayerSpec, is_causal: bool, table: &[[f32; 2]], mut stream: Rows) -> Rows {
        let (names, size) = (spec.names, spec.heads.size as usize);
        let normalized = self.norm(spec, names.attention_norm, &stream);
        let [mut queries, mut keys, values] = self.qkv(spec, &normalized);
        for (name, rows) in names.head_norms.into_iter().flatten().zip([&mut queries, &mut keys]) {
            let heads = rows.iter().flat_map(|row| row.chunks(size)).map(<[f64]>::to_vec).collect();
            *rows = self.norm(spec, name, &heads).concat().chunks(rows[0].len()).map(<[f64]>::to_vec).collect();
        }
        for (row, turns) in queries
            .iter_mut()
            .chain(&mut keys)
            .zip(table.chunks(size / 2).cycle())
            .filter(|_| spec.rotary != Rotary::None)
        {
            for (head, at) in (0..row.len()).step_by(size).flat_map(|head| (0..size / 2).map(move |at| (head, at))) {
                let ([cos, sin], low, high) = (turns[at].map(f64::from), head + at, head + at + size / 2);
                (row[low], row[high]) = (row[low] * cos - row[high] * sin, row[high] * cos + row[low] * sin);
            }
        }
        let attend = |row: usize, head: usize| {
            let visible = if is_causal { row + 1 } else { ROWS };
            let start = head / (spec.heads.query / spec.heads.kv) as usize * size;
            let score =
                |key: &Vec<f64>| (0..size).map(|at| queries[row][head * size + at] * key[start + at]).sum::<f64>();
            let weights: Vec<f64> =
                keys[..visible].iter().map(|key| (score(key) / (size as f64).sqrt()).exp()).collect();
            let mix =
                |at: usize| weights.iter().zip(&values).map(|(weight, value)| weight * value[start + at]).sum::<f64>();
            (0..size).map(|at| mix(at) / weights.iter().sum::<f64>()).collect::<Vec<f64>>()
        };
        let mixed =
            (0..ROWS).map(|row| (0..spec.heads.query as usize).flat_map(|head| attend(row, head)).collect()).collect();
        let output = self.linear(names.attention_output, spec.width, &mixed);
        self.add(spec, 0, &mut stream, &output);

        let normalized = self.norm(spec, names.mlp_norm, &stream);
        let mut inside = self.linear(names.gate.unwrap_or(names.up), spec.mlp_width, &normalized);
        inside.iter_mut().flatten().for_each(|x| *x = activate(spec.activation, *x));
        if names.gate.is_some() {
            let up = self.linear(names.up, spec.mlp_width, &normalized);
            inside.iter_mut().flatten().zip(up.iter().flatten()).for_each(|(x, up)| *x *= up);
        }
        let output = self.linear(names.down, spec.width, &inside);
        self.add(spec, 1, &mut stream, &output);
        stream
    }
}

struct InMemory(Vec<u8>);

#[async_trait(?Send)]
impl Source for InMemory {
    fn name(&self) -> &str {
        "memory"
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn info(&self, _: &str) -> Result<Option<FileInfo>> {
        Ok(None)
    }

    async fn read_range(&self, _: &str, range: Range<u64>) -> Result<Vec<u8>> {
        Ok(self.0[range.start as usize..range.end as usize].to_vec())
    }
}

#[async_trait(?Send)]
impl Clock for InMemory {
    fn now(&self) -> f64 {
        0.0
    }

    async fn sleep(&self, _: u32) {}
}

/// Runs all rows at once and, in a decoder, the last again as a decode step.
async fn check(device: &dyn Device, name: &str, spec: LayerSpec, is_decoder: bool) {
    let (mut weights, width) = (Weights::default(), spec.width as usize);
    let input: Vec<f32> = weights.tensor("input".to_owned(), ROWS * width, 1);
    let table: Vec<[f32; 2]> = (0..ROWS as u32)
        .flat_map(|row| Rope::plain(100.0, spec.heads.size).map(move |frequency| rotation(row, frequency)))
        .collect();
    let expected = weights
        .layer(
            &spec,
            is_decoder,
            &table,
            input.chunks(width).map(|row| row.iter().map(|&x| x.into()).collect()).collect(),
        )
        .concat();

    let mut checkpoint = Checkpoint::synthetic(json!({"model_type": "llama"}));
    (checkpoint.tensors, checkpoint.origin) = (weights.tensors, Origin::Safetensors);
    checkpoint.shards = vec![Default::default()];
    let plan = Plan::new(device.target().capacities().with_buffer_bytes(128 << 20));
    let mut builder = Builder::new(&checkpoint, plan, Quant::None, Limits::default(), 8);
    let cache = builder.plan.kv_cache(Role::Cache, spec.heads, 8);
    let layer = Layer::load(&mut builder, &spec, "", cache).unwrap();
    let scratch = Scratch::new(&mut builder.plan, &spec, spec.widths(), ROWS as u32);
    let [prefill, step] = [Form::Rows, Form::Step].map(|form| {
        let mut program = Program::new(form);
        layer.record(&mut program, &scratch);
        builder.plan.program(program)
    });
    let backend = device.allocate(&builder.plan).await.unwrap();
    let source = Rc::new(InMemory(weights.bytes));
    let modules = Rc::new(crate::LinkedModules::default());
    let platform = Platform { source: source.clone(), store: None, clock: source, driver: Rc::new(GpuDriver), modules };
    let fill = async |files: &Files<'_>| upload(files, &checkpoint.shards, &builder.chunks(), &*backend).await;
    crate::storage::with_files(&platform, &Default::default(), &|_| {}, fill).await.unwrap();

    for (program, first) in [(prefill, 0)].into_iter().chain(is_decoder.then_some((step, ROWS - 1))) {
        let rows = (ROWS - first) as u32;
        let spans = if is_decoder { Spans::causal(first as u32, rows) } else { Spans::seeing(0, rows, 0..rows) };
        if let Some(rotations) = scratch.rotations {
            backend.write(rotations.at(0), &table[first * spec.heads.size as usize / 2..]);
        }
        backend.write(scratch.stream.at(0), &input[first * width..]);
        drop(backend.submit(&[Command::Run(program, vec![spans])], &|| true).await.unwrap());
        let actual: Vec<f32> = backend.read(scratch.stream.at(0), rows as usize * width).await.unwrap();
        for (&actual, expected) in actual.iter().zip(&expected[first * width..]) {
            // Keys and values are rounded to f16, which is good to 5e-4.
            assert!((f64::from(actual) - expected).abs() < 5e-3, "{name} from row {first}: {actual} is not {expected}");
        }
    }
}

fn check_each(spec_of: impl Fn(&super::Model) -> Option<LayerSpec>, is_decoder: bool, distinct: usize) {
    let device = pollster::block_on(
        GpuDriver.open(ocellus_plan::Wanted { tuning: "f16=0,matrices=0", ..Default::default() }, None),
    )
    .unwrap();
    let mut seen = Vec::new();
    for (name, _, config) in published::configs() {
        let Some(spec) =
            spec_of(&published::blueprint(&config, Quant::None, Tuning::HARDWARE).work.into_chat().unwrap().model)
        else {
            continue;
        };
        let shape = (spec.width, spec.mlp_width, spec.heads, spec.activation);
        // The scalar reference knows the usual layer. The parts of the others are held to the interpreter at these sizes
        // by the kernels' tests.
        let is_usual =
            spec.attention == AttentionForm::PLAIN && !spec.norms_add_one && spec.names.output_norms.is_none();
        if is_usual && !seen.contains(&shape) {
            seen.push(shape);
            pollster::block_on(check(&*device, name, spec, is_decoder));
        }
    }
    assert_eq!(seen.len(), distinct);
}

#[test]
fn a_layer_of_each_published_decoder_matches() {
    check_each(|model| Some(model.decoder.spec), true, 13);
}

#[test]
fn a_layer_of_each_published_tower_matches() {
    check_each(|model| Some(model.vision.as_ref()?.tower().spec), false, 8);
}
