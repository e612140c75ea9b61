//! What a caller chooses for a load, and what it hears meanwhile.

use ocellus_plan::{DeviceKind, Wanted};
use serde::{Deserialize, Serialize};

use crate::{Cancel, Error, ErrorCode, Result, parse_size};

/// How the decoder's weights are stored in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Quant {
    /// `Q8` below a billion parameters, else `Q4`.
    #[default]
    Auto,
    /// As the checkpoint stores them. GGUF files always are.
    None,
    /// 8.5 bits a weight.
    Q8,
    /// 4.5 bits a weight, and more for the tensors that are most sensitive. Vision towers stay at `Q8`.
    Q4,
}

impl Quant {
    /// Its name in options.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Q8 => "q8",
            Self::Q4 => "q4",
        }
    }
}

impl std::str::FromStr for Quant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Auto, Self::None, Self::Q8, Self::Q4].into_iter().find(|quant| quant.name() == name);
        known.ok_or_else(|| ErrorCode::InvalidRequest.with(format!("quant must be auto, none, q8 or q4, not {name:?}")))
    }
}

/// Bounds on outside input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Pixels in a picture.
    pub picture_pixels: u64,
    /// Bytes in a picture's file.
    pub picture_bytes: u64,
    /// Pictures in a request.
    pub pictures: u64,
    /// Tokens for a picture in a family that keeps a picture's own size. A larger picture is scaled down.
    pub picture_tokens: u64,
    /// Bytes for the embeddings of recent pictures, as far as the memory budget has room.
    pub picture_cache_bytes: u64,
    /// Bytes in a request's JSON.
    pub request_bytes: u64,
    /// Bytes in a checkpoint's header or JSON file.
    pub metadata_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            picture_pixels: 200_000_000,
            picture_bytes: 64 << 20,
            pictures: 64,
            picture_tokens: 16_384,
            picture_cache_bytes: 256 << 20,
            request_bytes: 128 << 20,
            metadata_bytes: 128 << 20,
        }
    }
}

/// The choices for a load. Start from `default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// What the model runs on.
    pub device: DeviceKind,
    /// The CPU's threads. By default there is one for each core that the process may use.
    pub threads: Option<u32>,
    /// How weights are stored in memory.
    pub quant: Quant,
    /// Tokens of prompt and answer together. By default 8,192, or less where the checkpoint or the budget requires.
    pub context: Option<u32>,
    /// How many requests are answered at once, from 1 to 32; further ones wait. Each has the whole context. By default 1.
    pub parallel: Option<u32>,
    /// Without `parallel`, this makes it the most, up to so many, that fit the budget without shrinking the context.
    #[doc(hidden)]
    pub most_parallel: Option<u32>,
    /// The most bytes that the model may take. By default its weights, and 2 GB more for each of `parallel`.
    pub memory_budget: Option<u64>,
    /// Bounds on outside input.
    pub limits: Limits,
    /// Changes to the adapter's kernel parameters and variants, such as `int8=1,lanes=16`. With any change, no other
    /// kernels are tried in idle time, unless `measure=1` is among them.
    pub tuning: String,
    /// Stops the load.
    pub cancel: Cancel,
}

impl LoadOptions {
    /// The number of sequences that they ask for.
    pub(crate) fn states(&self) -> Result<u32> {
        const MOST: u32 = 32;
        match self.parallel.unwrap_or(1) {
            states @ 1..=MOST => Ok(states),
            other => Err(ErrorCode::InvalidRequest.with(format!("parallel must be between 1 and {MOST}, not {other}"))),
        }
    }

    /// What they ask of the device.
    pub(crate) fn wanted(&self) -> Result<Wanted<'_>> {
        const MOST_THREADS: u32 = 256;
        if let Some(threads) = self.threads.filter(|threads| !(1..=MOST_THREADS).contains(threads)) {
            let message = format!("threads must be between 1 and {MOST_THREADS}, not {threads}");
            return Err(ErrorCode::InvalidRequest.with(message));
        }
        Ok(Wanted { kind: self.device, threads: self.threads, tuning: &self.tuning })
    }
}

/// The choices for a load as JavaScript gives them.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct ModelOptions {
    /// What the model runs on. `auto`, the default, takes a hardware GPU, and else the CPU.
    #[cfg_attr(test, ts(type = "\"auto\" | \"gpu\" | \"cpu\"", optional))]
    device: Option<String>,
    /// The CPU's threads. By default there is one for each core. A page that is not cross-origin isolated has one.
    threads: Option<u32>,
    /// How weights are stored in memory.
    #[cfg_attr(test, ts(as = "Option<Quant>"))]
    quant: Option<String>,
    /// Tokens of prompt and answer together. By default 8,192, or what the checkpoint and the budget allow.
    context: Option<u32>,
    /// How many requests are answered at once; further ones wait. Each has the whole context. By default 1.
    parallel: Option<u32>,
    /// The most memory to use: bytes, or a size such as `"2GB"`.
    #[cfg_attr(test, ts(type = "number | string", optional))]
    memory_budget: Option<Size>,
    /// Bounds on outside input.
    #[cfg_attr(test, ts(type = "Partial<Limits>", optional))]
    limits: Option<Limits>,
    /// The vision projector of a GGUF model: a URL, `owner/name:FILE`, or the name of a file beside the model.
    pub mmproj: Option<String>,
    /// Changes to the kernel parameters and variants, such as `"int8=1,lanes=16"`. With any, none are tried in idle time.
    tuning: Option<String>,
    /// How closely the model looks at a picture whose request names no detail. `high` by default.
    #[cfg_attr(test, ts(type = "\"low\" | \"high\"", optional))]
    pub detail: Option<ocellus_chat::Detail>,
    /// Where hub ids are looked up, if not at `https://huggingface.co`.
    hub_url: Option<String>,
    /// A Hugging Face access token. It is sent to the hub alone.
    token: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "memoryBudget must be a number of bytes or a size such as \"2GB\"")]
enum Size {
    Bytes(f64),
    Text(String),
}

impl ModelOptions {
    /// Checks them, and parts those of the hub from the others.
    pub fn resolve(self) -> Result<(LoadOptions, Hub)> {
        let memory_budget = match self.memory_budget {
            Some(Size::Bytes(bytes)) => Some(bytes as u64),
            Some(Size::Text(text)) => Some(parse_size(&text)?),
            None => None,
        };
        // It goes back to JavaScript in a report, and larger numbers are not exact there.
        let memory_budget = memory_budget.map(|bytes| bytes.min((1 << 53) - 1));
        let device = self.device.as_deref().unwrap_or("auto").parse();
        let options = LoadOptions {
            device: device.map_err(|fault: String| ErrorCode::InvalidRequest.with(fault))?,
            threads: self.threads,
            quant: self.quant.as_deref().unwrap_or("auto").parse()?,
            context: self.context,
            parallel: self.parallel,
            memory_budget,
            limits: self.limits.unwrap_or_default(),
            tuning: self.tuning.unwrap_or_default(),
            ..LoadOptions::default()
        };
        Ok((options, Hub { url: self.hub_url, token: self.token }))
    }
}

/// Where hub ids are looked up.
#[derive(Clone, Default)]
pub struct Hub {
    /// Its address, if it is not `https://huggingface.co`.
    pub url: Option<String>,
    /// An access token. It is sent to the hub alone.
    pub token: Option<String>,
}

/// News from a load.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// It has got further.
    Progress(Progress),
    /// It goes on, but the user should know this.
    Warning(String),
}

/// How far a load has got. Sizes are bytes of the checkpoint's weights, and 0 until those are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub stage: Stage,
    /// Bytes that have reached the device.
    pub loaded: u64,
    /// The part of `loaded` that came from the cache.
    pub cached: u64,
    /// Bytes in all.
    pub total: u64,
}

/// The stages of a load, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// Reading configs and headers, and testing kernels that are new to this GPU.
    Config,
    /// Fetching, quantizing and uploading weights.
    Weights,
    /// Compiling kernels.
    Kernels,
    /// Done.
    Ready,
}
