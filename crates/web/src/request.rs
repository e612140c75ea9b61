//! A request as the worker hands it over.

use js_sys::{Array, Uint8Array};
use ocellus_engine::chat::{ChatRequest, Detail, EmbeddingRequest, Image, ImageSource, Message, Responder, Responses};
use ocellus_engine::{ErrorCode, Limits, Result};
use wasm_bindgen::prelude::*;

const ATTACHED: &str = "ocellus-picture:";

#[wasm_bindgen]
extern "C" {
    /// A request's JSON, and beside it the pictures that it names by [`ATTACHED`] and their index.
    #[wasm_bindgen(
        typescript_type = "{ json: string; pictures: { bytes: Uint8Array; width?: number; height?: number }[] }"
    )]
    pub type Request;

    #[wasm_bindgen(method, getter)]
    fn json(this: &Request) -> String;

    #[wasm_bindgen(method, getter)]
    fn pictures(this: &Request) -> Array;

    /// A file, or with a width and a height, RGBA pixels.
    type Attachment;

    #[wasm_bindgen(method, getter)]
    fn bytes(this: &Attachment) -> Uint8Array;

    #[wasm_bindgen(method, getter)]
    fn width(this: &Attachment) -> Option<u32>;

    #[wasm_bindgen(method, getter)]
    fn height(this: &Attachment) -> Option<u32>;
}

impl Request {
    pub(crate) fn as_chat(&self, limits: &Limits, detail: Detail) -> Result<ChatRequest> {
        self.attach(ChatRequest::from_json_at(self.text(limits)?.as_bytes(), detail)?)
    }

    pub(crate) fn as_response(
        &self,
        responses: &Responses,
        limits: &Limits,
        detail: Detail,
    ) -> Result<(ChatRequest, Responder)> {
        let (request, responder) = responses.read(self.text(limits)?.as_bytes(), detail)?;
        Ok((self.attach(request)?, responder))
    }

    pub(crate) fn as_embedding(&self, limits: &Limits) -> Result<EmbeddingRequest> {
        let mut request = EmbeddingRequest::from_json(self.text(limits)?.as_bytes())?;
        self.attach_to(&mut request.images_mut())?;
        Ok(request)
    }

    fn text(&self, limits: &Limits) -> Result<String> {
        let (json, limit) = (self.json(), limits.request_bytes);
        if json.len() as u64 > limit {
            return Err(ErrorCode::TooLarge.with(format!("the request is larger than the limit of {limit} bytes")));
        }
        Ok(json)
    }

    fn attach(&self, mut request: ChatRequest) -> Result<ChatRequest> {
        self.attach_to(&mut request.messages.iter_mut().flat_map(Message::images_mut))?;
        Ok(request)
    }

    fn attach_to(&self, images: &mut dyn Iterator<Item = &mut Image>) -> Result<()> {
        let mut attachments: Vec<Option<Attachment>> =
            self.pictures().iter().map(|picture| Some(picture.unchecked_into())).collect();
        for (number, image) in (1..).zip(images) {
            let ImageSource::Url(url) = &image.source else { continue };
            let index = url.strip_prefix(ATTACHED).and_then(|index| index.parse::<usize>().ok());
            if let Some(attachment) = index.and_then(|index| attachments.get_mut(index)?.take()) {
                image.source = attachment.source(number)?;
            }
        }
        Ok(())
    }
}

impl Attachment {
    fn source(&self, number: usize) -> Result<ImageSource> {
        let (given, mut bytes) = (self.bytes(), Vec::new());
        // WebAssembly's memory ends at 4 GiB, and a failed allocation would end the worker.
        bytes.try_reserve_exact(given.length() as usize).map_err(|_| {
            ErrorCode::TooLarge.with(format!("picture {number} does not fit in memory; send fewer or smaller pictures"))
        })?;
        bytes.resize(given.length() as usize, 0);
        given.copy_to(&mut bytes);
        Ok(match (self.width(), self.height()) {
            (Some(width), Some(height)) => ImageSource::Pixels { width, height, rgba: bytes },
            _ => ImageSource::Bytes(bytes),
        })
    }
}
