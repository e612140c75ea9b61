//! Runs vision-language and text models on your own GPU, straight from the published checkpoint.
//!
//! This crate is the engine with its native platform: folders, HTTP and a disk cache.
//!
//! ```no_run
//! use ocellus::chat::{ChatRequest, Detail, Image, ImageSource, Message, Part, Role};
//! use ocellus::{Cancel, Engine, LoadOptions};
//!
//! # pollster::block_on(async {
//! let platform = ocellus::platform("HuggingFaceTB/SmolVLM-256M-Instruct")?;
//! let mut engine = Engine::load(&platform, &LoadOptions::default(), &|_| {}).await?;
//! let image = Image { source: ImageSource::Bytes(std::fs::read("cat.png")?), detail: Detail::Low };
//! let question = Message::new(Role::User, [Part::Image(image), Part::Text("What is this?".into())]);
//! let answer = engine.chat(&ChatRequest::new(vec![question]), &Cancel::default(), |_| {}).await?;
//! println!("{}", answer.choices[0].message.text());
//! # Ok::<(), Box<dyn std::error::Error>>(()) });
//! ```

mod clock;
mod disk;
mod folder;
mod http;
mod hub_cache;
mod snapshot;

use std::path::Path;
use std::rc::Rc;

pub use disk::DiskStore;
pub use ocellus_engine::*;

/// The platform for `model`: a folder or GGUF file, the URL of one, or a Hugging Face id (`owner/name[@revision][:TYPE]`).
///
/// `HF_ENDPOINT`, `HF_TOKEN` and the Hugging Face cache apply to ids. The cache is [`DiskStore::for_user`].
pub fn platform(model: &str) -> Result<Platform> {
    let source =
        if Path::new(model).exists() { Rc::new(folder::Folder::open(Path::new(model))?) } else { remote(model)? };
    Ok(Platform { source, store: Some(Rc::new(DiskStore::for_user())), clock: Rc::new(clock::SystemClock::new()) })
}

fn remote(model: &str) -> Result<Rc<dyn Source>> {
    let (http, clock) = (Rc::new(http::Client::new()), Rc::new(clock::SystemClock::new()));
    Ok(Rc::new(hub_cache::WithHubCache::new(Remote::new(model, hub_cache::hub(), http, clock)?)))
}

/// The platform for a GGUF `model` with its vision projector: a path, a URL, `owner/name:FILE`, or a file beside the model.
pub fn platform_with_projector(model: &str, mmproj: &str) -> Result<Platform> {
    let elsewhere = Path::new(mmproj).exists() || mmproj.contains(':');
    platform(model)?
        .with_projector(mmproj, elsewhere.then(|| platform(mmproj)).transpose()?.map(|platform| platform.source))
}
