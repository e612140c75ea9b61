//! PDF files, which stand for their pages.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ocellus_engine::chat::ChatRequest;
use ocellus_engine::{Error, ErrorCode, Quant, Result};
use pollster::block_on;
use serde_json::{Value, json};

use crate::command::{fails, ocellus, succeeds};
use crate::embeddings::{distance, embed};
use crate::server::Server;
use crate::support::*;

/// A file with a page of 200 by 100 points for each of these content streams. `/F` is a font, and `/I` a broken image.
pub fn pdf(pages: &[&str]) -> Vec<u8> {
    let kids: Vec<String> = (0..pages.len()).map(|page| format!("{} 0 R", 5 + 2 * page)).collect();
    let image = "/Subtype/Image/Width 4/Height 4/BitsPerComponent 8/ColorSpace/DeviceGray/Filter/DCTDecode";
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Count {}/Kids[{}]/MediaBox[0 0 200 100]>>", pages.len(), kids.join(" ")),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".to_owned(),
        format!("<<{image}/Length 4>>\nstream\nnone\nendstream"),
    ];
    for content in pages {
        let resources = "/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>";
        objects.push(format!("<</Type/Page/Parent 2 0 R{resources}/Contents {} 0 R>>", objects.len() + 2));
        objects.push(format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()));
    }
    let mut file = "%PDF-1.4\n".to_owned();
    let mut table = format!("xref\n0 {}\n0000000000 65535 f \n", objects.len() + 1);
    for (number, object) in (1..).zip(&objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size {}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", objects.len() + 1, file.len())
        .into()
}

const RED_LEFT: &str = "1 0 0 rg 0 0 100 100 re f";
const BLUE_TOP: &str = "0 0 1 rg 0 50 200 50 re f";

/// Those two pages, at two pixels a point.
fn pages() -> [Vec<u8>; 2] {
    let painted = |colour: [u8; 3], is_painted: fn(u32, u32) -> bool| {
        let pixel = |x, y| image::Rgb(if is_painted(x, y) { colour } else { [255; 3] });
        encoded(image::RgbImage::from_fn(400, 200, pixel), image::ImageFormat::Png)
    };
    [painted([255, 0, 0], |x, _| x < 200), painted([0, 0, 255], |_, y| y < 100)]
}

fn file_part(file: &[u8]) -> Value {
    let data = format!("data:application/pdf;base64,{}", BASE64_STANDARD.encode(file));
    json!({"type": "file", "file": {"filename": "a.pdf", "file_data": data}})
}

#[test]
fn a_document_gives_what_its_pages_give_as_pictures() {
    let (file, pages) = (pdf(&[RED_LEFT, BLUE_TOP]), pages());
    let mut engine = load("models/qwen2vl", &on_cpu(Quant::None)).unwrap();
    let expected = fingerprint(&mut engine, json!([picture(&pages[0]), picture(&pages[1]), text("Read.")]));
    let bare =
        json!({"type": "input_file", "file_data": BASE64_STANDARD.encode([b"\xef\xbb\xbf", &file[..]].concat())});
    for part in [file_part(&file), bare] {
        assert_eq!(fingerprint(&mut engine, json!([part, text("Read.")])), expected);
    }
    let as_picture = json!({"messages": [{"role": "user", "content": [picture(&file)]}]}).to_string();
    let refusal = Error::from(ChatRequest::from_json(as_picture.as_bytes()).unwrap_err());
    assert!(refusal.code == ErrorCode::InvalidImage && refusal.message.contains("`file` part"), "{refusal}");

    let inputs = [&file, &pages[0], &pages[1]].map(|file| json!({"image": data_url(file)}));
    let vectors = embed(&load("models/siglip", &on_cpu(Quant::None)).unwrap(), &json!({"input": inputs})).unwrap().data;
    let sum: Vec<f32> = vectors[1].embedding.iter().zip(&vectors[2].embedding).map(|(a, b)| a + b).collect();
    let length = distance(&sum, &[0.0; 72]);
    assert!(distance(&vectors[0].embedding, &sum.iter().map(|value| value / length).collect::<Vec<_>>()) < 1e-5);
}

#[test]
fn text_is_drawn_and_what_cannot_be_is_warned_of_and_the_limits_hold() {
    let mut options = on_cpu(Quant::None);
    (options.limits.pictures, options.limits.picture_pixels) = (3, 20_000);
    let mut engine = load("models/qwen2vl", &options).unwrap();
    let written = pdf(&["BT /F 40 Tf 10 40 Td (Total 12) Tj ET", "", "100 0 0 100 0 0 cm /I Do"]);
    let report = block_on(engine.preview(&parse(&question(json!([file_part(&written)]), json!({}))), true)).unwrap();
    assert!(report.pictures.iter().all(|page| (page.width, page.height) == (200, 100)));
    let dark_pixels = |page: usize| {
        let tile = image::load_from_memory(report.pictures[page].tiles[0].png.as_ref().unwrap()).unwrap();
        tile.to_rgb8().pixels().filter(|pixel| pixel[0] < 100).count()
    };
    assert!(dark_pixels(0) > 300 && dark_pixels(1) == 0);
    assert!(report.warnings[0].ends_with("cannot be drawn, on page 3"), "{:?}", report.warnings);

    let mut outcome = |parts: Value| -> Result<_> { ask(&mut engine, &question(parts, json!({}))) };
    assert_refused(outcome(json!([file_part(&written), file_part(&pdf(&[""]))])), "too_large", "of 3 pages");
    assert_refused(outcome(json!([file_part(b"%PDF-1.7\nnothing")])), "invalid_image", "corrupt");
    assert_refused(outcome(json!([file_part(&pdf(&[]))])), "invalid_image", "PDF document");
    assert_eq!(outcome(json!([file_part(&written)])).unwrap().warnings.len(), 1);
}

#[test]
fn the_command_and_the_server_render_in_a_process_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = pages();
    for (name, file) in
        [("a.pdf", pdf(&[RED_LEFT, BLUE_TOP])), ("1.png", first), ("2.png", second), ("bad.pdf", b"%PDF-".into())]
    {
        std::fs::write(folder.path().join(name), file).unwrap();
    }
    let run = |names: &[&str]| {
        let mut command =
            ocellus(folder.path(), &["run", "models/qwen2vl", "Read.", "--temperature", "0", "--max-tokens", "6"]);
        names.iter().for_each(|name| _ = command.arg("-i").arg(folder.path().join(name)));
        command
    };
    let expected = succeeds(&mut run(&["1.png", "2.png"]));
    assert_eq!(succeeds(&mut run(&["a.pdf"])), expected);
    assert!(fails(&mut run(&["bad.pdf"])).contains("corrupt"));

    let server = Server::start(&["models/qwen2vl"]);
    let ask = |part: Value| server.post(&question(json!([part, text("Read.")]), json!({})));
    let (status, refusal) = ask(json!({"type": "file", "file": {"file_id": "file-1"}}));
    assert!(status == 400 && refusal.to_string().contains("file_data"));
    let answer = ask(file_part(&pdf(&[RED_LEFT, BLUE_TOP]))).1;
    assert_eq!(answer["choices"][0]["message"]["content"].as_str().unwrap().trim(), expected.trim());
}
