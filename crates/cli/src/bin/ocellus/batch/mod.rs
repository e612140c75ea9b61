//! `ocellus batch`: one question about every picture under a folder, or a vector for each.

mod files;
mod lines;
mod progress;

use std::path::PathBuf;
use std::process::ExitCode;

use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, future};
use ocellus_engine::chat::{ChatRequest, EmbeddingInput, EmbeddingRequest, Image, ImageSource, Message, Part, Role};
use ocellus_engine::{Cancel, Engine, Error, ErrorCode, Limits, Result, decode_picture};
use serde_json::{Value, json};

use crate::input::read_within;
use crate::question::Framing;
use crate::run::Settings;
use crate::{model, terminal};
use files::Found;
use lines::Lines;
use progress::Progress;

const USUAL_PROMPT: &str = "Describe this picture in one sentence.";
/// The pictures that are decoded ahead of the model, and those that an embedding model takes at once.
const AHEAD: usize = 4;
/// After so many files in a row, a failing device is taken to fail on all.
const MOST_DEVICE_FAILURES: u32 = 3;

#[derive(clap::Args)]
#[command(after_help = "A file that has a line in --out is skipped, so the same command goes on after any stop.")]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// Where the pictures and PDF files are, at any depth
    folder: PathBuf,
    /// The file that gets a line of JSON for each
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// What to ask about each [default: to describe it in one sentence]
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// A chat request with further settings, and messages that go before each picture
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    #[command(flatten)]
    framing: Framing,
    #[command(flatten)]
    settings: Settings,
}

/// A file's name, and its picture or the fields of its line.
type Named<T> = (String, Result<T>);

pub async fn batch(arguments: Arguments) -> Result<ExitCode> {
    let limits = arguments.model.options().limits;
    let question = arguments.question(&limits)?;
    let all = files::find(&arguments.folder, true)?;
    let (mut lines, done) = Lines::open(&arguments.out)?;
    let (mut skipped, mut missing) = (0, 0);
    all.for_each(|found| *(if done.contains(&found.name) { &mut skipped } else { &mut missing }) += 1);
    terminal::note(&format!(
        "{} has {} pictures, and {skipped} of them have a line already",
        arguments.folder.display(),
        skipped + missing
    ));

    let mut is_complete = true;
    if missing > 0 {
        let engine = arguments.model.for_many_requests().load().await?;
        let files = files::find(&arguments.folder, false)?.filter(|found| !done.contains(&found.name));
        let pictures = decode_ahead(files, &arguments, limits);
        let results = match engine.info().dimensions {
            Some(_) if arguments.prompt.is_some() || question.response_format.is_some() => {
                return Err(
                    ErrorCode::InvalidRequest.with("this model gives embeddings, and takes no prompt or schema")
                );
            }
            Some(_) => embed_all(&engine, pictures),
            None => answer_all(&engine, &question, pictures),
        };
        is_complete = write_all(results, &mut lines, Progress::new(missing)).await?;
    }
    if lines.errors > 0 {
        let file = arguments.out.display();
        terminal::warn(&format!("{} lines of {file} are errors; remove a line to try its file again", lines.errors));
    }
    Ok(if lines.errors == 0 && is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Arguments {
    /// The request for each file, whose last message still lacks the picture.
    fn question(&self, limits: &Limits) -> Result<ChatRequest> {
        let mut request = self.settings.apply_to(self.framing.frame(self.request.as_deref(), limits)?);
        let has_question = request.messages.last().is_some_and(|message| message.role == Role::User);
        if self.prompt.is_some() || !has_question {
            let prompt = self.prompt.as_deref().unwrap_or(USUAL_PROMPT);
            request.messages.push(Message::new(Role::User, [Part::Text(prompt.to_owned())]));
        }
        if request.n.is_some_and(|count| count > 1) {
            return Err(ErrorCode::InvalidRequest.with("a line has one answer, so n must be 1"));
        }
        request.validate()?;
        Ok(request)
    }
}

/// Reads and decodes the next files on other threads, while the model works.
fn decode_ahead<'a>(
    files: impl Iterator<Item = Found> + 'a,
    arguments: &Arguments,
    limits: Limits,
) -> LocalBoxStream<'a, Named<Image>> {
    let detail = arguments.framing.detail.get();
    let start = move |Found { path, name }| {
        blocking::unblock(move || {
            let file = read_within(&path, limits.picture_bytes, ErrorCode::InvalidImage);
            (name, file.and_then(|file| decode_picture(Image { source: ImageSource::Bytes(file), detail }, &limits)))
        })
    };
    // A task runs from when it is made. Each is made before that of an earlier file is awaited.
    let mut tasks = files.map(start);
    let mut started: std::collections::VecDeque<_> = tasks.by_ref().take(AHEAD).collect();
    let next = move || {
        started.extend(tasks.next());
        started.pop_front()
    };
    stream::iter(std::iter::from_fn(next)).then(|task| task).boxed_local()
}

fn answer_all<'a>(
    engine: &'a Engine,
    question: &'a ChatRequest,
    pictures: LocalBoxStream<'a, Named<Image>>,
) -> LocalBoxStream<'a, Named<Value>> {
    let answer = async move |picture: Result<Image>| {
        let mut request = question.clone();
        if let Some(last) = request.messages.last_mut() {
            last.content.insert(0, Part::Image(picture?));
        }
        let completion = engine.chat(&request, &Cancel::default(), |_| {}).await?;
        let choice = &completion.choices[0];
        let content = choice.message.text().trim_start_matches(' ');
        let mut fields = json!({"content": content, "finish_reason": choice.finish_reason});
        let others = [
            ("reasoning_content", json!(choice.message.reasoning_content)),
            ("tool_calls", json!(choice.message.tool_calls)),
            ("logprobs", json!(choice.logprobs)),
            ("warnings", json!(Some(&completion.warnings).filter(|all| !all.is_empty()))),
        ];
        others.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| fields[key] = value);
        Ok(fields)
    };
    let answers = pictures.map(move |(name, picture)| async move { (name, answer(picture).await) });
    answers.buffer_unordered(engine.info().parallel as usize).boxed_local()
}

fn embed_all<'a>(engine: &'a Engine, pictures: LocalBoxStream<'a, Named<Image>>) -> LocalBoxStream<'a, Named<Value>> {
    let embed = async move |group: Vec<Named<Image>>| {
        let mut results = Vec::new();
        let (mut names, mut request) = (Vec::new(), EmbeddingRequest::default());
        for (name, picture) in group {
            match picture {
                Ok(picture) => {
                    names.push(name);
                    request.input.push(EmbeddingInput::Image(picture));
                }
                Err(error) => results.push((name, Err(error))),
            }
        }
        results.extend(names.into_iter().zip(vectors(engine, request).await));
        stream::iter(results)
    };
    pictures.chunks(AHEAD).then(embed).flatten().boxed_local()
}

/// The fields for each input. If they fail together, each is tried alone, so that only the one at fault fails.
async fn vectors(engine: &Engine, request: EmbeddingRequest) -> Vec<Result<Value>> {
    let cancel = Cancel::default();
    let together = engine.embed(&request, &cancel).await.ok().filter(|all| all.warnings.is_empty());
    if let Some(all) = together {
        return all.data.iter().map(|entry| Ok(json!({"embedding": entry.embedding}))).collect();
    }
    let alone = async |input| {
        let one = engine.embed(&EmbeddingRequest::new([input]), &cancel).await?;
        let mut fields = json!({"embedding": one.data[0].embedding});
        if !one.warnings.is_empty() {
            fields["warnings"] = json!(one.warnings);
        }
        Ok(fields)
    };
    future::join_all(request.input.into_iter().map(alone)).await
}

/// Writes each result as it comes, and says whether every file has got a line. A line is final, so a file gets none for
/// a failure that is not its own.
async fn write_all(
    mut results: LocalBoxStream<'_, Named<Value>>,
    lines: &mut Lines,
    mut progress: Progress,
) -> Result<bool> {
    let mut is_complete = true;
    let mut device_failures = 0;
    while let Some((name, result)) = results.next().await {
        let mut line = json!({"file": name});
        match result {
            Ok(fields) => {
                device_failures = 0;
                fields.as_object().into_iter().flatten().for_each(|(key, value)| line[key] = value.clone());
            }
            Err(error) if is_fault_of_file(&error) => {
                progress.warn(&format!("{name}: {error}"));
                line["error"] = json!({"code": error.code.name(), "message": error.message});
            }
            Err(error) if error.code.status() >= 500 && device_failures + 1 < MOST_DEVICE_FAILURES => {
                progress.warn(&format!("{name} is left for the next run: {error}"));
                device_failures += 1;
                is_complete = false;
                continue;
            }
            Err(error) => return Err(error),
        }
        lines.append(&line)?;
        progress.advance();
    }
    progress.finish();
    Ok(is_complete)
}

fn is_fault_of_file(error: &Error) -> bool {
    matches!(error.code, ErrorCode::InvalidImage | ErrorCode::TooLarge | ErrorCode::ContextLengthExceeded)
}
