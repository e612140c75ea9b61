//! A tokenizer and a template, which stand for a model that calls tools.

use ocellus_chat::*;
use ocellus_grammar::Grammars;
use serde_json::{Map, Value, json};

pub struct Model {
    tokenizer: Tokenizer,
    stop: u32,
    pub template: Template,
    pub format: ToolFormat,
}

pub fn render(template: &Template, turns: &[Turn<'_>], tools: &[Tool], asks: bool) -> Result<String> {
    let message = |turn: &Turn<'_>| {
        let content: String = turn.parts.iter().filter_map(TurnPart::text).collect();
        let mut fields = turn.other_fields(&Shield::default());
        fields.extend([("role".to_owned(), json!(turn.role.name())), ("content".to_owned(), json!(content))]);
        Value::Object(fields)
    };
    template.render(
        &turns.iter().map(message).collect::<Vec<_>>(),
        json!(tools).as_array().unwrap(),
        &Default::default(),
        asks,
    )
}

pub fn request(fields: Value) -> ChatRequest {
    let city = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": false});
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": city}}, {"function": {"name": "weather_map"}}]);
    let mut request = json!({"messages": [{"role": "user", "content": "Hi"}], "tools": tools});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    ChatRequest::from_json(request.to_string().as_bytes()).unwrap()
}

impl Model {
    pub fn of(name: &str, source: &str, stop: &str) -> Self {
        let read = |file: &str| std::fs::read(format!("../../tests/fixtures/models/{name}/{file}")).unwrap();
        let tokenizer = TokenizerDraft::from_json(
            &read("tokenizer.json"),
            &serde_json::from_slice(&read("tokenizer_config.json")).unwrap(),
        );
        let template = Template::new(source, Map::new()).unwrap();
        let format =
            ToolFormat::of_template(|turns, tools, asks| render(&template, turns, tools, asks), &[stop.to_owned()]);
        let tokenizer = tokenizer.unwrap().finish().unwrap();
        Self { stop: tokenizer.id(stop).unwrap(), tokenizer, template, format: format.unwrap_or_default() }
    }

    pub fn grammars(&self) -> Grammars {
        Grammars::new(Lexicon::new(&self.tokenizer, 1280, &[self.stop], &self.format).unwrap()).unwrap()
    }

    /// The content, the calls and the reason, if the grammar lets the model say `text` and then stop.
    pub fn say(&self, fields: Value, text: &str) -> Option<Value> {
        let (request, stop) = (request(fields), self.stop);
        let mut constraint = self.grammars().constraint(AnswerForm::of(&request)).unwrap();
        let (mut reply, mut streamed) =
            (ReplyBuilder::new(&self.tokenizer, &request, &[], &self.format, "call_".to_owned()), String::new());
        for token in self.tokenizer.encode(text, &Shield::default()).unwrap().into_iter().chain([stop]) {
            if constraint.allowed().unwrap()[token as usize / 32] >> (token % 32) & 1 == 0 {
                return None;
            }
            if token != stop {
                constraint.push(token).unwrap();
                streamed.extend(reply.push(token).content);
            }
        }
        let (last, message, reason) = reply.finish(true);
        assert_eq!(streamed + &last.content.unwrap_or_default(), message.text());
        let calls = message
            .tool_calls
            .iter()
            .flatten()
            .map(|call| format!("{} {} {}", call.id, call.function.name, call.function.arguments));
        Some(json!([message.content, calls.collect::<Vec<_>>(), reason]))
    }
}
