//! `ocellus run` without a prompt: a chat in the terminal.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ocellus_engine::chat::{ChatRequest, Message, Part, Role};
use ocellus_engine::{Cancel, Engine, Error, ErrorCode, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::answer::answer;
use crate::terminal;

const HELP: &str = "\
/image PATH  adds a picture, from a file or a URL, to your next message
/clear       starts a new chat
/exit        ends the chat, as Ctrl-D does
Ctrl-C stops an answer. A message that starts with a slash is written with two.";

fn unreadable(error: impl std::fmt::Display) -> Error {
    ErrorCode::Io.with(format!("the input cannot be read: {error}"))
}

/// The next line, or `None` at the end of the input.
fn read_line(editor: &mut DefaultEditor) -> Result<Option<String>> {
    match editor.readline("> ") {
        Ok(line) => {
            _ = editor.add_history_entry(&line);
            Ok(Some(line))
        }
        Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
        Err(ReadlineError::Eof) => Ok(None),
        Err(error) => Err(unreadable(error)),
    }
}

/// Reads a line on another thread, and lets the engine tune its kernels while the user types.
async fn tune_until_line(engine: &Engine, editor: &Arc<Mutex<DefaultEditor>>) -> Result<Option<String>> {
    let typed = Cancel::default();
    let (editor, on_line) = (Arc::clone(editor), typed.clone());
    let reading = blocking::unblock(move || {
        let line = read_line(&mut editor.lock().unwrap_or_else(PoisonError::into_inner));
        on_line.cancel();
        line
    });
    engine.tune(&typed).await;
    reading.await
}

/// A path as it is typed, or as a terminal writes a file that is dropped on it.
fn path_in(text: &str) -> PathBuf {
    let text = text.trim().trim_matches(['"', '\'']).replace("\\ ", " ");
    let in_home = text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| text.into())
}

/// `pictures` go with the first message, and `picture` reads a further one, given its number in the message.
pub async fn chat(
    engine: &Engine,
    mut request: ChatRequest,
    mut pictures: Vec<Part>,
    picture: impl Fn(&Path, usize) -> Result<Part>,
) -> Result<()> {
    let editor = Arc::new(Mutex::new(DefaultEditor::new().map_err(unreadable)?));
    let current = Arc::new(Mutex::new(Cancel::default()));
    let stoppable = Arc::clone(&current);
    ctrlc::set_handler(move || stoppable.lock().unwrap_or_else(PoisonError::into_inner).cancel())
        .map_err(unreadable)?;
    terminal::note("Type a message, or /help.");
    while let Some(line) = tune_until_line(engine, &editor).await? {
        let line = line.trim();
        let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
        match command {
            "" => {}
            "/exit" | "/quit" => break,
            "/clear" => {
                request.messages.retain(|message| message.role == Role::System);
                pictures.clear();
            }
            "/image" if !rest.is_empty() => match picture(&path_in(rest), pictures.len() + 1) {
                Ok(part) => pictures.push(part),
                Err(error) => terminal::report(&error),
            },
            _ if line.starts_with('/') && !line.starts_with("//") => terminal::note(HELP),
            _ => {
                let text = Part::Text(line.strip_prefix('/').unwrap_or(line).to_owned());
                request.messages.push(Message::new(Role::User, pictures.drain(..).chain([text])));
                let (cancel, mut said) = (Cancel::default(), String::new());
                *current.lock().unwrap_or_else(PoisonError::into_inner) = cancel.clone();
                match answer(engine, &request, &cancel, &mut said).await {
                    Ok(()) => {}
                    Err(error) if error.code == ErrorCode::Aborted => terminal::note("\n(stopped)"),
                    Err(error) if error.code == ErrorCode::Io => return Err(error),
                    Err(error) => terminal::report(&error),
                }
                if said.is_empty() {
                    request.messages.pop();
                } else {
                    request.messages.push(Message::new(Role::Assistant, [Part::Text(said)]));
                }
            }
        }
    }
    Ok(())
}
