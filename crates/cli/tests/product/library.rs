//! The `ocellus` crate as a desktop app uses it.

use std::sync::{Arc, Mutex};
use std::thread;

use futures_util::future::{Either, select};
use ocellus::chat::{ChatRequest, ImageSource, Part};
use ocellus::{Cancel, Engine, Event, Platform, Quant, Stage};
use pollster::block_on;
use serde_json::json;
use tempfile::TempDir;

use crate::host::Host;
use crate::support::{assert_refused, fixture, options, parse, photo, question};

fn platform(model: &str, cache: &TempDir) -> Platform {
    ocellus::platform(fixture(model).to_str().unwrap()).unwrap().with_cache_folder(cache.path())
}

fn load(platform: &Platform) -> Engine {
    block_on(Engine::load(platform, &options(Quant::None), &|_| {})).unwrap()
}

fn greeting() -> ChatRequest {
    parse(&question(json!("Say a few words. (3)"), json!({})))
}

/// Runs a future on another thread, as a runtime with many threads may.
fn elsewhere<T: Send>(work: impl Future<Output = T> + Send) -> T {
    thread::scope(|scope| scope.spawn(|| block_on(work)).join().unwrap())
}

#[test]
fn threads_share_an_engine_and_each_gets_its_own_chunks() {
    let cache = tempfile::tempdir().unwrap();
    let (platform, options, stages) = (platform("models/llama2", &cache), options(Quant::None), Mutex::new(Vec::new()));
    let notify = |event| {
        if let Event::Progress(progress) = event {
            stages.lock().unwrap().push(progress.stage);
        }
    };
    let engine = Arc::new(elsewhere(Engine::load(&platform, &options, &notify)).unwrap());
    assert_eq!(stages.lock().unwrap().last(), Some(&Stage::Ready));
    assert_eq!(elsewhere(ocellus::inspect(&platform, &options, &|_| {})).unwrap().memory, engine.info().memory);

    let ask = |engine: Arc<Engine>| {
        let (caller, mut streamed) = (thread::current().id(), String::new());
        let completion = block_on(engine.chat(&greeting(), &Cancel::default(), |chunk| {
            assert_eq!(thread::current().id(), caller);
            streamed += chunk.choices[0].delta.content.as_deref().unwrap_or_default();
        }));
        assert_eq!(completion.unwrap().choices[0].message.text(), streamed);
        streamed
    };
    let threads = [(); 4].map(|()| Arc::clone(&engine)).map(|engine| thread::spawn(move || ask(engine)));
    assert!(threads.into_iter().all(|thread| thread.join().unwrap().trim() == "ke follow images"));
    assert!(elsewhere(engine.chat(&greeting(), &Cancel::default(), |_| {})).is_ok());
}

#[test]
fn cancelling_or_dropping_a_call_stops_its_answer() {
    let cache = tempfile::tempdir().unwrap();
    // The CPU could write a thousand tokens before this thread has seen the first.
    let mut options = options(Quant::None);
    options.device = ocellus::Device::Gpu;
    let engine = block_on(Engine::load(&platform("models/qwen2", &cache), &options, &|_| {})).unwrap();
    // Token 16 is "1", which is never merged with its neighbours. The tokens that an answer has got to are cached for a prompt that repeats them.
    let endless = parse(&question(json!("Hi"), json!({"max_tokens": null, "logit_bias": {"16": 100}})));
    let tokens_generated = || {
        let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "1".repeat(2000)}]);
        let repeated = parse(&question(json!(""), json!({"messages": messages, "max_tokens": 1})));
        block_on(engine.chat(&repeated, &Cancel::default(), |_| {})).unwrap().usage.prompt_tokens_details.cached_tokens
    };

    let mut long = endless.clone();
    long.max_tokens = Some(1100);
    block_on(engine.chat(&long, &Cancel::default(), |_| {})).unwrap();
    assert!(tokens_generated() > 1000);

    let (cancel, mut chunks) = (Cancel::default(), 0);
    let outcome = block_on(engine.chat(&endless, &cancel, |_| {
        chunks += 1;
        cancel.cancel();
    }));
    assert_refused(outcome, "aborted", "cancelled");
    assert_eq!(chunks, 1);
    assert!(tokens_generated() < 1000);

    let (never, (started, mut has_started)) = (Cancel::default(), futures_channel::mpsc::unbounded());
    let answer = Box::pin(engine.chat(&endless, &never, |_| started.unbounded_send(()).unwrap()));
    assert!(matches!(block_on(select(answer, has_started.recv())), Either::Right(_)));
    assert!(tokens_generated() < 1000);
}

#[test]
fn a_platform_takes_a_mirror_a_token_and_a_cache_folder() {
    let (host, cache) = (Host::start(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    let platform = ocellus::platform("owner/tiny").unwrap().with_mirror(&host.url).with_token("secret");
    let engine = load(&platform.with_cache_folder(cache.path()));
    assert_eq!(engine.info().model, "owner/tiny");
    assert!(host.behaviour().log.iter().all(|entry| entry.authorized) && cache.path().join("v1").is_dir());
}

#[test]
fn a_projector_is_named_and_a_refusal_leaves_the_engine_working() {
    let cache = tempfile::tempdir().unwrap();
    let engine = load(&platform("gguf/llava15.gguf", &cache).with_projector("mmproj-llava15.gguf"));
    let mut request = parse(&question(json!([photo("cat")]), json!({})));
    assert_eq!(block_on(engine.preview(&request, false)).unwrap().pictures[0].width, 451);
    let Part::Image(image) = &mut request.messages[0].content[0] else { panic!("the picture is gone") };
    image.source = ImageSource::Bytes(b"%PDF".to_vec());
    assert_refused(block_on(engine.chat(&request, &Cancel::default(), |_| {})), "invalid_image", "PDF");
    assert!(block_on(engine.chat(&greeting(), &Cancel::default(), |_| {})).is_ok());

    let (platform, options) = (platform("models/llama2", &cache), options(Quant::None));
    options.cancel.cancel();
    assert_refused(block_on(Engine::load(&platform, &options, &|_| {})), "aborted", "cancelled");
}
