//! A checkpoint's tokenizer and chat template.

use std::rc::Rc;

use futures_util::future::try_join4;
use ocellus_chat::{Template, Tokenizer, TokenizerDraft};
use ocellus_formats::{json, sentencepiece};
use serde_json::{Map, Value, json};

use crate::checkpoint::{Checkpoint, Origin};
use crate::model::Style;
use crate::storage::Files;
use crate::{Error, ErrorCode, Event, Modules, Result};

/// Where current versions of transformers save the template for chats with tools, beside `chat_template.jinja`.
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

pub(crate) struct TextFiles {
    pub tokenizer: Tokenizer,
    template: Option<String>,
    /// The template named `tool_use`.
    tool_template: Option<String>,
    /// `bos_token` and its like.
    pub named_tokens: Map<String, Value>,
    /// `tokenizer_config.json`, if there is one.
    pub config: Value,
    pub modules: Rc<dyn Modules>,
}

impl TextFiles {
    /// A GGUF file's tokenizer is given the model's `picture_token`, if it lacks that.
    pub async fn open(
        files: &Files<'_>,
        checkpoint: &Checkpoint,
        picture_token: &str,
        modules: &Rc<dyn Modules>,
    ) -> Result<Self> {
        if let Origin::Gguf(metadata) = &checkpoint.origin {
            let names_no_rule =
                metadata["tokenizer.ggml.pre"].as_str().is_none_or(|rule| ["", "default"].contains(&rule));
            if metadata["tokenizer.ggml.model"] == "gpt2" && names_no_rule {
                let fault = "this GGUF file names no rule for splitting text, so llama.cpp's default is used";
                (files.notify)(Event::Warning(format!(
                    "{fault}, which may make answers worse; convert the model again"
                )));
            }
            return Self::of_gguf(metadata, picture_token, modules).await;
        }
        let (mut config, names, jinja, processor) = try_join4(
            files.json("tokenizer_config.json"),
            files.json("special_tokens_map.json"),
            files.read("chat_template.jinja"),
            files.json("chat_template.json"),
        )
        .await?;
        let parse = |bytes: &[u8]| Ok(TokenizerDraft::from_json(json::without_mark(bytes), &config)?);
        let draft = match files.parsed("tokenizer.json", parse).await? {
            Some(draft) => draft,
            None => older_tokenizer(files, &mut config).await?,
        };
        let tokenizer = finish(draft, &**modules).await?;

        let as_text = |bytes: Vec<u8>| String::from_utf8_lossy(json::without_mark(&bytes)).into_owned();
        let (template, tool_template) = match jinja.map(as_text) {
            Some(jinja) if files.can_look_up(TOOL_TEMPLATE).await => {
                (Some(jinja), files.read(TOOL_TEMPLATE).await?.map(as_text))
            }
            Some(jinja) => (Some(jinja), None),
            None => {
                let entry =
                    [&processor, &config].map(|file| &file["chat_template"]).into_iter().find(|entry| !entry.is_null());
                let entry = entry.unwrap_or(&Value::Null);
                (entry.as_str().map(str::to_owned).or_else(|| named(entry, "default")), named(entry, "tool_use"))
            }
        };
        let named_tokens = ["bos_token", "eos_token", "unk_token", "pad_token"].into_iter().filter_map(|name| {
            let token = [&config[name], &names[name]].into_iter().find(|token| !token.is_null())?;
            Some((name.to_owned(), token.as_str().or(token["content"].as_str())?.into()))
        });
        let named_tokens = named_tokens.collect();
        Ok(Self { tokenizer, template, tool_template, named_tokens, config, modules: modules.clone() })
    }

    async fn of_gguf(metadata: &Value, needed: &str, modules: &Rc<dyn Modules>) -> Result<Self> {
        let named = [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")]
            .into_iter()
            .filter_map(|(name, key)| {
                let id = usize::try_from(metadata[format!("tokenizer.ggml.{key}_token_id")].as_u64()?).ok()?;
                Some((name.to_owned(), metadata["tokenizer.ggml.tokens"].get(id)?.clone()))
            });
        let [template, tool_template] = ["", ".tool_use"]
            .map(|name| metadata[format!("tokenizer.chat_template{name}")].as_str().map(str::to_owned));
        Ok(Self {
            tokenizer: finish(TokenizerDraft::from_gguf(metadata, needed)?, &**modules).await?,
            template,
            tool_template,
            named_tokens: named.collect(),
            config: Value::Null,
            modules: modules.clone(),
        })
    }

    pub fn template(&self, style: &Style) -> Result<Template> {
        let missing = "this checkpoint has no chat template, so it is not made for chat; use its instruct version";
        let source =
            (style.template)(self.template.as_deref()).ok_or_else(|| ErrorCode::UnsupportedModel.with(missing))?;
        Ok(Template::new(&source, self.named_tokens.clone())?)
    }

    pub fn tool_template(&self) -> Result<Option<Template>> {
        Ok(self.tool_template.as_ref().map(|source| Template::new(source, self.named_tokens.clone())).transpose()?)
    }
}

/// Gives a tokenizer its splitter.
async fn finish(draft: TokenizerDraft, modules: &dyn Modules) -> Result<Tokenizer> {
    let recipe = draft.recipe();
    let splitter = match recipe.common_splitter() {
        Some(splitter) => splitter,
        None => modules.general_splitter(&recipe).await?,
    };
    Ok(draft.finish_with(splitter)?)
}

/// The tokenizer of a checkpoint without `tokenizer.json`.
async fn older_tokenizer(files: &Files<'_>, config: &mut Value) -> Result<TokenizerDraft> {
    let (vocabulary, merges, pieces, added) = try_join4(
        files.json("vocab.json"),
        files.read("merges.txt"),
        files.read("tokenizer.model"),
        files.json("added_tokens.json"),
    )
    .await?;
    if let (Some(config), Some(added)) = (config.as_object_mut(), added.as_object()) {
        let listed = added.iter().map(|(content, id)| (id.to_string(), json!({"content": content, "special": true})));
        config.entry("added_tokens_decoder").or_insert_with(|| listed.collect());
    }
    if let Some(merges) = merges.filter(|_| !vocabulary.is_null()) {
        return Ok(TokenizerDraft::from_merges(
            vocabulary,
            &String::from_utf8_lossy(json::without_mark(&merges)),
            config,
        )?);
    }
    let missing = || {
        Error::in_file(files.model(), "has no tokenizer.json, no vocab.json with merges.txt, and no tokenizer.model")
    };
    let model =
        sentencepiece::parse(&pieces.ok_or_else(missing)?).map_err(|fault| Error::in_file("tokenizer.model", fault))?;
    Ok(TokenizerDraft::from_pieces(model.pieces, model.prefixed, config)?)
}

/// One of the templates in a `chat_template` that has several, as a list or by their names.
fn named(entry: &Value, name: &str) -> Option<String> {
    let listed = || entry.as_array()?.iter().find(|named| named["name"] == name)?["template"].as_str();
    entry[name].as_str().or_else(listed).map(str::to_owned)
}
