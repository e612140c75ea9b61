//! A LoRA adapter as PEFT saves it: its settings, and which of the checkpoint's tensors it changes or replaces.

use std::collections::{BTreeMap, HashMap};

use ocellus_formats::safetensors::Tensor;
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::shard::Shard;
use super::tensors::{Stored, Tensors};
use super::update::{Factor, Update};
use crate::base::read_config;
use crate::storage::Files;
use crate::{Error, ErrorCode, Result};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const HEAD: &str = "lm_head.weight";
const MOST_PATTERNS: usize = 2000;
/// The settings that make an adapter more than a product to add.
const VARIANTS: [&str; 8] = [
    "use_dora",
    "use_qalora",
    "lora_bias",
    "layer_replication",
    "alora_invocation_tokens",
    "trainable_token_indices",
    "target_parameters",
    "arrow_config",
];

#[derive(Deserialize)]
pub(crate) struct Adapter {
    base_model_name_or_path: Option<String>,
    revision: Option<String>,
    lora_alpha: Option<f32>,
    use_rslora: Option<bool>,
    /// Other alphas, by a pattern for the end of a layer's name.
    alpha_pattern: Option<Map<String, Value>>,
}

/// What the adapter's file has for one layer. PEFT calls the factors A and B.
#[derive(Default)]
struct Pair<'a> {
    factors: [Option<&'a Tensor>; 2],
    is_embedding: bool,
}

fn unsupported(what: &str) -> Error {
    let remedy = "merge it with PEFT's merge_and_unload and save_pretrained, and load the result";
    ErrorCode::UnsupportedModel
        .with(format!("{CONFIG} describes an adapter with {what}, which is not supported; {remedy}"))
}

impl Adapter {
    /// The adapter among a model's files, if there is one.
    pub async fn find(files: &Files<'_>) -> Result<Option<Self>> {
        // A model that was cached without a look for this file was loaded without it.
        let config = if files.can_look_up(CONFIG).await { files.json(CONFIG).await? } else { Value::Null };
        if config.is_null() {
            return Ok(None);
        }
        if config["peft_type"] != "LORA" {
            return Err(unsupported(&format!("the peft_type {:.100}", config["peft_type"].to_string())));
        }
        let is_set =
            |value: &Value| !(value.is_null() || value == false || value.as_array().is_some_and(Vec::is_empty));
        if let Some(key) = VARIANTS.into_iter().find(|&key| is_set(&config[key])) {
            return Err(unsupported(key));
        }
        // The other ways to start training change the base model's weights too.
        let keeps_base = |start: &&str| ["gaussian", "eva", "orthogonal"].contains(start);
        if let Some(start) = config["init_lora_weights"].as_str().filter(|start| !keeps_base(start)) {
            return Err(unsupported(&format!("init_lora_weights {start:.100?}")));
        }
        read_config(CONFIG, &config).map(Some)
    }

    /// Makes the files of the model that it was trained on appear beside its own.
    pub fn add_base(&self, files: &Files<'_>) -> Result<()> {
        let remedy = "put the base model's files beside it, or set base_model_name_or_path in adapter_config.json";
        let name = self.base_model_name_or_path.as_deref().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| {
            Error::in_file(files.model(), format!("is a LoRA adapter that names no base model; {remedy}"))
        })?;
        files.add_base(name, self.revision.as_deref()).map_err(|error| {
            error.code.with(format!(
                "{} is a LoRA adapter whose base model cannot be found: {error}; {remedy}",
                files.model()
            ))
        })
    }

    /// Adds its file to `shards`, and its changes to `tensors`.
    pub async fn apply(&self, files: &Files<'_>, shards: &mut Vec<Shard>, tensors: &mut Tensors) -> Result<()> {
        let info = files.info(WEIGHTS).await?.ok_or_else(|| unsupported(&format!("no {WEIGHTS}")))?;
        let (shard, own) = Shard::of_safetensors(files, WEIGHTS, info).await?;
        let index = shards.len();
        shards.push(shard);
        untie_head(&own, tensors);

        let (names, mut pairs) = (Names::of(tensors), BTreeMap::<&str, Pair<'_>>::new());
        for (name, tensor) in &own {
            let name = name.strip_prefix("base_model.model.").unwrap_or(name);
            match factor_of(name) {
                Some((layer, which, is_embedding)) => {
                    let pair = pairs.entry(layer).or_default();
                    (pair.factors[which], pair.is_embedding) = (Some(tensor), is_embedding);
                }
                // A module that was trained as a whole.
                None => {
                    let target = names.find(name)?;
                    tensors.insert(target.to_owned(), Stored::new(target, index, tensor));
                }
            }
        }
        let alphas = self.alphas()?;
        for (layer, pair) in pairs {
            let own_alpha = alphas.iter().find(|(pattern, _)| pattern.is_match(layer)).map(|(_, alpha)| *alpha);
            let alpha = own_alpha.or(self.lora_alpha).unwrap_or(8.0);
            if let Some(Stored { rows: Ok(rows), .. }) = tensors.get_mut(names.find(&format!("{layer}.weight"))?) {
                let misfit =
                    || Error::in_file(WEIGHTS, format!("has factors for {layer:.200} that do not fit the base model"));
                let (place, sides) = (rows.place(0), [rows.count, rows.width].map(u64::from));
                let ([left, right], rank) = pair.fit(index, sides).ok_or_else(misfit)?;
                let scale = alpha / if self.use_rslora == Some(true) { (rank as f32).sqrt() } else { rank as f32 };
                let tensor = (place.shard, place.offset..place.offset + place.dtype.bytes(sides[0] * sides[1]));
                rows.updates = vec![Update { tensor, rank, scale, left, right, is_transposed: pair.is_embedding }];
            }
        }
        Ok(())
    }

    fn alphas(&self) -> Result<Vec<(Regex, f32)>> {
        if self.alpha_pattern.as_ref().is_some_and(|patterns| patterns.len() > MOST_PATTERNS) {
            return Err(unsupported(&format!("more than {MOST_PATTERNS} keys in alpha_pattern")));
        }
        let read = |(key, alpha): (&String, &Value)| {
            let pattern = RegexBuilder::new(&format!(r"^(.*\.)?({key})$")).size_limit(1 << 18).build().ok();
            pattern
                .zip(alpha.as_f64().map(|alpha| alpha as f32))
                .ok_or_else(|| unsupported(&format!("the alpha_pattern {key:.100?}")))
        };
        self.alpha_pattern.iter().flatten().map(read).collect()
    }
}

impl Pair<'_> {
    /// The left and the right factor and their rank, if their product has so many rows and columns.
    fn fit(&self, shard: usize, [rows, columns]: [u64; 2]) -> Option<([Factor; 2], usize)> {
        let (a, b) = self.factors[0].zip(self.factors[1])?;
        let sides = |tensor: &Tensor| {
            let (first, rest) = tensor.shape.split_first()?;
            Some([*first, rest.iter().try_fold(1, |product: u64, &side| product.checked_mul(side))?])
        };
        let ([rank, inputs], [outputs, same_rank]) = (sides(a)?, sides(b)?);
        let (product, [left, right]) =
            if self.is_embedding { ([inputs, outputs], [a, b]) } else { ([outputs, inputs], [b, a]) };
        let factor =
            |tensor: &Tensor| Some(Factor { extent: (shard, tensor.bytes.clone()), dtype: tensor.dtype.clone().ok()? });
        let fits = product == [rows, columns] && rank == same_rank && (1..=4096).contains(&rank);
        fits.then_some(([factor(left)?, factor(right)?], rank as usize))
    }
}

/// For a factor's name: its layer, 0 for A or 1 for B, and whether the layer is an embedding.
fn factor_of(name: &str) -> Option<(&str, usize, bool)> {
    let (layer, ending) = name.rsplit_once(".lora_")?;
    // Some trainers keep the adapter's own name, `default`, in the file.
    let kind = ending.trim_end_matches(".weight").trim_end_matches(".default");
    let which = ["A", "B", "embedding_A", "embedding_B"].iter().position(|known| *known == kind)?;
    Some((layer, which % 2, which >= 2))
}

/// An adapter changes the embedding and the head apart, even where the checkpoint has one tensor for both.
fn untie_head(own: &BTreeMap<String, Tensor>, tensors: &mut Tensors) {
    let changes_either = own.keys().any(|name| name.contains("embed_tokens.") || name.contains("lm_head."));
    if changes_either
        && !tensors.keys().any(|name| name.ends_with(HEAD))
        && let Some((_, embedding)) = tensors.iter().find(|(name, _)| name.ends_with("embed_tokens.weight"))
    {
        let mut head = embedding.clone();
        head.rows.iter_mut().for_each(|rows| HEAD.clone_into(&mut rows.label));
        tensors.insert(HEAD.to_owned(), head);
    }
}

/// The checkpoint's tensors by the names that an adapter may have for them.
struct Names(HashMap<String, Vec<String>>);

impl Names {
    fn of(tensors: &Tensors) -> Self {
        let mut names = HashMap::<_, Vec<String>>::new();
        tensors.keys().for_each(|name| names.entry(Self::bare(name)).or_default().push(name.clone()));
        Self(names)
    }

    /// A name without the wrappers, in which versions of transformers and PEFT differ.
    fn bare(name: &str) -> String {
        let wrappers =
            ["model", "language_model", "text_model", "vision_model", "base_layer", "modules_to_save", "default"];
        name.split('.').filter(|word| !wrappers.contains(word)).collect::<Vec<_>>().join(".")
    }

    fn find(&self, name: &str) -> Result<&str> {
        let found = match self.0.get(&Self::bare(name)).map_or(&[][..], Vec::as_slice) {
            [only] => Some(only),
            several => several.iter().find(|other| *other == name),
        };
        let missing = || Error::in_file(WEIGHTS, format!("changes {name:.200}, which the base model lacks"));
        found.map(String::as_str).ok_or_else(missing)
    }
}
