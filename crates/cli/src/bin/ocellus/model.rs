//! The arguments that name a model, and loading it with a progress bar.

use std::cell::Cell;
use std::rc::Rc;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};
use ocellus_engine::chat::ChatRequest;
use ocellus_engine::{
    BenchOptions, BenchReport, Comparison, Engine, Event, Inspection, Limits, LinkedModules, LoadOptions, Platform,
    Progress, PromptReport, Quant, Result, SelfTestReport, Stage, parse_size,
};
use ocellus_native::Settings;
use ocellus_plan::DeviceKind;

use crate::{pdf, terminal};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A Hugging Face id (owner/name[@revision][:Q4_K_M]), a folder or GGUF file, or the URL of one
    pub model: String,
    /// The vision projector of a GGUF model
    #[arg(long, value_name = "FILE")]
    pub mmproj: Option<String>,
    /// What the model runs on: gpu, cpu, or auto for a hardware GPU if there is one
    #[arg(long, env = "OCELLUS_DEVICE", default_value = "auto")]
    device: DeviceKind,
    /// The CPU's threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
    /// How weights are stored in memory: auto, none, q8 or q4
    #[arg(long, default_value = "auto")]
    quant: Quant,
    /// Tokens of prompt and answer together [default: 8192, or what fits]
    #[arg(long, value_name = "N")]
    context: Option<u32>,
    /// Requests that are answered at once [default: 1; for serve and batch the most, up to 4, that fit]
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    #[arg(skip)]
    most_parallel: Option<u32>,
    /// The most memory to use, such as 4GB [default: the weights, and 2GB more for each of --parallel]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_budget: Option<u64>,
    /// Changes to the kernel parameters and variants, such as int8=1,lanes=16
    #[arg(long, value_name = "CHANGES", env = "OCELLUS_TUNING", default_value = "", hide_default_value = true)]
    tuning: String,
    /// Pixels in a picture
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Limits::default().picture_pixels)]
    max_picture_pixels: u64,
    /// Size of a picture's file
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size, default_value_t = Limits::default().picture_bytes)]
    max_picture_bytes: u64,
    /// Pictures in a request
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Limits::default().pictures)]
    max_pictures: u64,
    /// Tokens for a picture in Qwen2-VL; a larger picture is scaled down
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Limits::default().picture_tokens)]
    max_picture_tokens: u64,
    /// Memory for the embeddings of recent pictures
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size, default_value_t = Limits::default().picture_cache_bytes)]
    max_picture_cache_bytes: u64,
    /// Size of a request
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size, default_value_t = Limits::default().request_bytes)]
    max_request_bytes: u64,
    /// Size of a checkpoint's header or JSON file
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size, default_value_t = Limits::default().metadata_bytes)]
    max_metadata_bytes: u64,
}

impl Arguments {
    pub fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        (options.quant, options.context, options.memory_budget) = (self.quant, self.context, self.memory_budget);
        let limits = &mut options.limits;
        (limits.picture_pixels, limits.picture_bytes) = (self.max_picture_pixels, self.max_picture_bytes);
        (limits.pictures, limits.request_bytes) = (self.max_pictures, self.max_request_bytes);
        (limits.picture_tokens, limits.metadata_bytes) = (self.max_picture_tokens, self.max_metadata_bytes);
        limits.picture_cache_bytes = self.max_picture_cache_bytes;
        options.device = self.device;
        options.threads = self.threads;
        options.parallel = self.parallel;
        options.most_parallel = self.most_parallel;
        options.tuning.clone_from(&self.tuning);
        options
    }

    pub fn platform(&self) -> Result<Platform> {
        let platform = Settings { projector: self.mmproj.clone(), ..Settings::new(&self.model) }.open()?;
        Ok(Platform { modules: Rc::new(LinkedModules { render_pdf: pdf::render }), ..platform })
    }

    pub async fn preview(&self, request: &ChatRequest, with_pngs: bool) -> Result<PromptReport> {
        ocellus_engine::preview(&self.platform()?, &self.options(), request, with_pngs, &|event| {
            Display::new().show(event)
        })
        .await
    }

    /// The same model with a context that is settled.
    pub fn with_context(&self, context: u32) -> Self {
        Self { context: Some(context), ..self.clone() }
    }

    pub fn with_memory_budget(&self, bytes: u64) -> Self {
        Self { memory_budget: Some(bytes), ..self.clone() }
    }

    /// The same model with as many states as fit, unless their number is given.
    pub fn for_many_requests(&self) -> Self {
        Self { most_parallel: Some(4), ..self.clone() }
    }

    /// The same model with one state, unless their number is given.
    pub fn for_few_requests(&self) -> Self {
        Self { most_parallel: None, ..self.clone() }
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        ocellus_engine::inspect(&self.platform()?, &self.options(), &|event| Display::new().show(event)).await
    }

    pub async fn bench(&self, options: &BenchOptions) -> Result<BenchReport> {
        let display = Display::new();
        ocellus_engine::bench(&self.platform()?, &self.options(), options, &|event| display.show(event)).await
    }

    pub async fn self_test(&self, synthetic: bool) -> Result<SelfTestReport> {
        ocellus_engine::self_test(&self.platform()?, &self.options(), synthetic, &|event| Display::new().show(event))
            .await
    }

    pub async fn pack(&self, write: &mut dyn FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
        let display = Display::new();
        ocellus_engine::pack(&self.platform()?, &self.options(), write, &|event| display.show(event)).await
    }

    pub async fn compare(&self, reference: &Platform, text: &str, passages: usize) -> Result<Comparison> {
        let (display, model) = (Display::new(), self.platform()?);
        ocellus_engine::compare([&model, reference], &self.options(), text, passages, &|event| display.show(event))
            .await
    }

    pub async fn load(&self) -> Result<Engine> {
        let display = Display::new();
        let engine = Engine::load(&self.platform()?, &self.options(), &|event| display.show(event)).await;
        display.bar.finish_and_clear();
        let engine = engine?;
        let info = engine.info();
        let adapter = info.adapter.as_ref().map(ToString::to_string).unwrap_or_default();
        let size = DecimalBytes(info.memory.total);
        let mut details = format!("quant {}, context {}, {size}", info.quant.name(), info.context);
        if info.parallel > 1 {
            details += &format!(", {} requests at once", info.parallel);
        }
        terminal::note(&format!("Loaded {} ({details}) with {adapter}", info.model));
        Ok(engine)
    }
}

/// A bar on a terminal; elsewhere a line for each quarter of a large load.
struct Display {
    bar: ProgressBar,
    quarters: Cell<u64>,
}

const LARGE_LOAD: u64 = 64 << 20;

impl Display {
    fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{msg:18} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
        );
        Self {
            bar: ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            quarters: Cell::new(0),
        }
    }

    fn show(&self, event: Event) {
        match event {
            Event::Warning(text) => self.bar.suspend(|| terminal::warn(&text)),
            Event::Progress(Progress { stage: Stage::Ready, .. }) => self.bar.finish_and_clear(),
            Event::Progress(Progress { stage, loaded, total, cached, .. }) => {
                let message = match stage {
                    Stage::Config => "Preparing",
                    Stage::Weights if cached == loaded && loaded > 0 => "Reading the cache",
                    Stage::Weights => "Loading weights",
                    _ => "Compiling kernels",
                };
                self.bar.set_length(total);
                self.bar.set_position(loaded);
                self.bar.set_message(message);
                let quarters = 4 * loaded / total.max(1);
                if self.bar.is_hidden() && total >= LARGE_LOAD && self.quarters.replace(quarters) != quarters {
                    terminal::note(&format!("{message}: {}% of {}", 25 * quarters, DecimalBytes(total)));
                }
            }
            _ => {}
        }
    }
}
