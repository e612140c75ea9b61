//! The command line.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::host::Host;
use crate::support::{fixture, refuse_fallback};

/// The binary, run in the fixtures' folder with a cache of its own.
pub fn ocellus(cache: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ocellus"));
    command
        .args(arguments)
        .current_dir(fixture(""))
        .env("OCELLUS_CACHE", cache)
        .env_remove("OCELLUS_API_KEY")
        .env_remove("OCELLUS_DEVICE");
    command
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    refuse_fallback(&String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn run_prints_only_the_answer() {
    let cache = tempfile::tempdir().unwrap();
    let run = || ocellus(cache.path(), &["run", "models/llama2", "--quant", "none", "--temperature", "0"]);
    assert_eq!(succeeds(run().arg("Say a few words. (3)")), "ke follow images\n");

    assert!(fails(run().args(["-i", "absent.png", "Hi"])).contains("absent.png cannot be read"));
    assert!(fails(&mut ocellus(cache.path(), &["run", "./absent", "Hi"])).contains("is not an existing folder"));
}

#[test]
fn bench_and_inspect_report_json() {
    let cache = tempfile::tempdir().unwrap();
    let json = |arguments: &[&str]| {
        serde_json::from_str::<Value>(&succeeds(ocellus(cache.path(), arguments).env("OCELLUS_DEVICE", "gpu"))).unwrap()
    };
    let report = json(&[
        "bench",
        "models/smolvlm",
        "--json",
        "--profile",
        "--runs",
        "1",
        "--prompt-tokens",
        "20,300",
        "--tiles",
        "2",
    ]);
    let figures = "/loadMs /peakGpuBytes /ceilings/copyGbs /ceilings/gflops /picture/tileMs /picture/firstTokenMs \
        /text/0/prefillGflops /text/0/decodeGbs /text/1/prefillTokensPerSecond /text/1/decodeTokensPerSecond";
    for figure in figures.split_whitespace() {
        assert!(report.pointer(figure).and_then(Value::as_f64).is_some_and(|value| value > 0.0), "{figure}");
    }
    let kernels =
        report["profile"].as_array().unwrap().iter().filter(|entry| entry["milliseconds"].as_f64() > Some(0.0));
    let kernels: Vec<String> = kernels.map(|entry| format!("{} {}", entry["phase"], entry["kernel"])).collect();
    for start in [
        r#""picture" "attention/flash"#,
        r#""prefill of 300" "linear/"#,
        r#""decode of 32 after 20" "linear/matvec q8"#,
    ] {
        assert!(kernels.iter().any(|kernel| kernel.starts_with(start)), "{start} is not in {kernels:?}");
    }
    // The benchmark has filled the cache.
    let mut inspected = json(&["inspect", "models/smolvlm", "--json"]);
    assert!(std::mem::replace(&mut inspected["cachedBytes"], 0.into()).as_u64() > Some(0));
    assert_eq!(inspected, report["model"]);
}

/// A benchmark refuses numbers that are not finite, and a prefill that disagrees with a step.
#[test]
fn synthetic_weights_keep_recurrent_layers_and_unscaled_scores_steady() {
    let cache = tempfile::tempdir().unwrap();
    for shapes in ["qwen3.5-0.8b", "gemma-4-e2b"] {
        let config = format!("../../scripts/shapes/{shapes}.json");
        let mut command = ocellus(cache.path(), &["bench", &config, "--synthetic", "--device", "cpu", "--quant", "q4"]);
        command.args([
            "--context",
            "256",
            "--prompt-tokens",
            "4",
            "--decode-tokens",
            "2",
            "--tiles",
            "0",
            "--runs",
            "1",
        ]);
        assert!(succeeds(&mut command).contains("decode"), "{shapes}");
    }
}

#[test]
fn a_synthetic_benchmark_needs_only_a_config() {
    let folder = tempfile::tempdir().unwrap();
    for (model, device) in
        ["qwen2", "mllama", "minicpmv26"].into_iter().flat_map(|model| [(model, "gpu"), (model, "cpu")])
    {
        let config = folder.path().join(format!("{model}.json"));
        std::fs::copy(fixture(&format!("models/{model}/config.json")), &config).unwrap();
        let output = succeeds(
            ocellus(folder.path(), &["bench", "--synthetic", "--runs", "1", "--prompt-tokens", "20", "--json"])
                .args(["--device", device])
                .arg(config),
        );
        let report: Value = serde_json::from_str(&output).unwrap();
        assert!(
            report["text"][0]["decodeTokensPerSecond"].as_f64().unwrap() > 0.0
                && report["picture"].is_null() == (model == "qwen2")
        );
    }
}

#[test]
fn prompt_prints_the_token_counts_and_writes_the_tiles() {
    let folder = tempfile::tempdir().unwrap();
    for case in ["llava15", "mllama", "minicpmv26"].into_iter().flat_map(crate::conformance::cases) {
        let request = folder.path().join("request.json");
        std::fs::write(&request, case["request"].to_string()).unwrap();
        let output =
            succeeds(ocellus(folder.path(), &["prompt", case["model"].as_str().unwrap(), "--request"]).arg(request));
        assert!(output.contains(&format!("\n{} prompt tokens\n", case["expect"]["prompt_tokens"])), "{output}");
    }
    let output = succeeds(
        ocellus(folder.path(), &["prompt", "models/internvl2", "-i", "images/sign.png", "Hi", "--tiles"])
            .arg(folder.path()),
    );
    assert!(
        output.contains("</img>\nHi<|im_end|>")
            && output.ends_with("picture 1 (520x260): 144 tokens; tiles: 9 of 112x112\n"),
        "{output}"
    );
    let corner = |file: &Path| *image::open(file).unwrap().into_rgb8().get_pixel(0, 0);
    assert_eq!(corner(&folder.path().join("picture-1-tile-09.png")), corner(&fixture("images/sign.png")));
}

#[test]
fn a_hub_model_is_cached_listed_and_removed_and_only_the_hub_gets_the_token() {
    let (host, cache) = (Host::start(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    let run = |arguments: &[&str]| {
        succeeds(ocellus(cache.path(), arguments).env("HF_ENDPOINT", &host.url).env("HF_TOKEN", "secret"))
    };
    run(&["run", "owner/tiny@v2", "--max-tokens", "1", "Hi"]);
    let log = std::mem::take(&mut host.behaviour().log);
    assert!(log.iter().all(|entry| entry.authorized) && log[0].path.contains("/owner/tiny/resolve/v2/"));
    assert!(run(&["cache", "list"]).ends_with("B  owner/tiny@v2\n"));
    run(&["cache", "remove", "owner/tiny@v2"]);
    assert_eq!(run(&["cache", "list"]), "");

    run(&["inspect", &host.url]);
    assert!(run(&["cache", "list"]).ends_with("/model  (not whole)\n"));
    assert!(host.behaviour().log.iter().all(|entry| !entry.authorized));
}

#[test]
fn without_an_adapter_it_says_how_to_get_one() {
    let cache = tempfile::tempdir().unwrap();
    // OpenGL is not compiled in, so asking for it alone leaves no adapter on any system.
    let message =
        fails(ocellus(cache.path(), &["run", "models/llama2", "--device", "gpu", "Hi"]).env("WGPU_BACKEND", "gl"));
    assert!(message.contains("no_adapter") && message.contains("lavapipe"), "{message}");
}

#[test]
fn the_docs_list_every_error_code() {
    let docs = std::fs::read_to_string("../../docs/errors.md").unwrap();
    for code in ocellus_engine::ErrorCode::ALL {
        assert!(docs.contains(&format!("| `{}` | {} |", code.name(), code.status())), "{code:?}");
    }
}
