//! Pulls structured data out of a picture, and then asks a second question about it, which encodes nothing again.
//!
//! `cargo run --release --example receipt -- tests/fixtures/images/receipt.png`

use ocellus::chat::{ChatRequest, Detail, Image, ImageSource, JsonSchema, Message, Part, ResponseFormat, Role};
use ocellus::{Cancel, Engine, LoadOptions};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::fs::read(std::env::args().nth(1).ok_or("name a picture of a receipt")?)?;
    let picture = Part::Image(Image { source: ImageSource::Bytes(file), detail: Detail::Low });
    let about = |question: &str| {
        ChatRequest::new(vec![Message::new(Role::User, [picture.clone(), Part::Text(question.into())])])
    };

    pollster::block_on(async {
        let platform = ocellus::platform("HuggingFaceTB/SmolVLM-256M-Instruct")?;
        let engine = Engine::load(&platform, &LoadOptions::default(), &|_| {}).await?;

        let properties = json!({"shop": {"type": "string", "maxLength": 40}, "total": {"type": "number"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["shop", "total"], "additionalProperties": false});
        let mut request = about("Give the shop and the total as JSON.");
        let json_schema = JsonSchema { schema: schema.as_object().cloned(), ..JsonSchema::default() };
        request.response_format = Some(ResponseFormat::JsonSchema { json_schema });
        println!("{}", engine.chat(&request, &Cancel::default(), |_| {}).await?.choices[0].message.text());

        let print = |chunk: ocellus::chat::ChatChunk| {
            print!("{}", chunk.choices[0].delta.content.as_deref().unwrap_or_default())
        };
        let usage = engine.chat(&about("What was bought?"), &Cancel::default(), print).await?.usage;
        println!(
            "\n{} of {} prompt tokens were cached",
            usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens
        );
        Ok(())
    })
}
