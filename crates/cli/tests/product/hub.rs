//! Hub ids, through the binary, against a loopback hub and a mirror without its API.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::command::{fails, ocellus, succeeds};
use crate::host::{COMMIT, Host};
use crate::hub_host::{Hub, QUESTION, Setup, answer_of};
use crate::support::*;

fn run(hub: &Host, home: &Path) -> Command {
    let mut command = ocellus(&home.join("ocellus"), &["run", "owner/name", "--max-tokens", "4", "Hi"]);
    command.env("HF_ENDPOINT", &hub.url).env("HF_HOME", home);
    for name in ["HF_TOKEN", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"] {
        command.env_remove(name);
    }
    command
}

/// A hub that redirects requests for weights to a second host.
fn hub_and_network(model: &Path) -> (Host, Host) {
    let (hub, network) = (Host::start(&fixture("models/llama2")), Host::start(model));
    hub.behaviour().redirects_to = Some(network.url.clone());
    (hub, network)
}

#[test]
fn the_commit_is_pinned_and_the_token_stays_with_the_hub() {
    let ((hub, network), home) = (hub_and_network(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    fs::write(home.path().join("token"), "secret\n").unwrap();
    succeeds(&mut run(&hub, home.path()));
    let (asked, forwarded) = (&hub.behaviour().log, &network.behaviour().log);
    assert!(asked.iter().all(|entry| entry.authorized) && forwarded.iter().all(|entry| !entry.authorized));
    assert!(asked.len() > 5 && forwarded.len() > 5 && asked[1..].iter().all(|entry| entry.path.contains(COMMIT)));
}

#[test]
fn the_hash_on_a_redirect_is_checked() {
    let (model, home) = (copy_of("models/llama2"), tempfile::tempdir().unwrap());
    let (hub, _network) = hub_and_network(model.path());
    let shard = model.path().join("model-00001-of-00002.safetensors");
    let mut bytes = fs::read(&shard).unwrap();
    bytes[500_001] ^= 0x40;
    fs::write(&shard, &bytes).unwrap();
    assert!(fails(&mut run(&hub, home.path())).contains("00001-of-00002.safetensors arrived damaged"));
    bytes[500_001] ^= 0x40;
    fs::write(&shard, &bytes).unwrap();
    succeeds(&mut run(&hub, home.path()));
}

#[test]
fn files_in_the_hugging_face_cache_of_the_same_commit_are_not_downloaded() {
    let ((hub, network), home) = (hub_and_network(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    let snapshots = home.path().join("hub/models--owner--name/snapshots");
    fs::create_dir_all(&snapshots).unwrap();
    let copy = copy_of("models/llama2");
    fs::rename(copy.path(), snapshots.join("0".repeat(40))).unwrap();
    let downloaded = succeeds(run(&hub, home.path()).args(["--temperature", "0"]));
    assert_ne!(network.weights_served(), [0; 0]);

    fs::remove_dir_all(home.path().join("ocellus")).unwrap();
    fs::rename(snapshots.join("0".repeat(40)), snapshots.join(COMMIT)).unwrap();
    assert_eq!(succeeds(run(&hub, home.path()).args(["--temperature", "0"])), downloaded);
    assert_eq!(network.weights_served(), [0; 0]);
}

#[test]
fn processes_that_load_one_model_at_once_leave_a_whole_cache() {
    let ((hub, network), home) = (hub_and_network(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    let start =
        || run(&hub, home.path()).args(["--temperature", "0"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let answers = [start(), start(), start()].map(|process| process.unwrap().wait_with_output().unwrap().stdout);
    network.weights_served();
    let expected = succeeds(run(&hub, home.path()).args(["--temperature", "0"]));
    assert!(answers.iter().all(|answer| answer == expected.as_bytes()));
    assert_eq!(network.weights_served(), [0; 0]);
}

#[test]
fn a_file_is_resolved_once_and_a_load_outlasts_a_rate_limit_an_expiry_and_a_cut() {
    let setup = Setup::new("qwen2");
    {
        let mut hub = setup.hub.state();
        (hub.limited, hub.expires_at, hub.cuts_at) = ((1, 2), Some(10), Some(20));
    }
    let answer = answer_of(setup.command(&["run", "owner/name"]).args(QUESTION).env("HF_TOKEN", "valid"));
    assert!(answer.text == setup.right_answer() && answer.notes.contains("waiting 2 s"), "{}", answer.notes);
    let hub = setup.hub.state();
    let resolves = |file: &str| hub.resolves.iter().filter(|name| *name == file).count();
    assert_eq!(["config.json", "tokenizer.json", "model.safetensors"].map(resolves), [2, 1, 2]);
    assert!((21..80).contains(&hub.stored.len()), "{}", hub.stored.len());
}

#[test]
fn a_stale_token_costs_a_warning_and_opens_no_gate() {
    let setup = Setup::new("qwen2");
    let token = setup.home.path().join("elsewhere");
    fs::write(&token, "expired").unwrap();
    let run = || {
        let mut command = setup.command(&["run", "owner/name"]);
        command.args(QUESTION).env("HF_TOKEN_PATH", &token);
        command
    };
    setup.hub.state().is_gated = true;
    assert!(fails(&mut run()).contains("error (access_denied): the hub does not accept the access token"));
    setup.hub.state().is_gated = false;
    assert_eq!(answer_of(&mut run()).notes.matches("does not accept the access token").count(), 1);
    assert!(!answer_of(run().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")).notes.contains("token, so"));
    setup.hub.state().is_gated = true;
    assert_eq!(answer_of(&mut run()).text, setup.right_answer(), "it is cached");
}

#[test]
fn a_password_and_a_query_are_sent_but_never_shown_or_stored() {
    let setup = Setup::new("qwen2");
    setup.hub.state().is_gated = true;
    let name = format!("{}/owner/name/resolve/main", setup.hub.url);
    let url = |signature: u32| format!("{}?sig=SECRET{signature}", name.replace("://", "://me:SECRET@"));
    let first = setup.ask(&url(1));
    assert!(first.notes.contains(&format!("Loaded {name} (")), "{}", first.notes);
    setup.hub.state().stored.clear();
    assert_eq!((setup.ask(&url(2)).text, setup.hub.state().stored.len()), (first.text, 0));

    let mut shown =
        succeeds(&mut setup.command(&["cache", "list"])) + &succeeds(&mut setup.command(&["inspect", &url(3)]));
    setup.hub.state().is_down = true;
    shown += &setup.ask(&url(4)).notes;
    for wrong in [url(5).replace("main", "other"), url(6).replace("http", "ftp"), url(7).replace("me:", "you:")] {
        setup.hub.state().is_down = wrong.contains("other");
        shown += &fails(&mut setup.command(&["inspect", &wrong.replace("/owner", "/else")]));
    }
    assert!(!shown.contains("SECRET"), "{shown}");
    let folder = setup.home.path().join("ocellus/v1").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(folder.join("name")).unwrap(), name);
}

#[test]
fn a_pack_has_no_damage_and_one_that_was_killed_leaves_nothing_in_the_way() {
    let setup = Setup::new("qwen2");
    let pack = |name: &str| {
        let mut command = setup.command(&["pack", "owner/name", "--out"]);
        command.arg(setup.home.path().join(name));
        command
    };
    let manifest = |name: &str| fs::read(setup.home.path().join(name).join("manifest.json")).unwrap();
    succeeds(&mut pack("a"));
    setup.hub.state().damage = Some(("model.safetensors", 700_001));
    assert!(fails(&mut pack("b")).contains("download_failed"));

    setup.hub.state().is_silent = true;
    let mut stalled = pack("b").spawn().unwrap();
    let left = || setup.home.path().join("b").read_dir().unwrap().count();
    while left() == 0 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    stalled.kill().and_then(|()| stalled.wait()).unwrap();
    setup.hub.state().is_silent = false;
    succeeds(&mut pack("b"));
    assert_eq!((manifest("b"), left()), (manifest("a"), setup.home.path().join("a").read_dir().unwrap().count()));
}

#[test]
fn an_audio_tower_is_not_downloaded() {
    let model = copy_of("models/gemma4");
    crate::tensors::edit_tensors(model.path(), |tensors| {
        tensors.insert("model.audio_tower.output_proj.weight".to_owned(), (vec![4096, 2048], vec![0.0; 4096 * 2048]));
    });
    let setup = Setup { hub: Hub::start(model.path()), model, home: tempfile::tempdir().unwrap() };
    assert_eq!(setup.ask("owner/name").text, setup.right_answer());
    let [fetched, whole] = [setup.hub.state().stored.iter().sum(), fs::read(setup.weights()).unwrap().len()];
    assert!(fetched < whole - (30 << 20), "{fetched} of {whole}");
}
