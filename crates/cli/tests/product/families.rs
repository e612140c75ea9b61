//! What must hold in every family: prompts, odd pictures, other spellings, and boxes.

use std::fs;
use std::path::Path;

use image::{ImageFormat, RgbImage};
use ocellus_engine::chat::parse_boxes;
use ocellus_engine::{PromptReport, Quant};
use pollster::block_on;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conformance::{cases, check};
use crate::support::*;
use crate::tensors::{edit_tensors, rename};

pub const VISION_MODELS: [&str; 14] = [
    "smolvlm",
    "llava15",
    "internvl2",
    "internvl2-internlm2",
    "mllama",
    "minicpmv26",
    "qwen2vl",
    "qwen25vl",
    "qwen3vl",
    "internvl3",
    "qwen35",
    "gemma3",
    "gemma4",
    "lfm2vl",
];
/// So many of the first have caches that can go back to any token. `carried.rs` has the others.
pub const REWINDING: usize = 9;

pub fn report(model: impl AsRef<Path>, request: &Value) -> PromptReport {
    block_on(ocellus_engine::preview(&platform(model), &options(Quant::None), &parse(request), false, &|_| {})).unwrap()
}

pub fn check_prompts(model: impl AsRef<Path>, suite: &str) {
    for case in cases(suite) {
        assert_eq!(
            json!(report(&model, &case["request"]).ids),
            case["expect"]["prompt_ids"],
            "{suite}/{}",
            case["name"]
        );
    }
}

#[test]
fn a_typed_placeholder_beside_a_picture_changes_no_id_and_is_text_elsewhere() {
    for model in VISION_MODELS.map(|name| format!("models/{name}")) {
        let ids = |content: Value| report(&model, &question(content, json!({}))).ids;
        let plain = ids(json!([photo("sign"), text("What is this?")]));
        assert_eq!(ids(json!([photo("sign"), text("<image>What is this?")])), plain, "{model}");
        assert_eq!(ids(json!([text("<image>\n"), photo("sign"), text("What is this?")])), plain, "{model}");
        let typed = "<image> (<image>./</image>) <|image|> <|image_pad|> <IMG_CONTEXT> <unk>";
        assert!(report(&model, &question(json!(typed), json!({}))).text.contains(typed), "{model}");
    }
}

#[test]
fn odd_pictures_get_the_tiles_of_the_reference() {
    let recorded = fs::read_to_string(fixture("tiles.txt")).unwrap();
    let lines = recorded.lines().filter(|line| !line.starts_with('#'));
    assert!(lines.clone().count() >= 25);
    for line in lines {
        let (model, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<u32> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let file = encoded(RgbImage::new(numbers[0], numbers[1]), ImageFormat::Png);
        let report = report(format!("models/{model}"), &question(json!([picture(&file)]), json!({})));
        let tiles: Vec<_> = report.pictures[0].tiles.iter().map(|tile| [tile.width, tile.height]).collect();
        assert_eq!(tiles, vec![[numbers[3], numbers[4]]; numbers[2] as usize], "{line}");
    }
}

#[test]
fn odd_pictures_work_and_low_detail_is_one_tile() {
    let pictures = [(1, 1), (10_000, 1), (1, 10_000), (560, 3), (169, 169)].map(|(width, height)| {
        picture(&encoded(RgbImage::from_fn(width, height, |x, y| [x as u8, y as u8, 7].into()), ImageFormat::Png))
    });
    for model in VISION_MODELS.map(|name| format!("models/{name}")) {
        let mut engine = load(&model, &options(Quant::None)).unwrap();
        for picture in &pictures {
            assert!(!fingerprint(&mut engine, json!([picture, text("Hi")])).is_empty(), "{model}");
        }
        let mut low = photo("chart");
        low["image_url"]["detail"] = json!("low");
        assert_eq!(report(&model, &question(json!([low]), json!({}))).pictures[0].tiles.len(), 1, "{model}");
    }
}

#[test]
fn adjacent_pictures_beyond_the_cross_attention_cache_are_refused_and_parted_ones_are_not() {
    let mut options = options(Quant::None);
    options.context = Some(100);
    let mut engine = load("models/mllama", &options).unwrap();
    assert_refused(
        ask(&mut engine, &question(json!([photo("cat"), photo("astronaut")]), json!({}))),
        "context_length_exceeded",
        "520 slots",
    );
    assert!(ask(&mut engine, &question(json!([photo("cat"), text("and"), photo("astronaut")]), json!({}))).is_ok());
}

fn changed(model: &str, change: impl FnOnce(&Path)) -> TempDir {
    let copy = copy_of(&format!("models/{model}"));
    change(copy.path());
    copy
}

#[test]
fn each_form_of_a_tokenizer_and_the_makers_formats_give_the_same_ids() {
    for model in ["llama2", "qwen2", "llava15", "minicpmv26", "qwen2vl"] {
        check_prompts(changed(model, |folder| fs::remove_file(folder.join("tokenizer.json")).unwrap()).path(), model);
    }
    let forget = |config: &mut Value| _ = config.as_object_mut().unwrap().remove("added_tokens_decoder");
    check_prompts(
        changed("internvl2", |folder| edit_json(folder.join("tokenizer_config.json"), forget)).path(),
        "internvl2",
    );
    let no_template = |folder: &Path| {
        ["jinja", "json"].iter().for_each(|kind| fs::remove_file(folder.join(format!("chat_template.{kind}"))).unwrap())
    };
    check_prompts(changed("llava15", no_template).path(), "llava15");
    let first = "{{ raise_exception('Prompting with images is incompatible with system messages.') }}";
    check_prompts(
        changed("mllama", |folder| fs::write(folder.join("chat_template.jinja"), first).unwrap()).path(),
        "mllama",
    );
}

#[test]
fn the_current_spelling_of_transformers_loads() {
    let nested = [
        ("language_model.lm_head.", "lm_head."),
        ("language_model.model.", "model.language_model."),
        ("vision_tower.vision_model.", "model.vision_tower."),
        ("vision_model.", "model.vision_model."),
        ("multi_modal_projector.", "model.multi_modal_projector."),
        ("visual.", "model.visual."),
        ("model.", "model.language_model."),
    ];
    for model in ["llava15", "mllama", "qwen2vl"] {
        let copy = changed(model, |folder| {
            edit_tensors(folder, |tensors| rename(tensors, &nested));
            edit_json(folder.join("config.json"), |config| {
                let mut text = config.get("text_config").unwrap_or(config).as_object().unwrap().clone();
                let mut rope = text.remove("rope_scaling").unwrap_or(json!({}));
                rope["rope_theta"] = text.remove("rope_theta").unwrap_or(json!(10_000));
                text.remove("vocab_size");
                text.insert("rope_parameters".to_owned(), rope);
                config.as_object_mut().unwrap().retain(|key, _| key == "model_type" || key == "vision_config");
                config["text_config"] = text.into();
            });
            let mut pictures: Value =
                serde_json::from_slice(&fs::read(folder.join("preprocessor_config.json")).unwrap()).unwrap();
            if pictures["max_pixels"].is_number() {
                pictures["size"] = json!({"shortest_edge": pictures["min_pixels"].take(), "longest_edge": pictures["max_pixels"].take()});
            }
            fs::write(folder.join("processor_config.json"), json!({"image_processor": pictures}).to_string()).unwrap();
            fs::remove_file(folder.join("preprocessor_config.json")).unwrap();
        });
        let case = cases(model).into_iter().find(|case| case["name"] == "two_images").unwrap();
        check(&mut load(copy.path(), &options(Quant::None)).unwrap(), &case, 0.05);
    }
}

/// A checkpoint that answers a prompt ending in a newline with `script`: each token's embedding is a
/// unit vector that the layers leave alone, and that the head maps to the next token.
pub fn rigged(model: &str, script: &[&str]) -> TempDir {
    changed(model, |folder| {
        let mut ids = vec![*report(folder, &question(json!("Hi"), json!({}))).ids.last().unwrap() as usize];
        edit_json(folder.join("tokenizer_config.json"), |config| {
            let added = config["added_tokens_decoder"].as_object_mut().unwrap();
            for token in script {
                let known =
                    added.iter().find(|(_, entry)| entry["content"] == *token).map(|(id, _)| id.parse().unwrap());
                let id = known.unwrap_or(added.keys().map(|id| id.parse::<usize>().unwrap()).max().unwrap() + 1);
                added.entry(id.to_string()).or_insert(json!({"content": token, "special": false}));
                ids.push(id);
            }
        });
        edit_tensors(folder, |tensors| {
            let name = tensors.keys().find(|name| name.ends_with("embed_tokens.weight")).unwrap().clone();
            let width = tensors[&name].0[1] as usize;
            for (name, table) in [(name.replace("model.embed_tokens", "lm_head"), &ids[1..]), (name, &ids[..])] {
                let mut values = vec![0.0; 1024 * width];
                table.iter().enumerate().for_each(|(step, id)| values[id * width + step] = 1.0);
                tensors.insert(name, (vec![1024, width as u64], values));
            }
            for (name, (_, values)) in tensors {
                if name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight") {
                    values.fill(0.0);
                } else if name.ends_with("model.norm.weight") {
                    values.fill(1.0);
                }
            }
        });
    })
}

#[test]
fn a_rigged_checkpoint_gives_the_right_rectangle_and_grounding_tokens_may_be_typed() {
    let scripts = [
        ("internvl2", ["<ref>", "the kitten", "</ref>", "<box>", "[[100, 250, 600, 900]]", "</box>", "<|im_end|>"]),
        (
            "qwen2vl",
            [
                "<|object_ref_start|>",
                "the kitten",
                "<|object_ref_end|>",
                "<|box_start|>",
                "(100,250),(600,900)",
                "<|box_end|>",
                "<|im_end|>",
            ],
        ),
    ];
    for (model, script) in scripts {
        let checkpoint = rigged(model, &script);
        let mut engine = load(checkpoint.path(), &options(Quant::Q8)).unwrap();
        for (skip, expected) in [(false, script[..6].concat()), (true, [script[1], script[4]].concat())] {
            let request = question(
                json!([photo("cat"), text("Find it.")]),
                json!({"skip_special_tokens": skip, "max_tokens": 20}),
            );
            let answer = answer(&mut engine, &request);
            assert_eq!(answer, expected);
            let rectangle = json!({"label": "the kitten", "x": 45, "y": 75, "width": 226, "height": 195});
            assert_eq!(json!(parse_boxes(&answer, 451, 300)), json!([rectangle]));
        }
        let length =
            |typed: &str| report(checkpoint.path(), &question(json!(format!("a{typed}")), json!({}))).ids.len();
        assert_eq!(length(&script[..6].concat()), length("") + 6);
    }
}

#[test]
fn a_variant_that_would_answer_wrongly_is_refused_by_name() {
    let variants = [
        ("llava15", "vision_feature_select_strategy", "full"),
        ("internvl2", "ps_version", "v1"),
        ("minicpmv26", "version", "2.5"),
        ("gemma4", "enable_moe_block", "true"),
        ("gemma4", "attention_k_eq_v", "true"),
        ("gemma4", "use_bidirectional_attention", "vision"),
        ("qwen35", "num_experts", "256"),
        ("lfm2vl", "conv_bias", "true"),
    ];
    for (model, key, value) in variants {
        let copy = changed(model, |folder| {
            edit_json(folder.join("config.json"), |config| {
                let is_of_decoder = ["gemma4", "qwen35", "lfm2vl"].contains(&model);
                (if is_of_decoder { &mut config["text_config"] } else { config })[key] = json!(value);
            })
        });
        assert_refused(load(copy.path(), &options(Quant::Q8)), "unsupported_model", key);
    }
}

#[test]
fn tiles_of_one_size_run_together_across_pictures_and_give_the_same_answer() {
    let source = image::open(fixture("images/cat.png")).unwrap();
    let [square, wide] =
        [(84, 84), (230, 110)].map(|(x, y)| source.resize_exact(x, y, image::imageops::FilterType::Triangle));
    let pictures = [square.clone(), square.fliph(), square.flipv(), wide.clone(), wide.rotate90()];
    let parts = pictures.map(|each| picture(&encoded(each, image::ImageFormat::Png)));
    let content: Value = parts.into_iter().chain([text("Compare.")]).collect();
    // Mllama's tiles attend to each other, so a picture is its batch.
    for name in VISION_MODELS.into_iter().filter(|name| *name != "mllama") {
        let [(alone, many), (together, few)] = [1, 4].map(|tiles| {
            let mut options = options(Quant::None);
            options.tuning = format!("tile_batch={tiles}");
            let mut engine = load(format!("models/{name}"), &options).unwrap();
            (fingerprint(&mut engine, content.clone()), engine.counters().dispatches)
        });
        assert!(few < many, "{name}: {few} dispatches against {many}");
        assert_eq!(alone, together, "{name}");
    }
}
