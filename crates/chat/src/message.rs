//! The messages of a chat.

use serde::Deserialize;
use serde_json::Value;

use crate::ToolCall;

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The application's instructions. OpenAI also calls it `developer`.
    #[serde(alias = "developer")]
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A function, with the result of a call.
    Tool,
}

impl Role {
    /// Its name in chat templates.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// One turn.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Message {
    /// Who speaks.
    #[cfg_attr(test, ts(type = r#""system" | "developer" | "user" | "assistant" | "tool""#))]
    pub role: Role,
    /// Its text and pictures, in order. In JSON, a string stands for one text part.
    #[serde(default, deserialize_with = "content")]
    #[cfg_attr(test, ts(type = "string | ContentPart[] | null", optional))]
    pub content: Vec<Part>,
    /// Which of several speakers it is, for a template that tells them apart.
    #[cfg_attr(test, ts(optional = nullable))]
    pub name: Option<String>,
    /// What the assistant thought before it spoke, for a template that shows that.
    #[cfg_attr(test, ts(optional = nullable))]
    pub reasoning_content: Option<String>,
    /// The assistant's calls.
    #[cfg_attr(test, ts(optional = nullable))]
    pub tool_calls: Option<Vec<ToolCall>>,
    /// The call that a tool's message answers.
    #[cfg_attr(test, ts(optional = nullable))]
    pub tool_call_id: Option<String>,
}

impl Message {
    /// A message of these parts.
    pub fn new(role: Role, content: impl IntoIterator<Item = Part>) -> Self {
        let content = content.into_iter().collect();
        Self { role, content, name: None, reasoning_content: None, tool_calls: None, tool_call_id: None }
    }

    /// Its pictures, and the frames of its videos.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.content.iter().flat_map(|part| match part {
            Part::Text(_) => &[],
            Part::Image(image) => std::slice::from_ref(image),
            Part::Video(video) => &video.frames[..],
        })
    }

    /// The same, to put their contents in the place of their addresses.
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut Image> {
        self.content.iter_mut().flat_map(|part| match part {
            Part::Text(_) => &mut [],
            Part::Image(image) => std::slice::from_mut(image),
            Part::Video(video) => &mut video.frames[..],
        })
    }

    /// Its texts.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.content.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
    }
}

/// A piece of a message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Part {
    /// Text.
    Text(String),
    /// A picture.
    Image(Image),
    /// A clip.
    Video(Video),
}

/// A clip, as frames that have been taken from it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Video {
    /// They have one size, and all of them are used.
    pub frames: Vec<Image>,
    /// Frame `i` is at `i / fps` seconds.
    pub fps: f64,
}

impl Video {
    /// A clip of these frames, of which a second has `fps`.
    pub fn new(frames: Vec<Image>, fps: f64) -> Self {
        Self { frames, fps }
    }

    pub(crate) fn is_valid(&self) -> bool {
        !self.frames.is_empty() && (1e-6..=1e3).contains(&self.fps)
    }
}

/// A picture in a message. Natively its file may be a PDF document, which stands for its pages.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Where its file is.
    pub source: ImageSource,
    /// How closely the model looks.
    pub detail: Detail,
}

/// A picture's contents.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageSource {
    /// A data URL. The server and the npm package fetch other URLs first.
    Url(String),
    /// The file's contents.
    Bytes(Vec<u8>),
    /// A picture that is already decoded.
    Pixels {
        /// Its width in pixels.
        width: u32,
        /// Its height.
        height: u32,
        /// Red, green, blue and alpha bytes, row by row. The colours are not multiplied by alpha.
        rgba: Vec<u8>,
    },
}

/// How closely the model looks at a picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Detail {
    /// One tile.
    Low,
    /// By the checkpoint's own rule.
    #[default]
    High,
}

fn content<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Part>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![Part::Text(text)]),
        Value::Array(parts) => (0..)
            .zip(parts)
            .map(|(index, value)| {
                part(value).map_err(|fault| serde::de::Error::custom(format!("part {index} {fault}")))
            })
            .collect(),
        _ => Err(serde::de::Error::custom("expected a string or a list of parts")),
    }
}

fn part(mut value: Value) -> Result<Part, String> {
    let mut take = |pointer: &str| value.pointer_mut(pointer).map_or(Value::Null, Value::take);
    match take("/type").as_str() {
        Some("text") => match take("/text") {
            Value::String(text) => Ok(Part::Text(text)),
            _ => Err("needs a string as its `text`".to_owned()),
        },
        Some("image_url") => {
            let detail = detail(&take("/image_url/detail"))?;
            match (take("/image_url/url"), take("/image_url")) {
                (Value::String(url), _) | (_, Value::String(url)) => {
                    Ok(Part::Image(Image { source: ImageSource::Url(url), detail }))
                }
                _ => Err("needs a string as its `image_url.url`".to_owned()),
            }
        }
        Some("video") => {
            let detail = detail(&take("/detail"))?;
            let frame = |url: Value| {
                if let Value::String(url) = url { Some(Image { source: ImageSource::Url(url), detail }) } else { None }
            };
            let frames =
                if let Value::Array(urls) = take("/video") { urls.into_iter().map(frame).collect() } else { None };
            let frames = frames.ok_or("needs a list of its frames' URLs as its `video`")?;
            let fps = take("/fps");
            Ok(Part::Video(Video::new(
                frames,
                if fps.is_null() { 2.0 } else { fps.as_f64().ok_or("needs a number as its `fps`")? },
            )))
        }
        Some("video_url") => Err("is a video file, which only a browser's page and `ocellus run --video` decode; \
            give its frames in a part of the type \"video\""
            .to_owned()),
        Some(other) => Err(format!("has the type {other:.40}; the supported types are {TYPES}")),
        None => Err(format!("needs a `type`; the supported types are {TYPES}")),
    }
}

const TYPES: &str = r#""text", "image_url", "file" and "video""#;

fn detail(given: &Value) -> Result<Detail, &'static str> {
    match given.as_str() {
        _ if given.is_null() => Ok(Detail::High),
        Some("auto" | "high" | "original") => Ok(Detail::High),
        Some("low") => Ok(Detail::Low),
        _ => Err("has a `detail` other than \"auto\", \"low\" or \"high\""),
    }
}
