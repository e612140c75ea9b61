//! The model's message, as its tokens arrive.

use crate::calls::CallParser;
use crate::thoughts::CHANNEL_NAME;
use crate::{
    AnswerText, ChatRequest, Delta, FinishReason, FunctionCall, Meaning, Reply, Tokenizer, ToolCall, ToolFormat,
};

/// Turns tokens into deltas, and keeps their sum. So a streamed answer is exactly the whole one.
pub struct ReplyBuilder<'a> {
    text: AnswerText<'a>,
    /// No stop string ends a thought.
    thought: AnswerText<'a>,
    /// The start of a channel, while it may still become its name.
    channel_start: Option<String>,
    /// Line breaks that are dropped if the thought ends with them.
    held_breaks: String,
    /// Line breaks are dropped until other text comes, as they are after a marker.
    follows_marker: bool,
    calls: Option<CallParser<'a>>,
    /// A space before JSON is still to be dropped.
    trims: bool,
    /// How many more tokens must come before a stop string counts.
    tokens_owed: u32,
    reply: Reply,
}

impl<'a> ReplyBuilder<'a> {
    /// Starts a reply that ends before the first of `stops`. The ids of its calls start with `call_id`.
    pub fn new(
        tokenizer: &'a Tokenizer,
        request: &'a ChatRequest,
        stops: &'a [String],
        format: &'a ToolFormat,
        call_id: String,
    ) -> Self {
        // A grammar lets through only the special tokens that calls are written with.
        let skips = request.skip_special_tokens != Some(false) && !request.is_constrained();
        let tools = request.offered_tools();
        let mut text = AnswerText::new(tokenizer, stops, skips);
        if request.continues() {
            text.go_on();
        }
        Self {
            text,
            thought: AnswerText::new(tokenizer, &[], request.skip_special_tokens != Some(false)),
            channel_start: None,
            held_breaks: String::new(),
            follows_marker: false,
            tokens_owed: request.min_tokens.unwrap_or(0),
            calls: (!tools.is_empty()).then(|| CallParser::new(format, tools, call_id)),
            trims: request.wants_json(),
            reply: Reply::default(),
        }
    }

    /// Takes a token that is no stop token, and gives what has become final.
    pub fn push_as(&mut self, meaning: Meaning, token: u32) -> Delta {
        let thought = match meaning {
            Meaning::Answer => return self.push(token),
            Meaning::Thought => {
                let text = self.thought.push(token);
                self.without_channel_name(text)
            }
            Meaning::Marker | Meaning::Channel => self.rest_of_thought(),
        };
        self.tokens_owed = self.tokens_owed.saturating_sub(1);
        let reasoning_content = self.take_thought(&thought);
        if meaning != Meaning::Thought {
            self.channel_start = (meaning == Meaning::Channel).then(String::new);
            self.held_breaks.clear();
            self.follows_marker = true;
        }
        Delta { reasoning_content, ..Delta::default() }
    }

    fn without_channel_name(&mut self, text: String) -> String {
        let Some(start) = self.channel_start.take().map(|start| start + &text) else { return text };
        match start.strip_prefix(CHANNEL_NAME) {
            Some(rest) => rest.to_owned(),
            None if CHANNEL_NAME.starts_with(&start) => {
                self.channel_start = Some(start);
                String::new()
            }
            None => start,
        }
    }

    /// What is still held of a thought that ends. The name of its channel may have been cut short, and is left out.
    fn rest_of_thought(&mut self) -> String {
        let text = self.thought.finish();
        self.without_channel_name(text)
    }

    fn without_first_breaks<'t>(&mut self, text: &'t str) -> &'t str {
        let text = if self.follows_marker { text.trim_start_matches('\n') } else { text };
        self.follows_marker &= text.is_empty();
        text
    }

    fn take_thought(&mut self, text: &str) -> Option<String> {
        let text = self.without_first_breaks(text);
        let (words, breaks) = text.split_at(text.trim_end_matches('\n').len());
        let ready = (!words.is_empty()).then(|| std::mem::take(&mut self.held_breaks) + words);
        self.held_breaks.push_str(breaks);
        let ready = ready?;
        self.reply.reasoning_content.get_or_insert_default().push_str(&ready);
        Some(ready)
    }

    /// The same for a token that is known to be part of the answer itself.
    pub fn push(&mut self, token: u32) -> Delta {
        self.text.may_stop = self.tokens_owed == 0;
        self.tokens_owed = self.tokens_owed.saturating_sub(1);
        let text = self.text.push(token);
        self.take(&text, false)
    }

    /// Whether a stop string has appeared.
    pub fn stopped(&self) -> bool {
        self.text.stopped()
    }

    /// The last delta, the whole message, and why it ended. `by_stop_token` says whether the model ended it.
    pub fn finish(mut self, by_stop_token: bool) -> (Delta, Reply, FinishReason) {
        let (last_thought, rest) = (self.rest_of_thought(), self.text.finish());
        let delta = Delta { reasoning_content: self.take_thought(&last_thought), ..self.take(&rest, true) };
        let reason = match (by_stop_token, self.reply.tool_calls.is_some()) {
            (true, true) => FinishReason::ToolCalls,
            _ if by_stop_token || self.stopped() => FinishReason::Stop,
            _ => FinishReason::Length,
        };
        if self.reply.tool_calls.is_none() {
            self.reply.content.get_or_insert_default();
        }
        (delta, self.reply, reason)
    }

    fn take(&mut self, text: &str, is_last: bool) -> Delta {
        let text = self.without_first_breaks(text);
        let text = if self.trims { text.trim_start() } else { text };
        self.trims &= text.is_empty();
        let mut delta = Delta::default();
        match &mut self.calls {
            Some(parser) => {
                parser.push(text, &mut delta);
                delta.content.get_or_insert_default().extend(is_last.then(|| parser.finish()));
            }
            None => delta.content = Some(text.to_owned()),
        }
        delta.content.take_if(|content| content.is_empty());

        if let Some(content) = &delta.content {
            self.reply.content.get_or_insert_default().push_str(content);
        }
        for part in delta.tool_calls.iter().flatten() {
            let calls = self.reply.tool_calls.get_or_insert_default();
            if let (Some(id), Some(r#type), Some(name)) = (part.id.clone(), part.r#type, part.function.name.clone()) {
                calls.push(ToolCall { id, r#type, function: FunctionCall { name, arguments: String::new() } });
            }
            calls[part.index as usize].function.arguments.push_str(&part.function.arguments);
        }
        delta
    }
}
