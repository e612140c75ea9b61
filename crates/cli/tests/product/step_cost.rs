//! What a decode step asks of the GPU.

use ocellus_engine::{Counters, Engine, Quant};
use ocellus_gpu::Tuning;
use serde_json::json;

use crate::support::*;
use crate::tensors::edit_tensors;

fn cost(engine: &mut Engine, prompt: &str, tokens: u32) -> [u64; 5] {
    // Each run prefills the prompt's last token, in as many submissions as the time that it takes calls for.
    let fields =
        |all: Counters| [all.dispatches, all.submits - all.paced_submits, all.buffers, all.bind_groups, all.bytes_read];
    let before = fields(engine.counters());
    let completion = ask(engine, &question(json!(prompt), json!({"max_tokens": tokens}))).unwrap();
    assert_eq!(completion.usage.completion_tokens, tokens);
    let after = fields(engine.counters());
    std::array::from_fn(|index| after[index] - before[index])
}

/// A step is `dispatches` dispatches in one submit, creates no buffer or bind group, and reads 4 bytes.
pub fn check_step(engine: &mut Engine, prompt: &str, dispatches: u64) {
    // After this, both runs find the prompt in the cache.
    cost(engine, prompt, 1);
    let (short, long) = (cost(engine, prompt, 1), cost(engine, prompt, 6));
    assert_eq!(std::array::from_fn(|index| long[index] - short[index]), [dispatches, 1, 0, 0, 4].map(|each| 5 * each));
}

/// With its keys split, a step has the most dispatches that it can have.
#[test]
fn thirty_layers_with_split_keys_take_184_dispatches() {
    let model = copy_of("models/llama2");
    edit_json(model.path().join("config.json"), |config| config["num_hidden_layers"] = json!(30));
    edit_tensors(model.path(), |tensors| {
        for (name, tensor) in tensors.clone().into_iter().filter(|(name, _)| name.contains("layers.0.")) {
            tensors
                .extend((3..30).map(|layer| (name.replace("layers.0.", &format!("layers.{layer}.")), tensor.clone())));
        }
    });
    for (tuning, digits) in [(Tuning::HARDWARE, 130), (Tuning::SOFTWARE, 520)] {
        let mut options = on_gpu(Quant::Q4);
        options.tuning = tuning.to_string();
        check_step(&mut load(model.path(), &options).unwrap(), &"7".repeat(digits), 184);
    }
}
