//! Turning texts and pictures into vectors of length 1.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use ocellus_chat::{EmbeddingInput, EmbeddingRequest, Embeddings, Image, Shield};
use ocellus_plan::Backend;
use serde_json::Value;

use crate::model::{EmbeddingModel, PictureOptions};
use crate::picture::{PictureFile, check_count};
use crate::prompt::TextFiles;
use crate::run::Towers;
use crate::{Cancel, Error, ErrorCode, Limits, Result};

/// No token is so long. Of a text, only so many bytes are tokenized for each token that is kept.
const BYTES_PER_TOKEN: usize = 64;

pub(crate) struct Embedder {
    pub towers: Towers,
    text: TextFiles,
    /// The token that ends a text.
    end: u32,
    /// The token that fills up the rest.
    padding: u32,
    preprocessor: Value,
    limits: Limits,
}

impl Embedder {
    pub fn new(
        backend: Box<dyn Backend>,
        model: EmbeddingModel,
        text: TextFiles,
        preprocessor: Value,
        limits: Limits,
    ) -> Result<Self> {
        let named = |name: &str| {
            let id = text.named_tokens.get(name).and_then(|token| text.tokenizer.id(token.as_str()?));
            id.ok_or_else(|| Error::in_file("tokenizer_config.json", format!("names no {name} of the vocabulary")))
        };
        let (end, padding) = (named("eos_token")?, named("pad_token")?);
        Ok(Self { towers: Towers::new(backend, model), text, end, padding, preprocessor, limits })
    }

    /// The future is boxed, or else each crate that awaits it would compile all of it again.
    pub fn embed<'a>(
        &'a self,
        request: &'a EmbeddingRequest,
        model_name: String,
        cancel: &'a Cancel,
    ) -> LocalBoxFuture<'a, Result<Embeddings>> {
        Box::pin(self.run(request, model_name, cancel))
    }

    async fn run(&self, request: &EmbeddingRequest, model_name: String, cancel: &Cancel) -> Result<Embeddings> {
        let model = &self.towers.model;
        if let Some(other) = request.dimensions.filter(|&dimensions| dimensions != model.width) {
            let message = format!("dimensions must be {} for this model, whose vectors cannot be cut", model.width);
            return Err(ErrorCode::InvalidRequest.with(format!("{message}, not {other}")));
        }
        check_count(request.images().count(), &self.limits)?;
        let (pages, mut warnings) = self.pages(request, cancel).await?;
        let options = PictureOptions::usual(&self.preprocessor);
        let mut pictures = Vec::new();
        for (number, (image, pages)) in (1..).zip(request.images().zip(&pages)) {
            for image in if pages.is_empty() { std::slice::from_ref(image) } else { pages } {
                let file = cancel.guard(PictureFile::open(image, number, &self.limits, &*self.text.modules)).await?;
                let plan = model.vision.plan(file.size, &options)?;
                pictures.push((Rc::new(file), plan));
            }
        }
        let mut ids = Vec::new();
        let mut cut_texts = Vec::new();
        for (index, input) in request.input.iter().enumerate() {
            if let EmbeddingInput::Text(text) = input
                && !self.append_ids(text, &mut ids)?
            {
                cut_texts.push(index);
            }
        }

        let mut of_pictures = self.towers.pictures(&pictures, cancel).await?.into_iter();
        let mut of_texts = self.towers.texts(&ids, cancel).await?.into_iter();
        let mut page_counts = pages.iter().map(|pages| pages.len().max(1));
        let vectors = request.input.iter().map(|input| match input {
            EmbeddingInput::Text(_) => mean_direction(of_texts.by_ref().take(1)),
            _ => mean_direction(of_pictures.by_ref().take(page_counts.next().unwrap_or(1))),
        });
        let tokens = ids.len() as u32 + pictures.len() as u32 * model.picture_tokens;
        warnings.extend(self.warn_of_cuts(&cut_texts));
        Ok(Embeddings::new(model_name, vectors.collect::<Result<_>>()?, tokens, warnings))
    }

    /// For each of the request's pictures, its pages if it is a PDF file. They come with the warnings about them.
    #[cfg(not(target_arch = "wasm32"))]
    async fn pages(&self, request: &EmbeddingRequest, cancel: &Cancel) -> Result<(Vec<Vec<Image>>, Vec<String>)> {
        let mut renderer =
            crate::document::Renderer::new(request.images().count(), &self.limits, &*self.text.modules, cancel)?;
        let (mut all, mut warnings) = (Vec::new(), Vec::new());
        for (number, image) in (1..).zip(request.images()) {
            let pages = renderer.pages(image, number).await?.unwrap_or_default();
            all.push(pages.images);
            warnings.extend(pages.warning);
        }
        Ok((all, warnings))
    }

    #[cfg(target_arch = "wasm32")]
    async fn pages(&self, request: &EmbeddingRequest, _: &Cancel) -> Result<(Vec<Vec<Image>>, Vec<String>)> {
        Ok((request.images().map(|_| Vec::new()).collect(), Vec::new()))
    }

    /// Appends the tower's ids for a text, and says whether they hold all of it.
    fn append_ids(&self, text: &str, all: &mut Vec<u32>) -> Result<bool> {
        let (tower, tokenizer) = (&self.towers.model.text, &self.text.tokenizer);
        let length = tower.length as usize;
        let start = &text[..text.floor_char_boundary(BYTES_PER_TOKEN * length)];
        let prepared = (tower.prepare)(start, &self.text.config);
        // A special token that has been typed is text.
        let shield =
            Shield::new(tokenizer.special_tokens().collect(), [prepared.as_str()].into_iter()).unwrap_or_default();
        let mut ids = tokenizer.encode(&shield.protect(&prepared), &shield)?;
        let is_whole = start.len() == text.len() && ids.len() < length;
        ids.truncate(length - 1);
        ids.push(self.end);
        ids.resize(length, self.padding);
        if let Some(id) = ids.iter().find(|&&id| id >= tower.vocabulary) {
            return Err(Error::in_file(
                "the tokenizer",
                format!("gives the id {id}, which the model has no embedding for"),
            ));
        }
        all.extend(ids);
        Ok(is_whole)
    }

    fn warn_of_cuts(&self, indices: &[usize]) -> Option<String> {
        let (first, others) = indices.split_first()?;
        let others = if others.is_empty() { String::new() } else { format!(", and so are {} more", others.len()) };
        let most = self.towers.model.text.length - 1;
        Some(format!("input[{first}] is cut to the {most} tokens that this model reads{others}"))
    }
}

/// A vector of length 1 in the mean direction of these. Only a document has more than one, for its pages.
fn mean_direction(outputs: impl Iterator<Item = Vec<f32>>) -> Result<Vec<f32>> {
    let mut sum = Vec::new();
    for output in outputs {
        sum.resize(output.len(), 0.0);
        sum.iter_mut().zip(normalized(output)?).for_each(|(sum, value)| *sum += value);
    }
    normalized(sum)
}

fn normalized(mut vector: Vec<f32>) -> Result<Vec<f32>> {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if !length.is_normal() {
        let causes = "its weights are damaged, or the device computes wrongly";
        return Err(ErrorCode::GpuFailure.with(format!("the model's output is zero or not finite: {causes}")));
    }
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    Ok(vector)
}
