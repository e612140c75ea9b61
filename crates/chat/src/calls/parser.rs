//! Parts an answer's text from its calls, as it arrives. The grammar has made sure of the calls' form.

use super::ToolFormat;
use super::arguments::ArgumentReader;
use crate::{Delta, FunctionDelta, Tool, ToolCallDelta, ToolKind};

pub(crate) struct CallParser<'a> {
    format: &'a ToolFormat,
    tools: &'a [Tool],
    /// Each call's id is this and its index.
    id: String,
    state: State<'a>,
    /// Text whose meaning is still open.
    held: String,
    calls: u32,
}

enum State<'a> {
    /// Nothing but white space has come.
    Start,
    Text,
    Arguments(ArgumentReader<'a>),
    AfterCall,
}

impl<'a> CallParser<'a> {
    pub fn new(format: &'a ToolFormat, tools: &'a [Tool], id: String) -> Self {
        Self { format, tools, id, state: State::Start, held: String::new(), calls: 0 }
    }

    /// Takes more text, and adds what has become final to `delta`.
    pub fn push(&mut self, text: &str, delta: &mut Delta) {
        for character in text.chars() {
            match &mut self.state {
                State::Arguments(reader) => {
                    let mut json = String::new();
                    if reader.push(character, &mut json) {
                        self.state = State::AfterCall;
                    }
                    if !json.is_empty() {
                        self.current(delta).function.arguments.push_str(&json);
                    }
                }
                State::AfterCall => {
                    self.held.push(character);
                    self.try_call(self.format.joint.as_deref().unwrap_or_default(), delta);
                }
                State::Start | State::Text => {
                    self.held.push(character);
                    self.release(delta);
                }
            }
        }
    }

    /// Gives out the held text up to where a call may be starting. White space before a call is dropped.
    fn release(&mut self, delta: &mut Delta) {
        let anywhere = self.format.tag().is_some();
        while anywhere || matches!(self.state, State::Start) {
            if self.try_call(&self.format.open, delta) {
                return;
            }
            let first = self.held.trim_start().chars().next().map_or(0, char::len_utf8);
            let end = self.held.len() - self.held.trim_start().len() + first;
            delta.content.get_or_insert_default().extend(self.held.drain(..end));
            self.state = State::Text;
        }
        delta.content.get_or_insert_default().extend(self.held.drain(..));
    }

    /// Starts a call if the held text is `before`, a name and the middle. Says whether it is or may become that.
    fn try_call(&mut self, before: &str, delta: &mut Delta) -> bool {
        let held = if matches!(self.state, State::AfterCall) { &self.held } else { self.held.trim_start() };
        let Some(rest) = held.strip_prefix(before) else { return before.starts_with(held) };
        let functions = || self.tools.iter().map(|tool| &tool.function);
        let Some(function) =
            functions().find(|function| rest.strip_prefix(&function.name) == Some(&self.format.middle))
        else {
            return functions().any(|function| format!("{}{}", function.name, self.format.middle).starts_with(rest));
        };
        self.held.clear();
        self.calls += 1;
        self.state = State::Arguments(ArgumentReader::new(self.format.syntax, function.parameters.as_ref()));
        let call = self.current(delta);
        (call.id, call.r#type) = (Some(format!("{}{}", self.id, call.index)), Some(ToolKind::Function));
        call.function.name = Some(function.name.clone());
        true
    }

    fn current<'d>(&self, delta: &'d mut Delta) -> &'d mut ToolCallDelta {
        let (index, calls) = (self.calls - 1, delta.tool_calls.get_or_insert_default());
        let function = FunctionDelta { name: None, arguments: String::new() };
        let call = calls.pop_if(|call| call.index == index);
        calls.push_mut(call.unwrap_or(ToolCallDelta { index, id: None, r#type: None, function }))
    }

    /// The text that was held back and did not become a call.
    pub fn finish(&mut self) -> String {
        if self.calls == 0 { std::mem::take(&mut self.held) } else { String::new() }
    }
}
