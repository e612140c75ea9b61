//! What is found out about an adapter, and remembered: the self-test and the trials.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_engine::{Cancel, Clock, Engine, Event, Platform, Quant};
use ocellus_native::DiskStore;
use pollster::block_on;
use serde_json::{Value, json};

use crate::command::{ocellus, succeeds};
use crate::support::*;

/// Each look at it is so many milliseconds later, so trials take the same time on any machine. It never sleeps.
struct Stepping {
    now: Cell<f64>,
    step: f64,
    /// Used once the clock has reached the time beside it.
    alarm: Option<(f64, Cancel)>,
}

#[async_trait(?Send)]
impl Clock for Stepping {
    fn now(&self) -> f64 {
        self.now.update(|now| now + self.step);
        self.alarm.iter().filter(|(time, _)| self.now.get() >= *time).for_each(|(_, cancel)| cancel.cancel());
        self.now.get()
    }

    async fn sleep(&self, _: u32) {}
}

fn stepping(step: f64, alarm: Option<(f64, Cancel)>) -> Rc<Stepping> {
    Rc::new(Stepping { now: Cell::new(0.0), step, alarm })
}

fn load_with(cache: &Path, model: &str, tuning: &str, clock: Rc<Stepping>) -> Engine {
    let platform = Platform { store: Some(Rc::new(DiskStore::new(cache))), clock, ..platform(model) };
    let mut options = options(Quant::Q8);
    options.tuning = tuning.to_owned();
    block_on(Engine::load(&platform, &options, &without_fallback)).unwrap()
}

fn notes(cache: &Path) -> Vec<(std::path::PathBuf, Value)> {
    let paths = cache.join("adapters").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())).collect()
}

/// The dispatches that tuning takes.
fn tune(engine: &mut Engine, cancel: &Cancel) -> u64 {
    let before = engine.counters();
    block_on(engine.tune(cancel));
    assert_eq!(engine.counters().bytes_held, before.bytes_held);
    engine.counters().dispatches - before.dispatches
}

#[test]
fn a_kernel_is_tested_once_on_an_adapter() {
    let cache = tempfile::tempdir().unwrap();
    let tested = |model| load_with(cache.path(), model, "measure=0", stepping(0.0, None)).counters().dispatches;
    let first = tested("models/llama2");
    assert!(first > 10);
    assert_eq!(tested("models/llama2"), 0);
    assert!(tested("models/qwen2") > 0, "its shapes make other kernels");
    assert_eq!(tested("models/llama2"), 0);

    std::fs::write(&notes(cache.path())[0].0, "[1, 2,").unwrap();
    assert_eq!(tested("models/llama2"), first);
}

#[test]
fn a_tuning_that_does_not_compile_gives_way_with_a_warning() {
    let mut options = options(Quant::None);
    // That is 1,024 threads in a workgroup.
    options.tuning =
        "hardware,matmul_quad_threads=32,matmul_row_threads=32,matmul_thread_rows=1,workgroup_kib=32".into();
    let warnings = RefCell::new(String::new());
    let notify = |event| {
        if let Event::Warning(text) = event {
            warnings.borrow_mut().push_str(&text);
        }
    };
    let mut engine = block_on(Engine::load(&platform("models/llama2"), &options, &notify)).unwrap();
    assert!(warnings.borrow().contains("fails a self-test of linear/matmul"), "{warnings:?}");
    assert_eq!(engine.info().tuning, "hardware");
    assert_eq!(answer(&mut engine, &question(json!("Say a few words. (3)"), json!({}))).trim(), "ke follow images");
}

#[test]
fn trials_stop_for_a_request_end_within_their_time_and_are_not_repeated() {
    let (cache, tuning, cancel) = (tempfile::tempdir().unwrap(), "hardware,measure=1", Cancel::default());
    let record = || notes(cache.path()).into_iter().find(|(_, note)| note.is_object()).unwrap().1;
    let mut engine = load_with(cache.path(), "models/llama2", tuning, stepping(100.0, Some((400.0, cancel.clone()))));
    assert!(tune(&mut engine, &cancel) > 0);
    assert_eq!(record()["tried"], 0, "a cancelled trial is run again");
    assert_eq!(tune(&mut engine, &cancel), 0);
    let (expected, kernels) = (fingerprint(&mut engine, json!("Hello")), engine.info().tuning.clone());
    let spent = record()["spent_ms"].as_f64().unwrap();

    let clock = stepping(100.0, None);
    let mut resumed = load_with(cache.path(), "models/llama2", tuning, clock.clone());
    let start = clock.now.get();
    assert!(tune(&mut resumed, &Cancel::default()) > 0);
    // Besides the trials' own time, there are the last looks at the clock.
    assert!(spent + clock.now.get() - start <= 2000.0 + 300.0 && record()["tried"].as_u64() >= Some(1));
    assert_eq!((fingerprint(&mut resumed, json!("Hello")), &resumed.info().tuning), (expected, &kernels));
    assert_eq!(tune(&mut resumed, &Cancel::default()), 0);
    assert_eq!(tune(&mut load_with(cache.path(), "models/llama2", tuning, clock), &Cancel::default()), 0);
}

#[test]
fn the_next_load_takes_what_the_trials_kept_unless_it_has_a_tuning_of_its_own() {
    let cache = tempfile::tempdir().unwrap();
    let load = |tuning| load_with(cache.path(), "models/llama2", tuning, stepping(2000.0, None));
    tune(&mut load("hardware,measure=1"), &Cancel::default());
    let (path, _) = notes(cache.path()).into_iter().find(|(_, note)| note.is_object()).unwrap();

    edit_json(&path, |record| record["kept"] = json!(["int8=1", "lanes=16"]));
    assert_eq!(load("hardware,measure=1").info().tuning, "hardware,int8=1,lanes=16");
    let mut fixed = load("hardware");
    assert_eq!((tune(&mut fixed, &Cancel::default()), &*fixed.info().tuning), (0, "hardware"));
    edit_json(&path, |record| record["kept"] = json!(["warp=2"]));
    assert_eq!(load("hardware,measure=1").info().tuning, "hardware");
}

#[test]
fn the_self_test_command_lists_each_kernel_of_a_model() {
    let cache = tempfile::tempdir().unwrap();
    let arguments = ["self-test", "models/smolvlm/config.json", "--synthetic", "--json", "--device", "gpu"];
    let report: Value = serde_json::from_str(&succeeds(&mut ocellus(cache.path(), &arguments))).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["fault"].is_null()), "{report:#}");
    let names: String = checks.iter().map(|check| check["kernel"].as_str().unwrap()).collect();
    for kernel in ["embed", "norm", "matvec", "flash", "decode", "merge", "count", "draw", "resize", "patches"] {
        assert!(names.contains(kernel), "{kernel} is not among {names}");
    }
}
