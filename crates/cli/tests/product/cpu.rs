//! Choosing the device, and what is particular to the CPU.

use ocellus_engine::Quant;
use serde_json::{Value, json};

use crate::command::{fails, ocellus, succeeds};
use crate::support::*;

fn inspection(arguments: &[&str], variables: &[(&str, &str)]) -> Value {
    let cache = tempfile::tempdir().unwrap();
    let mut command = ocellus(cache.path(), &["inspect", "models/llama2", "--json"]);
    serde_json::from_str(&succeeds(command.args(arguments).envs(variables.iter().copied()))).unwrap()
}

/// OpenGL is not compiled in, so asking for it alone leaves no adapter on any system.
const NO_ADAPTER: (&str, &str) = ("WGPU_BACKEND", "gl");

#[test]
fn auto_takes_a_hardware_gpu_and_else_the_cpu_unless_there_is_a_tuning() {
    let is_software = inspection(&["--device", "gpu"], &[])["adapter"]["software"] == true;
    assert_eq!(inspection(&[], &[])["device"], if is_software { "cpu" } else { "gpu" });
    assert_eq!(inspection(&["--tuning", "measure=0"], &[])["device"], "gpu");
    assert_eq!(inspection(&[], &[("OCELLUS_DEVICE", "cpu")])["device"], "cpu");

    let without = inspection(&["--threads", "3"], &[NO_ADAPTER]);
    assert_eq!(json!([without["device"], without["fits"], without["adapter"]["threads"]]), json!(["cpu", true, 3]));
    assert_eq!(inspection(&["--device", "gpu"], &[NO_ADAPTER])["fits"], false);
}

#[test]
fn a_run_without_an_adapter_answers_and_says_what_it_took() {
    let cache = tempfile::tempdir().unwrap();
    let arguments = ["run", "models/llama2", "--quant", "none", "--temperature", "0", "Say a few words. (3)"];
    let output = ocellus(cache.path(), &arguments).args(["--threads", "1"]).envs([NO_ADAPTER]).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(stdout, "ke follow images\n");
    assert!(
        stderr.contains("with the CPU (") && stderr.contains(", 1 thread)") && !stderr.contains("warning"),
        "{stderr}"
    );
}

#[test]
fn bad_threads_and_a_tuning_for_the_gpu_are_refused_by_name() {
    for threads in [0, 257] {
        let mut options = on_cpu(Quant::Q8);
        options.threads = Some(threads);
        assert_refused(load("models/llama2", &options), "invalid_request", "threads must be between 1 and 256");
    }
    let mut options = on_cpu(Quant::Q8);
    options.tuning = "lanes=16".to_owned();
    assert_refused(load("models/llama2", &options), "invalid_request", "instructions=portable, not \"lanes=16\"");
}

#[test]
fn the_number_of_threads_changes_no_logprob() {
    let [one, five] = [1, 5].map(|threads| {
        let mut options = on_cpu(Quant::Q4);
        options.threads = Some(threads);
        fingerprint(&mut load("models/qwen2vl", &options).unwrap(), json!([photo("sign"), text("What is this?")]))
    });
    assert!(one.len() > 1 && one == five);
}

#[test]
fn a_model_that_is_larger_than_the_machine_is_refused_whatever_the_budget() {
    let huge = changed(
        "llama2",
        "config.json",
        json!({"num_hidden_layers": 500, "hidden_size": 32768, "intermediate_size": 65536, "num_attention_heads": 256, "num_key_value_heads": 256, "head_dim": 128}),
    );
    let arguments = ["bench", "--synthetic", "--device", "cpu", "--quant", "none", "--memory-budget", "100TB"];
    let message = fails(ocellus(huge.path(), &arguments).arg(huge.path().join("config.json")));
    assert!(message.contains("out_of_memory") && message.contains("Choose a smaller model"), "{message}");
    assert!(message.contains("but this machine has") || message.contains("but this container has"), "{message}");
}

#[test]
fn a_benchmark_profiles_the_kernels_and_the_self_test_lists_them() {
    let cache = tempfile::tempdir().unwrap();
    let run =
        |arguments: &[&str]| succeeds(ocellus(cache.path(), arguments).args(["models/smolvlm", "--device", "cpu"]));
    let report = run(&["bench", "--profile", "--runs", "1", "--prompt-tokens", "20"]);
    for part in ["GB/s reading", "ms a tile", "x  flash attention", "x  matvec of 8 bits", "x  decode attention"] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    let report = run(&["self-test"]);
    assert!(report.contains("passed     matmul q8") && report.contains("passed     decode attention"), "{report}");
}
