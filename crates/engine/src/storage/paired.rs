//! A GGUF model with a projector from another place.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;

use super::address::without_secrets;
use crate::{Choice, ErrorCode, FileInfo, Platform, Result, Source, Visit};

/// Starts the names of the second source's files. No plain name has a colon.
const PREFIX: &str = "mmproj:";

struct Paired {
    model: Rc<dyn Source>,
    projector: Rc<dyn Source>,
    file: String,
}

impl Platform {
    /// Adds a projector to a GGUF model: the file that `source` is chosen for, or without a source, the model's own `file`.
    pub fn with_projector(self, file: &str, source: Option<Rc<dyn Source>>) -> Result<Self> {
        let named = source
            .as_ref()
            .map_or(Some(file.to_owned()).filter(|file| super::is_plain_name(file)), |source| source.choice().model);
        let shown = without_secrets(file);
        let not_gguf =
            || ErrorCode::InvalidRequest.with(format!("mmproj must name a .gguf file that exists, not {shown:?}"));
        let file = format!("{PREFIX}{}", named.filter(|name| name.ends_with(".gguf")).ok_or_else(not_gguf)?);
        let projector = source.unwrap_or_else(|| Rc::clone(&self.source));
        Ok(Self { source: Rc::new(Paired { model: self.source, projector, file }), ..self })
    }
}

impl Paired {
    fn route<'a>(&self, file: &'a str) -> (&dyn Source, &'a str) {
        file.strip_prefix(PREFIX).map_or((&*self.model, file), |file| (&*self.projector, file))
    }
}

#[async_trait(?Send)]
impl Source for Paired {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn title(&self) -> &str {
        self.model.title()
    }

    fn is_local(&self) -> bool {
        self.model.is_local() && self.projector.is_local()
    }

    fn choice(&self) -> Choice {
        Choice { projector: Some(self.file.clone()), ..self.model.choice() }
    }

    fn begin(&self, visit: &Visit) {
        self.model.begin(visit);
        self.projector.begin(visit);
    }

    fn spare(&self) -> Option<Rc<dyn Source>> {
        let projector = self.projector.spare().unwrap_or_else(|| Rc::clone(&self.projector));
        Some(Rc::new(Self { model: self.model.spare()?, projector, file: self.file.clone() }))
    }

    async fn list(&self) -> Result<Vec<String>> {
        self.model.list().await
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        let (source, file) = self.route(file);
        source.info(file).await
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (source, file) = self.route(file);
        source.read_range(file, range).await
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        let (source, file) = self.route(file);
        source.read(file, limit).await
    }
}
