//! What `run` and `prompt` ask: their arguments as a chat request.

use std::path::{Path, PathBuf};

use ocellus_engine::chat::{ChatRequest, Detail, Image, ImageSource, Message, Part, Role};
use ocellus_engine::{Error, ErrorCode, Limits, Result, check_picture};
use serde_json::{Value, json};

use crate::fetcher::{Fetcher, is_web_url};
use crate::input::{STDIN, name_of, read_text, read_within};
use crate::{model, video};

const PICTURE_ENDINGS: [&str; 14] =
    ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "heic", "heif", "avif", "pdf"];

#[derive(clap::Args)]
pub struct Question {
    /// What to ask
    prompt: Option<String>,
    /// Only here to say what went wrong.
    #[arg(hide = true)]
    surplus: Vec<String>,
    /// A picture or PDF to ask about: a file, a URL, or - for standard input; repeat for several
    #[arg(short, long = "image", value_name = "PICTURE")]
    images: Vec<PathBuf>,
    /// A video file to ask about, which ffmpeg must be there to read
    #[arg(long, value_name = "FILE")]
    video: Option<PathBuf>,
    #[command(flatten)]
    framing: Framing,
    /// A whole chat request, in place of the prompt and pictures; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "images", "video"])]
    request: Option<PathBuf>,
}

/// What `batch` has too.
#[derive(clap::Args)]
pub struct Framing {
    #[command(flatten)]
    pub detail: DetailArgument,
    /// Instructions for the model, as a system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// A JSON schema that the answer follows
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct DetailArgument {
    /// For pictures that name none: low is one tile, which is quickest; high follows the checkpoint's rule
    #[arg(long, default_value = "high", value_parser = ["low", "high"])]
    detail: String,
}

impl DetailArgument {
    pub fn get(&self) -> Detail {
        if self.detail == "low" { Detail::Low } else { Detail::High }
    }
}

fn refusal(message: impl Into<String>) -> Error {
    ErrorCode::InvalidRequest.with(message)
}

pub fn has_picture_ending(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    PICTURE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
}

fn is_picture_file(argument: &str) -> bool {
    has_picture_ending(Path::new(argument)) && Path::new(argument).is_file()
}

impl Question {
    /// Whether the arguments have nothing to say to the model.
    pub fn lacks_text(&self) -> bool {
        self.prompt.is_none() && self.request.is_none()
    }

    fn stdin_readers(&self) -> usize {
        self.images.iter().chain(&self.framing.schema).chain(&self.request).filter(|&path| path == STDIN).count()
    }

    /// Whether standard input is free to be a part of the prompt.
    pub fn leaves_stdin(&self) -> bool {
        self.request.is_none() && self.stdin_readers() == 0
    }

    fn check(&self) -> Result<()> {
        if let Some(file) = self.prompt.iter().chain(&self.surplus).find(|argument| is_picture_file(argument)) {
            return Err(refusal(format!(
                "{file} is a picture, in the place of the prompt. Each picture needs its own -i, as in -i a.png -i b.png"
            )));
        }
        if let Some(word) = self.surplus.first() {
            return Err(refusal(format!("{word:.100?} comes after the prompt; put the whole prompt in quotes")));
        }
        if self.stdin_readers() > 1 {
            return Err(refusal("only one argument can be -, since there is only one standard input"));
        }
        Ok(())
    }

    /// The picture that `-i` or `/image` names, as a message's picture `number`.
    pub fn picture(&self, path: &Path, number: usize, limits: &Limits) -> Result<Part> {
        let source = match path.to_str().filter(|name| is_web_url(name) || name.starts_with("data:")) {
            Some(url) => ImageSource::Url(url.to_owned()),
            None => ImageSource::Bytes(read_within(path, limits.picture_bytes, ErrorCode::InvalidImage)?),
        };
        let name = if matches!(source, ImageSource::Url(_)) { "a URL".to_owned() } else { name_of(path) };
        let mut image = Image { source, detail: self.framing.detail.get() };
        Fetcher::for_user(*limits).inline([(number, &mut image)], |_, _| Ok(()))?;
        check_picture(&image, number, limits).map_err(|error| error.code.with(format!("{error} (from {name})")))?;
        Ok(Part::Image(image))
    }

    /// The pictures, and then the video as this model wants it.
    pub async fn pictures(&self, model: &model::Arguments) -> Result<Vec<Part>> {
        self.check()?;
        let limits = model.options().limits;
        let pictures = (1..).zip(&self.images).map(|(number, path)| self.picture(path, number, &limits));
        let mut parts = pictures.collect::<Result<Vec<_>>>()?;
        if let Some(path) = &self.video {
            let reads_text = || refusal("this model reads only text; for a video, load a vision model");
            let mut sampling = model.inspect().await?.video.ok_or_else(reads_text)?;
            sampling.max_frames = sampling.max_frames.saturating_sub(parts.len() as u32).max(1);
            parts.push(Part::Video(video::sample(path, sampling, self.framing.detail.get())?));
        }
        Ok(parts)
    }

    /// See [`Framing::frame`].
    pub fn frame(&self, limits: &Limits) -> Result<ChatRequest> {
        self.framing.frame(self.request.as_deref(), limits)
    }

    /// The whole request. With `reads_stdin`, the text there follows the prompt.
    pub async fn request(&self, reads_stdin: bool, model: &model::Arguments) -> Result<ChatRequest> {
        let limits = &model.options().limits;
        let (pictures, mut request) = (self.pictures(model).await?, self.frame(limits)?);
        if self.request.is_some() {
            return Ok(request);
        }
        let remedy = "save a text as that, or give -i - for a picture";
        let piped = reads_stdin.then(|| read_text(Path::new(STDIN), limits.request_bytes, remedy)).transpose()?;
        let texts: Vec<String> = self.prompt.clone().into_iter().chain(piped.filter(|text| !text.is_empty())).collect();
        if texts.is_empty() {
            return Err(refusal("there is nothing to ask; give a PROMPT after the model"));
        }
        request.messages.push(Message::new(Role::User, pictures.into_iter().chain([Part::Text(texts.join("\n\n"))])));
        Ok(request)
    }
}

impl Framing {
    /// What goes before and around the user's messages: the file of `--request`, the system message and the schema.
    pub fn frame(&self, request_file: Option<&Path>, limits: &Limits) -> Result<ChatRequest> {
        let mut request = ChatRequest::default();
        if let Some(path) = request_file {
            let bytes = read_within(path, limits.request_bytes, ErrorCode::Io)?;
            request = ChatRequest::from_json_at(&bytes, self.detail.get())?;
            let images = request.messages.iter_mut().flat_map(Message::images_mut);
            Fetcher::for_user(*limits).inline((1..).zip(images), |_, _| Ok(()))?;
            let images = request.messages.iter().flat_map(Message::images);
            (1..).zip(images).try_for_each(|(number, image)| check_picture(image, number, limits))?;
        }
        let system = self.system.clone().map(|text| Message::new(Role::System, [Part::Text(text)]));
        request.messages.splice(..0, system);
        if let Some(path) = &self.schema {
            let unusable = |error| refusal(format!("{} is not a JSON schema: {error}", name_of(path)));
            let text = read_text(path, limits.request_bytes, "save the schema as that")?;
            let schema: Value = serde_json::from_str(&text).map_err(unusable)?;
            let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
            request.response_format = Some(serde_json::from_value(format).map_err(unusable)?);
        }
        Ok(request)
    }
}
