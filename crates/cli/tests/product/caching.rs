//! What the cache keeps, and when it stands in for the hub.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use ocellus_engine::{Engine, Event, Quant};
use ocellus_native::DiskStore;
use serde_json::json;

use crate::command::{fails, ocellus, succeeds};
use crate::host::Host;
use crate::hub_host::{QUESTION, Setup, answer_of, hash};
use crate::support::*;

const MODEL: &str = "owner/name";

#[test]
fn a_small_file_or_a_header_that_arrives_damaged_is_not_kept() {
    let setup = Setup::new("qwen2");
    let position = |file: &str, text: &[u8]| {
        fs::read(setup.model.path().join(file)).unwrap().windows(text.len()).position(|window| window == text).unwrap()
    };
    // A RoPE base of 0 would be refused.
    setup.hub.state().damage = Some(("config.json", position("config.json", b"1000000")));
    succeeds(&mut setup.command(&["inspect", MODEL]));
    assert!(setup.hub.state().damage.is_none());

    // This changes nothing that the parser reads, so only the hash shows it.
    let harmless = Some(("model.safetensors", position("model.safetensors", b"format")));
    setup.hub.state().damage = harmless;
    assert!(fails(setup.command(&["run", MODEL]).args(QUESTION)).contains("arrived damaged"));
    setup.hub.state().damage = Some(("model.safetensors", position("model.safetensors", b"embed_tokens")));
    assert!(fails(setup.command(&["run", MODEL]).args(QUESTION)).contains("lacks the tensor"));
    assert_eq!(setup.ask(MODEL).text, setup.right_answer());
}

#[test]
fn inspect_counts_what_the_cache_has_of_this_revision_at_this_quant() {
    let setup = Setup::new("qwen2");
    let cached = |quant: &str| {
        let report = succeeds(&mut setup.command(&["inspect", MODEL, "--json", "--quant", quant]));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        report["cachedBytes"].as_f64().unwrap() / report["downloadBytes"].as_f64().unwrap()
    };
    assert_eq!(cached("q8"), 0.0);
    succeeds(&mut setup.command(&["run", MODEL, "Hi", "--max-tokens", "1", "--quant", "q8"]));
    assert!(cached("q8") == 1.0 && cached("q4") < 0.1);
    assert!(succeeds(&mut setup.command(&["inspect", MODEL, "--quant", "q8"])).contains("of which all is cached"));

    let folder = setup.home.path().join("ocellus/v1").read_dir().unwrap().next().unwrap().unwrap().path();
    let entries = folder.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    let mut entries: Vec<_> = entries.map(|entry| (entry.metadata().unwrap().len(), entry.path())).collect();
    entries.sort();
    entries.iter().rev().take(entries.len() / 3).for_each(|(_, path)| fs::remove_file(path).unwrap());
    assert!((0.05..0.95).contains(&cached("q8")));

    retrain(&setup.model.path().join("model.safetensors"));
    assert_eq!(cached("q8"), 0.0);
}

/// Puts the hub's model into Hugging Face's own cache, and returns its snapshot.
#[cfg(unix)]
fn fill_hugging_face_cache(setup: &Setup) -> std::path::PathBuf {
    let (repository, commit) = (setup.home.path().join("hub/models--owner--name"), setup.hub.state().commit());
    let snapshot = repository.join("snapshots").join(&commit);
    [&snapshot, &repository.join("blobs"), &repository.join("refs")]
        .into_iter()
        .try_for_each(fs::create_dir_all)
        .unwrap();
    fs::write(repository.join("refs/main"), commit).unwrap();
    for entry in setup.model.path().read_dir().unwrap().map(Result::unwrap) {
        let (name, bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
        let blob = repository.join("blobs").join(hash(&name, &bytes));
        fs::write(&blob, bytes).and_then(|()| std::os::unix::fs::symlink(blob, snapshot.join(name))).unwrap();
    }
    snapshot
}

#[cfg(unix)]
#[test]
fn hugging_faces_cache_serves_without_the_hub_but_an_edit_in_it_does_not() {
    let setup = Setup::new("qwen2");
    let (snapshot, right) = (fill_hugging_face_cache(&setup), setup.right_answer());
    let offline = answer_of(setup.command(&["run", MODEL]).args(QUESTION).env("HF_HUB_OFFLINE", "1"));
    assert!(offline.text == right && offline.notes.contains("Hugging Face's cache") && setup.hub.state().requests == 0);

    fs::remove_dir_all(setup.home.path().join("ocellus")).unwrap();
    let config = fs::read_to_string(snapshot.join("config.json")).unwrap();
    fs::write(snapshot.join("config.json"), config.replace("1000000.0", "1.0000000")).unwrap();
    assert_eq!((setup.ask(MODEL).text, setup.hub.state().resolves.clone()), (right, vec!["config.json".to_owned()]));
}

#[test]
fn the_last_whole_revision_loads_until_the_next_is_whole() {
    let setup = Setup::new("qwen2");
    let (old, size) = (setup.ask(MODEL).text, succeeds(&mut setup.command(&["cache", "list"])));
    let offline = || answer_of(setup.command(&["run", MODEL]).args(QUESTION).env("HF_HUB_OFFLINE", "1")).text;
    retrain(&setup.weights());
    succeeds(&mut setup.command(&["inspect", MODEL]));
    assert_eq!(offline(), old);

    setup.hub.state().stored.clear();
    setup.hub.state().fails_from = Some(40);
    let cut = setup.ask(MODEL);
    assert!(cut.text == old && cut.notes.contains("using the cached model") && offline() == old);

    setup.hub.state().stored.clear();
    setup.hub.state().fails_from = None;
    let new = setup.ask(MODEL).text;
    assert!(new != old && new == setup.right_answer() && offline() == new);
    assert!(setup.hub.state().stored.iter().sum::<usize>() < 700_000, "what had arrived was kept");
    assert_eq!(succeeds(&mut setup.command(&["cache", "list"])), size, "the old revision is gone");
}

#[test]
fn a_cached_model_waits_for_neither_a_silent_hub_nor_a_long_rate_limit() {
    let setup = Setup::new("qwen2");
    let first = setup.ask(MODEL).text;
    setup.hub.state().is_silent = true;
    let silent = setup.ask(MODEL);
    assert!(silent.text == first && silent.notes.contains("takes too long"), "{}", silent.notes);

    setup.hub.state().is_silent = false;
    setup.hub.state().limited = (1, 200);
    retrain(&setup.weights());
    let limited = setup.ask(MODEL);
    assert!(limited.text == first && limited.notes.contains("429"), "{}", limited.notes);
}

#[test]
fn a_mirror_without_versions_is_looked_at_and_its_download_is_called_unverified() {
    let setup = Setup::new("qwen2");
    setup.hub.state().is_bare = true;
    let old = setup.ask(MODEL);
    assert!(old.notes.contains("cannot be verified") && !setup.ask(MODEL).notes.contains("verified"));
    retrain(&setup.weights());
    let new = setup.ask(MODEL).text;
    assert!(new != old.text && new == setup.right_answer());
    setup.hub.state().is_down = true;
    assert_eq!(setup.ask(MODEL).text, new);
}

#[test]
fn new_weights_with_the_old_date_are_noticed() {
    let set_date = |file: &Path, date| fs::File::options().write(true).open(file).unwrap().set_modified(date).unwrap();
    for date in [SystemTime::UNIX_EPOCH + Duration::from_secs(1), SystemTime::now()] {
        let setup = Setup::new("qwen2");
        let folder = setup.model.path().to_str().unwrap();
        set_date(&setup.weights(), date);
        let old = setup.ask(folder).text;
        retrain(&setup.weights());
        set_date(&setup.weights(), date);
        let new = setup.ask(folder).text;
        assert!(new != old && new == setup.right_answer());
    }
}

#[test]
fn a_cache_under_a_name_with_a_query_is_listed_without_it_and_taken_over() {
    let setup = Setup::new("qwen2");
    let name = format!("{}/owner/name/resolve/main", setup.hub.url);
    let first = setup.ask(&name).text;
    let root = setup.home.path().join("ocellus/v1");
    let older = root.join("0123456789abcdef");
    fs::rename(root.read_dir().unwrap().next().unwrap().unwrap().path(), &older).unwrap();
    fs::write(older.join("name"), format!("{name}?sig=SECRET")).unwrap();
    assert!(succeeds(&mut setup.command(&["cache", "list"])).ends_with(&format!("{name}\n")));

    setup.hub.state().stored.clear();
    assert_eq!((setup.ask(&format!("{name}?sig=OTHER")).text, setup.hub.state().stored.len()), (first, 0));
    assert!(!older.exists());
}

#[test]
fn a_model_that_is_removed_while_it_loads_leaves_nothing() {
    let (cache, is_removed) = (tempfile::tempdir().unwrap(), Cell::new(false));
    let (host, mut platform) = (Host::start(&fixture("models/llama2")), platform("models/llama2"));
    platform.source = ocellus_native::platform(&host.url).unwrap().source;
    platform.store = Some(Rc::new(DiskStore::new(cache.path())));
    let remove_midway = |event| {
        if matches!(event, Event::Progress(progress) if progress.loaded > progress.total / 2)
            && !is_removed.replace(true)
        {
            succeeds(&mut ocellus(cache.path(), &["cache", "remove", &host.url]));
        }
    };
    let mut engine = pollster::block_on(Engine::load(&platform, &options(Quant::None), &remove_midway)).unwrap();
    assert_eq!(answer(&mut engine, &question(json!("Say a few words. (3)"), json!({}))).trim(), "ke follow images");
    assert!(is_removed.get());
    assert_eq!(succeeds(&mut ocellus(cache.path(), &["cache", "list"])), "");
}
