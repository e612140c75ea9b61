//! Requests that are answered together, and conversations that each keep a state.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use ocellus_engine::chat::ChatCompletion;
use ocellus_engine::{Cancel, Engine, LoadOptions, Quant, Result};
use ocellus_plan::{DeviceKind, Interpreter};
use pollster::block_on;
use serde_json::{Value, json};

use crate::reuse::chat;
use crate::rig::{RiggedGpu, load_on};
use crate::support::*;

fn with_states(device: DeviceKind, parallel: u32) -> LoadOptions {
    let mut options = options_on(device, Quant::None);
    options.parallel = Some(parallel);
    options
}

fn low(name: &str) -> Value {
    let mut picture = photo(name);
    picture["image_url"]["detail"] = json!("low");
    picture
}

/// Each comes with the number of chunks after which its caller leaves, if it does.
fn mixed_requests() -> Vec<(Value, Option<u32>)> {
    let request = |content: Value, fields: Value| {
        let mut request = chat(&[content]);
        request["max_tokens"] = json!(12);
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        request
    };
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    vec![
        (request(json!([low("cat"), text("What is this?")]), json!({"max_tokens": 30, "ignore_eos": true})), None),
        (request(json!("Count on."), json!({"max_tokens": 200, "ignore_eos": true})), Some(4)),
        (request(json!("How many?"), json!({"response_format": format})), None),
        (request(json!("Say something."), json!({"temperature": 1.2, "top_k": 20, "top_p": 0.9, "seed": 5})), None),
        (request(json!([low("cat"), text("Which colour?")]), json!({"frequency_penalty": 1.5})), None),
        (request(json!([text("Read it."), low("sign")]), json!({"max_tokens": 200, "ignore_eos": true})), Some(2)),
        (request(json!("Tell of the sea. ".repeat(14)), json!({"n": 3, "temperature": 0.8, "seed": 1})), None),
        (request(json!("Hi"), json!({"logprobs": false, "top_logprobs": null, "max_tokens": 3})), None),
    ]
}

/// Its completion, and the numbers of its chunks among those of all requests.
async fn follow(
    engine: &Engine,
    (request, leaves_after): &(Value, Option<u32>),
    all_chunks: &RefCell<usize>,
) -> (Result<ChatCompletion>, Vec<usize>) {
    let (cancel, mut own) = (Cancel::default(), Vec::new());
    let on_chunk = |_| {
        own.push(all_chunks.replace_with(|count| *count + 1));
        if *leaves_after == Some(own.len() as u32) {
            cancel.cancel();
        }
    };
    (engine.chat(&parse(request), &cancel, on_chunk).await, own)
}

#[track_caller]
fn assert_alike(together: &ChatCompletion, alone: &ChatCompletion, what: &str) {
    assert_eq!(together.choices.len(), alone.choices.len(), "{what}");
    for (together, alone) in together.choices.iter().zip(&alone.choices) {
        assert_eq!(json!(together.message), json!(alone.message), "{what}");
        let steps = together.logprobs.iter().zip(&alone.logprobs).flat_map(|(a, b)| a.content.iter().zip(&b.content));
        for (a, b) in steps.flat_map(|(a, b)| a.top_logprobs.iter().zip(&b.top_logprobs)) {
            assert!((a.logprob - b.logprob).abs() <= 0.03, "{what}: {} together, {} alone", a.logprob, b.logprob);
        }
    }
}

fn check_mixed_batch(load: impl Fn(u32) -> Engine, what: &str) {
    let (requests, chunks) = (mixed_requests(), RefCell::new(0));
    let (shared, mut lone) = (load(4), load(1));
    let answers = block_on(join_all(requests.iter().map(|request| follow(&shared, request, &chunks))));
    let (first, others) = answers.split_first().unwrap();
    let is_among_first = |own: &[usize]| own[0] < *first.1.last().unwrap() && first.1[0] < *own.last().unwrap();
    assert!(others.iter().filter(|(_, own)| is_among_first(own)).count() >= 3, "{what}: no steps were shared");
    for (index, ((request, leaves_after), (answer, _))) in requests.iter().zip(answers).enumerate() {
        match leaves_after {
            Some(_) => assert_refused(answer, "aborted", ""),
            None => {
                assert_alike(&answer.unwrap(), &ask(&mut lone, request).unwrap(), &format!("{what}, request {index}"))
            }
        }
    }
}

/// Plain, windowed, recurrent and with cross-attention; then with a table on the host, taps, and convolutions.
const KINDS: [&str; 7] = ["smolvlm", "gemma3", "qwen35", "mllama", "gemma4", "qwen3vl", "lfm2vl"];

#[test]
fn each_request_of_a_mixed_batch_gets_what_it_gets_alone_on_the_cpu() {
    for model in KINDS.map(|name| format!("models/{name}")) {
        check_mixed_batch(|states| load(&model, &with_states(DeviceKind::Cpu, states)).unwrap(), &model);
    }
}

#[test]
fn each_request_of_a_mixed_batch_gets_what_it_gets_alone_on_the_gpu() {
    for model in KINDS[..5].iter().map(|name| format!("models/{name}")) {
        check_mixed_batch(|states| load(&model, &with_states(DeviceKind::Gpu, states)).unwrap(), &model);
    }
}

#[test]
fn more_answers_than_a_step_has_rows_are_those_of_one_state() {
    let request =
        question(json!("Hi"), json!({"n": 13, "temperature": 1, "seed": 3, "logprobs": true, "top_logprobs": 2}));
    let [together, alone] = [11, 1].map(|states| {
        ask(&mut load_on(Rc::new(Interpreter), "models/qwen2", &with_states(DeviceKind::Auto, states)), &request)
            .unwrap()
    });
    assert_alike(&together, &alone, "n");
    assert_eq!(together.usage.completion_tokens, alone.usage.completion_tokens);
}

#[test]
fn the_answers_of_n_share_their_steps_and_so_their_reads_of_the_weights() {
    for device in DEVICES {
        let mut engine = load("models/qwen2", &with_states(device, 4)).unwrap();
        let [one, four] = [1, 4].map(|n| {
            let before = engine.counters().bytes_streamed;
            ask(&mut engine, &question(json!("Hi"), json!({"n": n, "max_tokens": 40, "ignore_eos": true}))).unwrap();
            engine.counters().bytes_streamed - before
        });
        assert!(four < 2 * one, "{four} bytes for four, and {one} for one");
    }
}

#[test]
fn a_short_request_ends_before_a_long_answer_or_a_long_prompt_that_came_first() {
    let long_answer = question(json!("Go on."), json!({"max_tokens": 80, "ignore_eos": true}));
    let long_prompt = question(json!("7".repeat(1500)), json!({"max_tokens": 1}));
    let short = question(json!("Hi"), json!({"max_tokens": 3}));
    let interpreted = load_on(Rc::new(Interpreter), "models/qwen2", &with_states(DeviceKind::Auto, 2));
    let on_gpu = load("models/qwen2", &with_states(DeviceKind::Gpu, 2)).unwrap();
    for (engine, long) in [(&interpreted, &long_answer), (&on_gpu, &long_answer), (&on_gpu, &long_prompt)] {
        let (requests, chunks) = ([long, &short].map(|request| (request.clone(), None)), RefCell::new(0));
        let (long, short) =
            block_on(join(follow(engine, &requests[0], &chunks), follow(engine, &requests[1], &chunks)));
        assert!(long.0.is_ok() && short.0.is_ok() && short.1.last() < long.1.last());
    }
}

#[test]
fn two_alternating_conversations_both_stay_cached_even_if_one_is_busier() {
    for model in ["qwen2", "llava15", "qwen35", "gemma3"].map(|name| format!("models/{name}")) {
        let mut engine = load(&model, &with_states(DeviceKind::Cpu, 2)).unwrap();
        let mut conversations = [vec![json!("Hi")], vec![json!("Tell me a joke.")]];
        let mut lengths = [0; 2];
        for which in [0, 1, 0, 1, 0, 0, 0, 1] {
            let answer = ask(&mut engine, &chat(&conversations[which])).unwrap();
            let cached = answer.usage.prompt_tokens_details.cached_tokens;
            assert!(cached + 12 >= lengths[which], "{model}: {cached} of {}", lengths[which]);
            lengths[which] = answer.usage.prompt_tokens;
            conversations[which].extend([json!("Well, that is a long story."), json!(format!("And then, {which}?"))]);
        }
    }
}

#[test]
fn a_new_conversation_about_a_known_picture_starts_from_a_copy_and_leaves_the_old_one() {
    for (model, device) in crate::reuse::on_each_device(&KINDS[..4]) {
        let mut engine = load(&model, &with_states(device, 2)).unwrap();
        let turns = ["What is this, and what else is there to see?", "Which colour?"]
            .map(|words| json!([low("cat"), text(words)]));
        let first = ask(&mut engine, &chat(&turns[..1])).unwrap();
        let second = ask(&mut engine, &chat(&turns[1..])).unwrap();
        assert!(second.usage.prompt_tokens_details.cached_tokens + 25 >= second.usage.prompt_tokens, "{model}");
        let follow_up = ask(&mut engine, &chat(&[turns[0].clone(), json!("A cat."), json!("Why?")])).unwrap();
        assert!(follow_up.usage.prompt_tokens_details.cached_tokens + 12 >= first.usage.prompt_tokens, "{model}");
        crate::reuse::assert_as_cold(&model, device, &chat(&turns[1..]), &[second]);
    }
}

#[test]
fn a_lost_device_fails_all_that_share_it_and_the_next_request_loads_it_again() {
    let gpu = Rc::new(RiggedGpu::default());
    let mut engine = load_on(gpu.clone(), "models/qwen2", &with_states(DeviceKind::Gpu, 2));
    let expected = fingerprint(&mut engine, json!("Hi"));
    let (request, cancel) =
        (parse(&question(json!("Hi"), json!({"max_tokens": 500, "ignore_eos": true}))), Cancel::default());
    let outcomes =
        block_on(join(engine.chat(&request, &cancel, |_| {}), engine.chat(&request, &cancel, |_| gpu.reset())));
    assert_refused(outcomes.0, "device_lost", "");
    assert_refused(outcomes.1, "device_lost", "");
    assert_eq!(fingerprint(&mut engine, json!("Hi")), expected);
}

#[test]
fn a_call_that_is_dropped_in_the_middle_of_a_step_leaves_the_engine_working() {
    let mut engine = load("models/qwen35", &with_states(DeviceKind::Cpu, 2)).unwrap();
    let expected = fingerprint(&mut engine, json!("Hi"));
    let request = parse(&question(json!("Hi"), json!({"max_tokens": 500, "ignore_eos": true})));
    assert!(engine.chat(&request, &Cancel::default(), |_| {}).now_or_never().is_none());
    assert_eq!(fingerprint(&mut engine, json!("Hi")), expected);
}

#[test]
fn each_state_has_the_whole_context_and_further_ones_are_taken_only_where_they_fit() {
    let inspect =
        |options: &LoadOptions| block_on(ocellus_engine::inspect(&platform("models/qwen35"), options, &|_| {}));
    for device in DEVICES {
        let [one, three] = [1, 3].map(|states| inspect(&with_states(device, states)).unwrap());
        assert_eq!((three.parallel, three.context, three.memory.cache), (3, one.context, 3 * one.memory.cache));
        assert_eq!(load("models/qwen35", &with_states(device, 3)).unwrap().counters().bytes_held, three.memory.total);

        let mut options = options_on(device, Quant::None);
        options.most_parallel = Some(4);
        options.limits.picture_cache_bytes = 0;
        for (budget, parallel) in
            [(u64::MAX, 4), (three.memory.total, 3), (three.memory.total - 1, 2), (one.memory.total, 1)]
        {
            options.memory_budget = Some(budget);
            let chosen = inspect(&options).unwrap();
            assert_eq!((chosen.parallel, chosen.context), (parallel, one.context));
        }
    }
    for states in [0, 33] {
        assert_refused(inspect(&with_states(DeviceKind::Cpu, states)), "invalid_request", "parallel");
    }
}
