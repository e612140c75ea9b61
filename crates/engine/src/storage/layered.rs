//! An adapter's files over those of its base model.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;

use crate::{FileInfo, Result, Source};

/// Files that transformers saves together, each group led by the one that it always saves. An adapter that has the
/// leader brings the whole group, so none of it comes from the base.
const GROUPS: [&[&str]; 2] = [
    &[
        "tokenizer_config.json",
        "tokenizer.json",
        "tokenizer.model",
        "vocab.json",
        "merges.txt",
        "added_tokens.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "additional_chat_templates/tool_use.jinja",
    ],
    &["preprocessor_config.json", "processor_config.json"],
];

pub(super) struct Layered {
    own: Rc<dyn Source>,
    base: Rc<dyn Source>,
    /// Whether the adapter has each file that has been looked up.
    own_files: RefCell<HashMap<String, bool>>,
}

impl Layered {
    pub fn new(own: Rc<dyn Source>, base: Rc<dyn Source>) -> Self {
        Self { own, base, own_files: RefCell::default() }
    }

    async fn has_own(&self, file: &str) -> Result<bool> {
        if !self.own_files.borrow().contains_key(file) {
            let is_there = self.own.info(file).await?.is_some();
            self.own_files.borrow_mut().insert(file.to_owned(), is_there);
        }
        Ok(self.own_files.borrow()[file])
    }

    async fn holder(&self, file: &str) -> Result<&dyn Source> {
        let leader = GROUPS.iter().find(|group| group.contains(&file)).map_or(file, |group| group[0]);
        Ok(if self.has_own(leader).await? || self.has_own(file).await? { &*self.own } else { &*self.base })
    }
}

#[async_trait(?Send)]
impl Source for Layered {
    fn name(&self) -> &str {
        self.own.name()
    }

    fn is_local(&self) -> bool {
        self.own.is_local() && self.base.is_local()
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        self.holder(file).await?.info(file).await
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        self.holder(file).await?.read_range(file, range).await
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        self.holder(file).await?.read(file, limit).await
    }
}
