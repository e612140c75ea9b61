//! `ocellus batch`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{fails, ocellus, succeeds};
use crate::documents::pdf;
use crate::support::*;

struct Job(TempDir);

impl Job {
    fn new(files: impl IntoIterator<Item = (impl AsRef<Path>, Vec<u8>)>) -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            let path = job.0.path().join("photos").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        job
    }

    fn out(&self) -> PathBuf {
        self.0.path().join("out.jsonl")
    }

    fn command(&self, model: &str, more: &[&str]) -> Command {
        let mut command = ocellus(self.0.path(), &["batch", model]);
        command.arg(self.0.path().join("photos")).arg("--out").arg(self.out()).args(more);
        command
    }

    /// In the order of their files.
    fn lines(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.out()).unwrap();
        let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.sort_by_key(|line| line["file"].to_string());
        lines
    }

    fn names(&self) -> Vec<String> {
        self.lines().iter().map(|line| line["file"].as_str().unwrap().to_owned()).collect()
    }
}

fn swatch(number: u32) -> Vec<u8> {
    let colour = image::Rgb([number as u8, (number >> 8) as u8 * 60, 200]);
    encoded(image::RgbImage::from_pixel(40, 30, colour), image::ImageFormat::Png)
}

const SHORT: [&str; 6] = ["--max-tokens", "3", "--temperature", "0", "--detail", "low"];

#[test]
fn every_picture_gets_the_answer_of_run_and_a_bad_one_gets_an_error() {
    let cat = fs::read(fixture("images/cat.png")).unwrap();
    let job = Job::new([
        ("b/c d/Ünï\n.PNG", cat.clone()),
        ("a.pdf", pdf(&["", ""])),
        ("cut.png", cat[..3000].to_vec()),
        ("empty.jpg", Vec::new()),
        ("no-ending", swatch(1)),
        ("notes.txt", b"BM".to_vec()),
        ("._a.pdf", vec![0; 4]),
    ]);
    let schema = job.0.path().join("schema.json");
    fs::write(&schema, json!({"enum": ["cat", "dog"]}).to_string()).unwrap();
    let options = ["--temperature", "0", "--system", "Be brief.", "--schema", schema.to_str().unwrap()];
    let log = fails(job.command("models/smolvlm", &options).args(["--prompt", "Which?"]));
    assert!(log.contains("4 requests at once") && log.contains("left") && log.contains("2 lines of"), "{log}");
    assert_eq!(job.names(), ["a.pdf", "b/c d/Ünï\n.PNG", "cut.png", "empty.jpg", "no-ending"]);
    let lines = job.lines();
    let expected =
        succeeds(ocellus(job.0.path(), &["run", "models/smolvlm", "Which?", "-i", "images/cat.png"]).args(options));
    assert_eq!(lines[1], json!({"file": "b/c d/Ünï\n.PNG", "content": expected.trim_end(), "finish_reason": "stop"}));
    assert!(lines[0]["content"].is_string() && lines[2..4].iter().all(|line| line["error"]["code"] == "invalid_image"));

    // Nothing is missing, so no model is needed. The errors still count.
    fails(&mut job.command("models/absent", &[]));
    assert_eq!(job.lines(), lines);
}

#[test]
fn a_thousand_pictures_end_with_one_line_each_after_two_kills() {
    let names: Vec<String> = (0..1000).map(|number| format!("{}/{number:04}.png", number / 400)).collect();
    let job = Job::new(names.iter().zip(0..).map(|(name, number)| (name, swatch(number))));
    for enough in [100, 400] {
        let mut running = job.command("models/smolvlm", &SHORT).stderr(Stdio::null()).spawn().unwrap();
        while fs::read_to_string(job.out()).map_or(0, |text| text.lines().count()) < enough {
            assert!(running.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        running.kill().unwrap();
        assert!(!running.wait().unwrap().success());
    }
    succeeds(&mut job.command("models/smolvlm", &SHORT));
    assert_eq!(job.names(), names);
}

#[test]
fn a_torn_line_is_done_again_and_a_file_of_something_else_is_left_alone() {
    let job = Job::new([("a.png", swatch(1)), ("b.png", swatch(2))]);
    let whole = r#"{"file":"a.png","content":"mine"}"#;
    for end in ["", "\r\n", "\n{\"fi", "\n{\"file\":\"b.png\",\"content\":\"ha", "\n\0\0\0"] {
        fs::write(job.out(), format!("{whole}{end}")).unwrap();
        succeeds(&mut job.command("models/smolvlm", &SHORT));
        assert!(job.names() == ["a.png", "b.png"] && job.lines()[0]["content"] == "mine", "{end:?}");
    }
    fs::write(job.out(), "My only copy").unwrap();
    assert!(fails(&mut job.command("models/smolvlm", &SHORT)).contains("line 1"));
    assert_eq!(fs::read_to_string(job.out()).unwrap(), "My only copy");

    let held = fs::File::create(job.out()).unwrap();
    held.lock().unwrap();
    assert!(fails(&mut job.command("models/smolvlm", &SHORT)).contains("another batch"));
}

#[test]
fn a_fault_of_the_command_gives_no_file_a_line() {
    let job = Job::new([("a.png", swatch(1))]);
    assert!(fails(&mut job.command("models/qwen2", &[])).contains("reads only text"));
    assert!(fails(&mut job.command("models/siglip", &["--prompt", "Hi"])).contains("no prompt"));
    assert!(job.lines().is_empty());
}

#[test]
fn an_embedding_model_writes_vectors() {
    let cat = fs::read(fixture("images/cat.png")).unwrap();
    let job = Job::new([
        ("a.png", swatch(1)),
        ("b.pdf", b"%PDF-".into()),
        ("cat.png", cat),
        ("d.gif", b"GIF89a".into()),
        ("e.png", swatch(1)),
    ]);
    fails(&mut job.command("models/siglip", &["--quant", "none"]));
    let lines = job.lines();
    assert_eq!(
        lines.iter().map(|line| line["error"].is_object()).collect::<Vec<_>>(),
        [false, true, false, true, false]
    );
    let engine = load("models/siglip", &options(ocellus_engine::Quant::None)).unwrap();
    let expected =
        crate::embeddings::embed(&engine, &json!({"input": crate::embeddings::image("images/cat.png")})).unwrap();
    assert_eq!(serde_json::from_value::<Vec<f32>>(lines[2]["embedding"].clone()).unwrap(), expected.data[0].embedding);
    assert_eq!(lines[0]["embedding"], lines[4]["embedding"]);
}
