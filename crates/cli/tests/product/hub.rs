//! Hub ids, through the binary, against a loopback mirror without the hub's API.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::command::{fails, ocellus, succeeds};
use crate::host::{COMMIT, Host};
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
