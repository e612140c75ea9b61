//! Printing an answer as it comes, and the notes that follow it.

use std::collections::BTreeMap;

use ocellus_engine::chat::{ChatCompletion, ChatRequest, ChunkChoice, FinishReason};
use ocellus_engine::{Cancel, Engine, Result};
use serde_json::json;

use crate::terminal;

/// Several answers may be generated side by side. This holds back each one's pieces until those before it are whole.
#[derive(Default)]
struct InOrder {
    present: u32,
    held: BTreeMap<u32, Vec<ChunkChoice>>,
}

impl InOrder {
    /// The pieces that are due once this one has come.
    fn pass(&mut self, piece: ChunkChoice) -> Vec<ChunkChoice> {
        self.held.entry(piece.index).or_default().push(piece);
        let mut due = Vec::new();
        while let Some(pieces) = self.held.remove(&self.present) {
            self.present += u32::from(pieces.last().is_some_and(|last| last.finish_reason.is_some()));
            due.extend(pieces);
        }
        due
    }
}

/// Streams an answer to stdout and to `said`, without the space that many models start with.
/// Further answers, and tool calls as JSON, each start a line. Thoughts go to stderr.
pub async fn answer(engine: &Engine, request: &ChatRequest, cancel: &Cancel, said: &mut String) -> Result<()> {
    let (mut printed, mut index) = (Ok(()), 0);
    let mut is_thinking = false;
    let mut order = InOrder::default();
    let completion = engine.chat(request, cancel, |chunk| {
        chunk.warnings.iter().for_each(|text| terminal::warn(text));
        for choice in chunk.choices.into_iter().flat_map(|choice| order.pass(choice)) {
            let line_break = if choice.index == index { "" } else { "\n" };
            if std::mem::replace(&mut index, choice.index) != choice.index {
                said.clear();
            }
            let text = choice.delta.content.as_deref().unwrap_or_default();
            if let Some(thought) = &choice.delta.reasoning_content {
                terminal::think(thought);
                is_thinking = true;
            }
            if (!text.is_empty() || choice.finish_reason.is_some()) && std::mem::take(&mut is_thinking) {
                terminal::note("\n");
            }
            let text = if said.is_empty() && !request.continues() { text.trim_start_matches(' ') } else { text };
            said.push_str(text);
            if let Err(error) = terminal::print(&format!("{line_break}{text}")) {
                printed = Err(error);
                cancel.cancel();
            }
        }
    });
    let completion = completion.await;
    printed?;
    let completion = completion?;
    let calls: Vec<_> =
        completion.choices.iter().flat_map(|choice| choice.message.tool_calls.iter().flatten()).collect();
    if calls.is_empty() || !said.is_empty() {
        terminal::print("\n")?;
    }
    calls.iter().try_for_each(|call| terminal::print_line(&json!(call.function).to_string()))?;
    warn_if_cut(&completion, request, engine.info().context);
    terminal::note(&statistics(&completion));
    Ok(())
}

pub fn warn_if_cut(ChatCompletion { choices, usage, .. }: &ChatCompletion, request: &ChatRequest, context: u32) {
    if choices.iter().any(|choice| choice.finish_reason == FinishReason::Length) {
        let room = context.saturating_sub(usage.prompt_tokens);
        terminal::warn(&match request.token_limit() {
            Some(limit) if limit <= room => format!("the answer was cut at {limit} tokens; raise --max-tokens"),
            None if usage.completion_tokens < room => {
                "the answer was cut at the length that the checkpoint sets; give --max-tokens".to_owned()
            }
            _ => format!("the answer was cut, since the context of {context} tokens is full; raise --context"),
        });
    }
}

fn statistics(ChatCompletion { usage, timings, .. }: &ChatCompletion) -> String {
    let speed = |tokens: u32, milliseconds: f64| format!("{:.1} tokens/s", 1e3 * f64::from(tokens) / milliseconds);
    let mut phases = Vec::new();
    if timings.picture_ms >= 1.0 {
        phases.push(format!("pictures {:.2} s", timings.picture_ms / 1e3));
    }
    let cached = usage.prompt_tokens_details.cached_tokens;
    let (fresh, reuse) =
        (usage.prompt_tokens - cached, if cached > 0 { format!(" after {cached} cached") } else { String::new() });
    phases.push(format!("prefill {fresh} tokens at {}{reuse}", speed(fresh, timings.prefill_ms)));
    if usage.completion_tokens > 1 {
        phases.push(format!(
            "decode {} tokens at {}",
            usage.completion_tokens,
            speed(usage.completion_tokens - 1, timings.decode_ms)
        ));
    }
    format!("({})", phases.join(", "))
}
