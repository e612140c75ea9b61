//! Answering chat requests with an engine.

use ocellus_chat::{ChatChunk, ChatCompletion, ChatRequest, Usage};

use super::Engine;
use crate::answer::Order;
use crate::storage::Stamp;
use crate::{Cancel, Result};

impl Engine {
    /// Answers a request. `on_chunk` gets the answer piece by piece, and none before the first token,
    /// so a refusal comes before any chunk. After an error the engine takes further requests.
    pub async fn chat(
        &self,
        request: &ChatRequest,
        cancel: &Cancel,
        mut on_chunk: impl FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        self.answer(request, true, cancel, &mut on_chunk).await
    }

    /// The same as [`Engine::chat`], for a caller that only wants the chunks and the usage. Log probabilities are not kept.
    pub async fn stream(
        &self,
        request: &ChatRequest,
        cancel: &Cancel,
        mut on_chunk: impl FnMut(ChatChunk),
    ) -> Result<Usage> {
        self.answer(request, false, cancel, &mut on_chunk).await.map(|completion| completion.usage)
    }

    async fn answer(
        &self,
        request: &ChatRequest,
        keeps_logprobs: bool,
        cancel: &Cancel,
        on_chunk: &mut dyn FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        request.validate()?;
        cancel.check()?;
        self.answers.update(|count| count + 1);
        let (clock, model) = (self.platform.clock.clone(), self.info().model.clone());
        let unique = Stamp::default().with_numbers([clock.now().to_bits(), self.answers.get()]).value();
        let (id, created) = (format!("chatcmpl-{unique:016x}"), (clock.now() / 1000.0) as u64);
        let blank = ChatChunk::blank(id, created, model);

        let loaded = self.ready(cancel).await?;
        let order = Order { blank, unique, keeps_logprobs };
        Self::contain(&loaded, loaded.answerer()?.answer(request, order, &*clock, cancel, on_chunk)).await
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use ocellus_chat::{Detail, Image, ImageSource, Message, Part, Role};
    use pollster::block_on;

    use super::*;
    use crate::fixtures::{FIXTURES, platform};
    use crate::{ErrorCode, LoadOptions};

    #[test]
    fn a_decoders_panic_is_its_requests_error() {
        let engine = block_on(Engine::load(&platform("models/qwen2vl"), &LoadOptions::default(), &|_| {})).unwrap();
        let ask = |file: Vec<u8>| {
            let picture = Part::Image(Image { source: ImageSource::Bytes(file), detail: Detail::Low });
            let mut request = ChatRequest::new(vec![Message::new(Role::User, [picture])]);
            (request.max_tokens, request.temperature) = (Some(6), Some(0.0));
            let completion = block_on(engine.chat(&request, &Cancel::default(), |_| {}));
            completion.map(|completion| completion.choices[0].message.text().to_owned())
        };
        let sign = std::fs::read(format!("{FIXTURES}/images/sign.png")).unwrap();
        let before = ask(sign.clone()).unwrap();
        let error = ask([&sign[..], b"planted panic"].concat()).unwrap_err();
        assert!(error.code == ErrorCode::InvalidImage && error.message.ends_with("(as planted)"), "{error}");
        assert_eq!(ask(sign), Ok(before));
    }
}
