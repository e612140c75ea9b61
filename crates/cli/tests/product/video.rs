//! Clips, beyond the reference's cases.

use ocellus_engine::Quant;
use serde_json::{Value, json};

use crate::command::{fails, ocellus, succeeds};
use crate::families::report;
use crate::support::*;

fn clip(frames: &[&str], fps: f64) -> Value {
    json!({"type": "video", "video": frames.iter().map(|name| photo(name)["image_url"]["url"].take()).collect::<Value>(), "fps": fps})
}

#[test]
fn a_family_without_video_gets_the_frames_as_pictures() {
    for model in ["models/llava15", "models/gemma4", "models/mllama"] {
        let ids = |content| report(model, &question(content, json!({}))).ids;
        assert_eq!(
            ids(json!([clip(&["pan-1", "pan-2"], 2.0), text("Hi")])),
            ids(json!([photo("pan-1"), photo("pan-2"), text("Hi")]))
        );
    }
}

#[test]
fn internvl_numbers_its_frames_and_a_typed_placeholder_stays_text() {
    for model in ["models/internvl2", "models/internvl3"] {
        let report = report(
            model,
            &question(json!([clip(&["pan-1", "pan-2"], 2.0), photo("cat"), text("<video>?")]), json!({})),
        );
        let text = report.text.replace("<IMG_CONTEXT>", "");
        assert!(text.contains("user\nFrame1: <img></img>\nFrame2: <img></img>\n<img></img>\n<video>?"), "{text}");
        assert_eq!(report.pictures[0].tiles.len(), 1);
    }
}

#[test]
fn a_clip_is_told_from_its_pictures_and_from_itself_in_another_order() {
    let mut engine = load("models/qwen25vl", &options(Quant::None)).unwrap();
    let contents = [
        clip(&["pan-1", "pan-7"], 2.0),
        clip(&["pan-1", "pan-2"], 2.0),
        clip(&["pan-7", "pan-1"], 2.0),
        clip(&["pan-1"], 2.0),
        photo("pan-1"),
    ];
    let prints = contents.map(|part| fingerprint(&mut engine, json!([part, text("Hi")])));
    assert!((0..3).all(|index| prints[index] != prints[index + 1]));
    // A picture is a frame that is shown twice.
    assert_eq!(prints[3], prints[4]);
}

#[test]
fn a_long_clip_is_scaled_to_fit_the_context() {
    let mut options = options(Quant::None);
    options.context = Some(400);
    let request = question(json!([clip(&["cat"; 24], 2.0), text("Hi")]), json!({}));
    let completion = ask(&mut load("models/qwen25vl", &options).unwrap(), &request).unwrap();
    assert!(completion.usage.prompt_tokens > 200 && completion.warnings.len() == 1, "{:?}", completion.warnings);
}

#[test]
fn a_faulty_clip_is_refused_with_its_cause() {
    let mut engine = load("models/qwen3vl", &options(Quant::None)).unwrap();
    for (part, code, mention) in [
        (clip(&[], 2.0), "invalid_request", "at least one frame"),
        (clip(&["pan-1"], 0.0), "invalid_request", "fps"),
        (clip(&["pan-1", "sign"], 2.0), "invalid_image", "frame 2 of a video"),
        (clip(&["pan-1"; 65], 2.0), "too_large", "65 pictures"),
    ] {
        assert_refused(ask(&mut engine, &question(json!([part]), json!({}))), code, mention);
    }
    let file = question(json!([{"type": "video_url", "video_url": {"url": "data:,"}}]), json!({}));
    assert!(
        ocellus_engine::chat::ChatRequest::from_json(file.to_string().as_bytes())
            .unwrap_err()
            .to_string()
            .contains("--video")
    );
}

/// The file has the seven pictures `pan-*`, each for half a second.
#[test]
fn the_command_takes_frames_at_the_checkpoints_rate_and_says_if_ffmpeg_is_missing() {
    let cache = tempfile::tempdir().unwrap();
    let prompt = |video: &str, more: &[&str]| {
        let mut command = ocellus(cache.path(), &["prompt", "../../tests/fixtures/models/qwen3vl", "Hi", "--video"]);
        command.arg(fixture(video)).args(more);
        command
    };
    let stamps = |more: &[&str]| {
        let text = succeeds(&mut prompt("images/pan.webm", more));
        text.split('<').filter_map(|tag| Some(tag.split_once(" seconds>")?.0.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!(stamps(&[]), ["0.2", "1.2", "2.2", "3.0"]);
    assert_eq!(stamps(&["--max-pictures", "5"]), ["0.5", "2.5"]);
    assert!(fails(&mut prompt("request.json", &[])).contains("cannot be read"));
    assert!(fails(prompt("images/pan.webm", &[]).env("PATH", cache.path())).contains("needs ffmpeg"));
}
