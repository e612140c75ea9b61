//! Fixtures, and short ways to load and ask.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ocellus_engine::chat::{ChatCompletion, ChatRequest};
use ocellus_engine::{Cancel, Engine, Event, LoadOptions, Platform, Quant, Result};
use ocellus_plan::DeviceKind;
use pollster::block_on;
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn fixture(path: &str) -> PathBuf {
    Path::new("../../tests/fixtures").join(path)
}

pub const DEVICES: [DeviceKind; 2] = [DeviceKind::Gpu, DeviceKind::Cpu];

/// For a test that any device will do for.
pub fn options(quant: Quant) -> LoadOptions {
    options_on(DeviceKind::Auto, quant)
}

pub fn on_gpu(quant: Quant) -> LoadOptions {
    options_on(DeviceKind::Gpu, quant)
}

pub fn on_cpu(quant: Quant) -> LoadOptions {
    options_on(DeviceKind::Cpu, quant)
}

pub fn options_on(device: DeviceKind, quant: Quant) -> LoadOptions {
    let mut options = LoadOptions::default();
    options.device = device;
    options.quant = quant;
    options
}

/// A folder without a cache, or a hub id with the user's, so that it is downloaded once.
pub fn platform(model: impl AsRef<Path>) -> Platform {
    let folder = fixture("").join(&model);
    if folder.exists() {
        Platform { store: None, ..ocellus_native::platform(folder.to_str().unwrap()).unwrap() }
    } else {
        ocellus_native::platform(model.as_ref().to_str().unwrap()).unwrap()
    }
}

/// Kernels that fail the self-test give way to the baseline, which would then pass a test in their place.
pub fn refuse_fallback(text: &str) {
    assert!(!text.contains("fails a self-test"), "{text}");
}

pub fn without_fallback(event: Event) {
    if let Event::Warning(text) = event {
        refuse_fallback(&text);
    }
}

pub fn load(model: impl AsRef<Path>, options: &LoadOptions) -> Result<Engine> {
    block_on(Engine::load(&platform(model), options, &without_fallback))
}

/// A model, and the warnings of its load that are not about this machine.
pub fn load_with_warnings(model: impl AsRef<Path>, options: &LoadOptions) -> Result<(Engine, String)> {
    let warnings = std::cell::RefCell::new(String::new());
    let engine = block_on(Engine::load(&platform(model), options, &|event| {
        if let Event::Warning(text) = event
            && !text.contains("software adapter:")
        {
            refuse_fallback(&text);
            warnings.borrow_mut().push_str(&text);
        }
    }))?;
    Ok((engine, warnings.take()))
}

/// A copy of a tiny checkpoint, to damage or change.
pub fn copy_of(model: &str) -> TempDir {
    fn copy_all(from: &Path, to: &Path) {
        std::fs::create_dir_all(to).unwrap();
        for entry in from.read_dir().unwrap().map(|entry| entry.unwrap()) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() { copy_all(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
        }
    }
    let copy = tempfile::tempdir().unwrap();
    copy_all(&fixture(model), copy.path());
    copy
}

pub fn edit_json(file: impl AsRef<Path>, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    change(&mut value);
    std::fs::write(file, value.to_string()).unwrap();
}

/// A copy of a tiny checkpoint with these keys merged into one of its JSON files. A null removes its key.
pub fn changed(model: &str, file: &str, keys: Value) -> TempDir {
    fn merge(value: &mut Value, keys: &Value) {
        for (key, new) in keys.as_object().unwrap() {
            match new {
                Value::Null => _ = value.as_object_mut().unwrap().remove(key),
                Value::Object(_) if value[key].is_object() => merge(&mut value[key], new),
                _ => value[key] = new.clone(),
            }
        }
    }
    let copy = copy_of(&format!("models/{model}"));
    edit_json(copy.path().join(file), |value| merge(value, &keys));
    copy
}

/// Changes a fifth of a file's weights, and neither its size nor its header.
pub fn retrain(file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    let tenth = bytes.len() / 10_240 * 1024;
    bytes.copy_within(3 * tenth..5 * tenth, 6 * tenth);
    std::fs::write(file, bytes).unwrap();
}

pub fn encoded(picture: impl Into<image::DynamicImage>, format: image::ImageFormat) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

pub fn data_url(bytes: &[u8]) -> String {
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes))
}

pub fn picture(bytes: &[u8]) -> Value {
    json!({"type": "image_url", "image_url": {"url": data_url(bytes)}})
}

pub fn photo(name: &str) -> Value {
    picture(&std::fs::read(fixture(&format!("images/{name}.png"))).unwrap())
}

pub fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// A short greedy request with one user message, and `fields` on top.
pub fn question(content: Value, fields: Value) -> Value {
    let mut request = json!({"messages": [{"role": "user", "content": content}], "max_tokens": 6, "temperature": 0});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

pub fn parse(request: &Value) -> ChatRequest {
    ChatRequest::from_json(request.to_string().as_bytes()).unwrap()
}

pub fn ask(engine: &mut Engine, request: &Value) -> Result<ChatCompletion> {
    block_on(engine.chat(&parse(request), &Cancel::default(), |_| {}))
}

pub fn answer(engine: &mut Engine, request: &Value) -> String {
    ask(engine, request).unwrap().choices.remove(0).message.content.unwrap()
}

/// For each step, the log probabilities of the best tokens.
pub fn top_logprobs(completion: &ChatCompletion) -> Vec<Vec<f32>> {
    let steps = &completion.choices[0].logprobs.as_ref().unwrap().content;
    steps.iter().map(|step| step.top_logprobs.iter().map(|entry| entry.logprob).collect()).collect()
}

/// Numbers that tell whether two requests or two loads gave the model the same thing.
pub fn fingerprint(engine: &mut Engine, content: Value) -> Vec<Vec<f32>> {
    top_logprobs(&ask(engine, &question(content, json!({"logprobs": true, "top_logprobs": 5}))).unwrap())
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, code: &str, mention: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no {code} about {mention}"));
    assert!(error.code.name() == code && error.message.contains(mention), "{error:?} is no {code} about {mention}");
}
