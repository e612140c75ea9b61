//! A request as the worker hands it over.

use js_sys::{Array, Uint8Array};
use ocellus_engine::chat::{ChatRequest, ImageSource, Message};
use ocellus_engine::{ErrorCode, Limits, Result};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// A request's JSON, and beside it an entry for each of its pictures, in order. `undefined` leaves a picture's URL.
    #[wasm_bindgen(
        typescript_type = "{ json: string; pictures: ({ bytes: Uint8Array; width?: number; height?: number } | undefined)[] }"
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
    pub(crate) fn read(&self, limits: &Limits) -> Result<ChatRequest> {
        let json = self.json();
        if json.len() as u64 > limits.request_bytes {
            let message = format!("the request is larger than the limit of {} bytes", limits.request_bytes);
            return Err(ErrorCode::TooLarge.with(message));
        }
        let mut request = ChatRequest::from_json(json.as_bytes())?;
        let images = request.messages.iter_mut().flat_map(Message::images_mut);
        for (number, (image, attachment)) in (1..).zip(images.zip(self.pictures())) {
            if attachment.is_object() {
                image.source = attachment.unchecked_ref::<Attachment>().source(number)?;
            }
        }
        Ok(request)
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
