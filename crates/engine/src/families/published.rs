//! The dimensions of the published checkpoints, and what must hold for plans of that size.

use ocellus_gpu::{GpuTarget, Tuning};
use ocellus_plan::{Command, Size, Spans};
use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;
use crate::load::{Blueprint, ChatWork};
use crate::model::{PictureOp, PictureOptions};
use crate::{LoadOptions, Quant};

const BINDING_LIMIT: u64 = 128 << 20;

fn decoder(model_type: &str, [width, mlp, layers, heads, kv_heads, vocabulary]: [u32; 6]) -> Value {
    json!({
        "model_type": model_type, "hidden_size": width, "intermediate_size": mlp, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary, "max_position_embeddings": 32768,
    })
}

fn with(base: Value, more: Value) -> Value {
    crate::base::overlay(base, more.as_object())
}

/// Each model's name, billions of parameters, and config. Keys that have their default are left out.
pub(crate) fn configs() -> Vec<(&'static str, f64, Value)> {
    let large = json!({"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16, "patch_size": 14});
    let internvl = |text: Value| {
        let vision = with(large.clone(), json!({"image_size": 448}));
        let tiling = json!({"dynamic_image_size": true, "use_thumbnail": true, "max_dynamic_patch": 12});
        with(tiling, json!({"model_type": "internvl_chat", "llm_config": text, "vision_config": vision}))
    };
    let llava = json!({
        "model_type": "llava", "vision_config": with(large.clone(), json!({"image_size": 336})),
        "text_config": {"vocab_size": 32064, "max_position_embeddings": 4096},
    });
    let minicpm = json!({"version": 2.6, "drop_vision_last_layer": false});
    let mrope = |tied: bool| json!({"rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}, "tie_word_embeddings": tied});
    // Its head is tied, but stored too.
    let qwen3 = with(decoder("qwen3", [1024, 3072, 28, 16, 8, 151_936]), json!({"tie_word_embeddings": false}));
    let qwen25vl = json!({"vision_config": {"hidden_size": 1280}});
    let qwen3vl = json!({
        "vision_config": {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "deepstack_visual_indexes": [5, 11, 17]},
    });
    let tied = |model_type, sizes, more: Value| {
        with(with(decoder(model_type, sizes), json!({"tie_word_embeddings": true})), more)
    };
    let qwen35 = json!({
        "model_type": "qwen3_5", "text_config": tied("qwen3_5_text", [1024, 3584, 24, 8, 2, 248_320], json!({"linear_num_value_heads": 16})),
        "vision_config": {"depth": 12, "hidden_size": 768, "intermediate_size": 3072, "num_heads": 12},
    });
    let gemma3 = json!({
        "model_type": "gemma3", "text_config": tied("gemma3_text", [2560, 10240, 34, 8, 4, 262_208], json!({"sliding_window": 1024})),
        "vision_config": {
            "hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16, "image_size": 896, "patch_size": 14,
        },
    });
    let shared = json!({"sliding_window_pattern": 5, "num_kv_shared_layers": 20, "use_double_wide_mlp": true});
    let gemma4 =
        json!({"model_type": "gemma4", "text_config": tied("gemma4_text", [1536, 6144, 35, 8, 1, 262_144], shared)});
    let lfm2 = tied("lfm2", [1024, 6656, 16, 16, 8, 65536], json!({"full_attn_idxs": [2, 5, 8, 10, 12, 14]}));
    let smolvlm = |sizes| {
        let text = with(decoder("llama", sizes), json!({"max_position_embeddings": 8192}));
        let vision = json!({"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16});
        json!({"model_type": "idefics3", "scale_factor": 4, "text_config": text, "vision_config": vision})
    };
    let qwen3vl_4b = tied("qwen3_vl", [2560, 9728, 36, 32, 8, 151_936], with(mrope(true), json!({"head_dim": 128})));
    vec![
        ("SmolVLM-256M", 0.256, smolvlm([576, 1536, 30, 9, 3, 49280])),
        ("SmolVLM-500M", 0.507, smolvlm([960, 2560, 32, 15, 5, 49280])),
        ("SmolLM2-135M", 0.135, tied("llama", [576, 1536, 30, 9, 3, 49152], json!({}))),
        ("Qwen3-VL-4B", 4.44, with(qwen3vl_4b, qwen3vl.clone())),
        ("Gemma-3-1B", 1.0, tied("gemma3_text", [1152, 6912, 26, 4, 1, 262_144], json!({"sliding_window": 512}))),
        ("Qwen3.5-0.8B", 0.853, qwen35),
        ("Gemma-3-4B", 4.3, gemma3),
        ("Gemma-4-E2B", 4.8, gemma4),
        ("LFM2.5-VL-450M", 0.449, json!({"model_type": "lfm2_vl", "text_config": lfm2, "projector_hidden_size": 2048})),
        ("Llama-2-7B", 6.74, json!({"model_type": "llama", "max_position_embeddings": 4096})),
        ("LLaVA-1.5-7B", 7.06, llava),
        ("InternVL2-1B", 0.94, internvl(decoder("qwen2", [896, 4864, 24, 14, 2, 151_655]))),
        ("InternVL2-2B", 2.21, internvl(decoder("internlm2", [2048, 8192, 24, 16, 8, 92_553]))),
        ("Llama-3.2-11B-Vision", 10.67, json!({"model_type": "mllama", "vision_config": {"image_size": 560}})),
        ("MiniCPM-V 2.6", 8.1, with(decoder("minicpmv", [3584, 18944, 28, 28, 4, 151_666]), minicpm)),
        ("Qwen2-VL-2B", 2.21, with(decoder("qwen2_vl", [1536, 8960, 28, 12, 2, 151_936]), mrope(true))),
        ("Qwen2-VL-7B", 8.29, with(decoder("qwen2_vl", [3584, 18944, 28, 28, 4, 152_064]), mrope(false))),
        ("Qwen3-0.6B", 0.752, qwen3.clone()),
        ("InternVL3.5-1B", 1.06, json!({"model_type": "internvl", "text_config": qwen3})),
        (
            "Qwen2.5-VL-3B",
            3.75,
            with(with(decoder("qwen2_5_vl", [2048, 11008, 36, 16, 2, 151_936]), mrope(true)), qwen25vl),
        ),
        ("Qwen3-VL-2B", 2.13, with(with(decoder("qwen3_vl", [2048, 6144, 28, 16, 8, 151_936]), mrope(true)), qwen3vl)),
    ]
}

pub(crate) fn blueprint(config: &Value, quant: Quant, tuning: Tuning) -> Blueprint {
    let options = LoadOptions { quant, ..LoadOptions::default() };
    Blueprint::new(&Checkpoint::synthetic(config.clone()), &options, &GpuTarget::new(tuning, BINDING_LIMIT)).unwrap()
}

fn lists_of(command: &Command) -> Vec<Spans> {
    if let Command::Run(_, lists) = command { lists.clone() } else { Vec::new() }
}

/// No buffer above 128 MiB also means no score matrix: one head of Mllama's 6,432 rows would take 165 MB.
#[test]
fn full_size_plans_fit_the_default_limits_of_webgpu() {
    let sizes = [(1, 1), (10_000, 1), (1, 10_000), (3000, 3), (640, 480), (1121, 1119), (8000, 6000), (100_000, 2000)];
    let preprocessor = json!({"max_pixels": 12_845_056});
    let options = PictureOptions::usual(&preprocessor);
    let tunings = [Tuning::HARDWARE.with("matrices=1").unwrap(), Tuning::SOFTWARE];
    for (name, billions, config) in configs() {
        for (quant, tuning) in
            [Quant::None, Quant::Q8, Quant::Q4].into_iter().flat_map(|quant| tunings.map(|tuning| (quant, tuning)))
        {
            let blueprint = blueprint(&config, quant, tuning);
            blueprint.check_fit().unwrap();
            let Blueprint { work, plan, needs, parameters, .. } = &blueprint;
            let ChatWork { model, decoder, .. } = work.chat().unwrap();
            assert!(plan.buffers().iter().all(|buffer| buffer.bytes <= BINDING_LIMIT), "{name}");
            assert!((*parameters as f64 / 1e9 / billions - 1.0).abs() < 0.01, "{name} has {parameters} parameters");
            assert!(decoder.context >= 2048 && needs.memory.scratch < 700_000_000, "{name}: {:?}", needs.memory);

            // No kernel has more than a workgroup for each row.
            assert!(decoder.prefill.rows <= 65_535, "{name}");
            let Some(vision) = &model.vision else { continue };
            let tower = vision.tower();
            assert!(tower.rows <= 65_535, "{name}");
            for (width, height) in sizes {
                let plan = vision.plan(Size { width, height }, &options).unwrap();
                assert!(model.decoder.picture_bytes(plan.rows()) <= BINDING_LIMIT, "{name}");
                assert!(decoder.seeing.as_ref().is_none_or(|seeing| plan.rows() <= seeing.slots));
                for op in &plan.ops {
                    let lists = match op {
                        PictureOp::Submit(commands) => commands.iter().flat_map(lists_of).collect(),
                        PictureOp::Join(tile_shape) => tile_shape.lists(tower.room(*tile_shape)),
                        _ => continue,
                    };
                    let fits = lists.iter().all(|spans| (1..=tower.rows).contains(&spans.rows()));
                    assert!(fits, "{name} at {width}x{height}");
                }
            }
        }
    }
}

#[test]
fn llama_2_7b_gets_a_context_within_5_gb_and_is_refused_under_2() {
    let checkpoint = Checkpoint::synthetic(configs().into_iter().find(|(name, ..)| *name == "Llama-2-7B").unwrap().2);
    let plan = |budget| {
        let options = LoadOptions { quant: Quant::Q4, memory_budget: Some(budget), ..LoadOptions::default() };
        Blueprint::new(&checkpoint, &options, &GpuTarget::new(Tuning::HARDWARE, BINDING_LIMIT)).unwrap()
    };
    let fitting = plan(5_000_000_000);
    fitting.check_fit().unwrap();
    assert!((1024..4096).contains(&fitting.work.context()) && fitting.needs.memory.total > 4_999_000_000);
    assert!(plan(2_000_000_000).check_fit().unwrap_err().message.contains("smaller model"));
}

#[test]
fn qwen2_vl_gives_an_a4_scan_the_reference_tokens_within_the_default_limits_of_webgpu() {
    let preprocessor = json!({"max_pixels": 12_845_056});
    for (name, _, config) in configs().into_iter().filter(|(name, ..)| name.starts_with("Qwen2-VL")) {
        let vision = blueprint(&config, Quant::Q4, Tuning::HARDWARE).work.into_chat().unwrap().model.vision.unwrap();
        let plan = vision.plan(Size { width: 1654, height: 2339 }, &PictureOptions::usual(&preprocessor)).unwrap();
        assert_eq!((plan.rows(), plan.warning), (4956, None), "{name}");
    }
}

#[test]
fn the_smallest_recurrent_models_plan_under_1_gb() {
    for (name, _, config) in
        configs().into_iter().filter(|(name, ..)| ["Qwen3.5-0.8B", "LFM2.5-VL-450M"].contains(name))
    {
        let Blueprint { work, needs, .. } = blueprint(&config, Quant::Q4, Tuning::HARDWARE);
        assert!(work.context() == 8192 && needs.memory.total < 1_000_000_000, "{name}: {:?}", needs.memory);
    }
}
