//! Gemma 4's table of per-layer embeddings, which stays in the cache.

use std::path::Path;
use std::rc::Rc;

use ocellus_engine::{Engine, Platform, Quant};
use ocellus_native::DiskStore;
use pollster::block_on;

use crate::command::{ocellus, succeeds};
use crate::conformance::{cases, check, first_steps};
use crate::support::*;

const MODEL: &str = "models/gemma4";
/// A page has 16 rows of 224 values of 2 bytes, and a seal.
const PAGE_BYTES: u64 = 16 * 224 * 2 + 8;

fn load_with_cache(cache: &Path) -> Engine {
    let platform = Platform { store: Some(Rc::new(DiskStore::new(cache.to_owned()))), ..platform(MODEL) };
    block_on(Engine::load(&platform, &on_cpu(Quant::None), &|event| assert!(!format!("{event:?}").contains("memory"))))
        .unwrap()
}

fn pages_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let inside = |entry: std::fs::DirEntry| match entry.metadata().unwrap() {
        about if about.is_dir() => pages_in(&entry.path()),
        about => Vec::from_iter((about.len() == PAGE_BYTES).then(|| entry.path())),
    };
    folder.read_dir().unwrap().flat_map(|entry| inside(entry.unwrap())).collect()
}

#[test]
fn the_table_is_read_from_the_cache_and_fetched_again_if_that_loses_it() {
    let (cache, case) = (tempfile::tempdir().unwrap(), &cases("gemma4")[0]);
    check(&mut load_with_cache(cache.path()), case, 0.05);
    let mut engine = load_with_cache(cache.path());
    let pages = pages_in(cache.path());
    assert_eq!(pages.len(), 1088 / 16);

    pages.iter().for_each(|page| std::fs::write(page, "damaged").unwrap());
    assert_refused(ask(&mut engine, &case["request"]), "io_error", "loads the model again");
    check(&mut engine, case, 0.05);
    assert_eq!(pages_in(cache.path()).len(), pages.len());
}

#[test]
fn without_a_cache_it_stays_in_memory_with_a_warning() {
    let (_, warnings) = load_with_warnings(MODEL, &on_cpu(Quant::None)).unwrap();
    assert_eq!(warnings, "the cache does not take this model's table of per-layer embeddings, so that stays in memory");
}

#[test]
fn a_pack_answers_as_its_checkpoint_does_in_each_family_with_layers_of_its_own() {
    for name in ["gemma4", "gemma3", "qwen35", "lfm2vl"] {
        let (model, folder) = (format!("models/{name}"), tempfile::tempdir().unwrap());
        let packed = folder.path().join("packed");
        succeeds(ocellus(folder.path(), &["pack", "--quant", "q4", "--out"]).arg(&packed).arg(fixture(&model)));
        let [actual, expected] = [packed, model.into()]
            .map(|model| first_steps(&mut load(model, &on_cpu(Quant::Q4)).unwrap(), &cases(name)));
        assert_eq!(actual, expected, "{name}");
    }
}
