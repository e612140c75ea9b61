//! A PDF file in the place of a picture stands for its pages.

use std::borrow::Cow;

use ocellus_chat::{ChatRequest, Image, ImageSource, Message, Part};
use ocellus_pdf::{Fault, Room};

use crate::picture::{check_count, file_of, is_pdf};
use crate::{Cancel, ErrorCode, Limits, Modules, Result};

/// The pictures that take a PDF file's place.
#[derive(Default)]
pub(crate) struct Pages {
    pub images: Vec<Image>,
    /// What could not be drawn, if anything.
    pub warning: Option<String>,
}

/// Renders the documents of one request.
pub(crate) struct Renderer<'a> {
    limits: &'a Limits,
    modules: &'a dyn Modules,
    cancel: &'a Cancel,
    /// The request's pictures, with the pages so far in the place of their documents.
    pictures: u64,
}

impl<'a> Renderer<'a> {
    /// For a request with so many pictures and documents.
    pub fn new(count: usize, limits: &'a Limits, modules: &'a dyn Modules, cancel: &'a Cancel) -> Result<Self> {
        check_count(count, limits)?;
        Ok(Self { limits, modules, cancel, pictures: count as u64 })
    }

    /// The pages of the request's picture `number`, if that is a PDF file.
    pub async fn pages(&mut self, image: &Image, number: usize) -> Result<Option<Pages>> {
        if !is_pdf(image) {
            return Ok(None);
        }
        let limit = self.limits.pictures;
        let room = Room { pages: limit - (self.pictures - 1), pixels: self.limits.picture_pixels };
        let file = file_of(image, number, self.limits)?;
        let rendering = self.modules.pdf_pages(file, room, self.cancel.clone());
        let pages = self.cancel.wait_for(rendering).await?.map_err(|fault| match fault {
            Fault::TooManyPages(pages) => ErrorCode::TooLarge.with(format!(
                "picture {number} is a PDF document of {pages} pages, and a request may have {limit} pictures in all"
            )),
            Fault::Unreadable(fault) => ErrorCode::InvalidImage.with(format!("picture {number} {fault}")),
        })?;
        self.cancel.check()?;
        self.pictures += pages.len() as u64 - 1;

        let incomplete = (1..).zip(&pages).filter(|(_, page)| page.is_incomplete);
        let incomplete: Vec<String> = incomplete.map(|(page, _): (u32, _)| page.to_string()).collect();
        let warning = (!incomplete.is_empty()).then(|| {
            format!(
                "picture {number} is a PDF document with a font or an image that cannot be drawn, on page {}",
                incomplete.join(", ")
            )
        });
        let images = pages.into_iter().map(|page| Image { source: ImageSource::Bytes(page.png), detail: image.detail });
        Ok(Some(Pages { images: images.collect(), warning }))
    }
}

/// The request with pages in the place of each document, and the warnings about those.
pub(crate) async fn with_pages<'a>(
    request: &'a ChatRequest,
    limits: &Limits,
    modules: &dyn Modules,
    cancel: &Cancel,
) -> Result<(Cow<'a, ChatRequest>, Vec<String>)> {
    let images = || request.messages.iter().flat_map(Message::images);
    let mut warnings = Vec::new();
    if !images().any(is_pdf) {
        return Ok((Cow::Borrowed(request), warnings));
    }
    let mut renderer = Renderer::new(images().count(), limits, modules, cancel)?;
    let mut request = request.clone();
    let mut number = 0;
    for message in &mut request.messages {
        for part in std::mem::take(&mut message.content) {
            let mut pages = None;
            match &part {
                Part::Image(image) => {
                    number += 1;
                    pages = renderer.pages(image, number).await?;
                }
                Part::Video(video) => number += video.frames.len(),
                _ => {}
            }
            match pages {
                Some(Pages { images, warning }) => {
                    message.content.extend(images.into_iter().map(Part::Image));
                    warnings.extend(warning);
                }
                None => message.content.push(part),
            }
        }
    }
    Ok((Cow::Owned(request), warnings))
}
