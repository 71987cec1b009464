//! tokenizer.json. The crate's own reader copies the vocabulary into two trees of values, which
//! takes several times the memory of the tokenizer.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::folder::Folder;
use crate::error::Result;

pub const NAME: &str = "tokenizer.json";

pub type Part<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
pub struct TokenizerFile<'a> {
    #[serde(borrow)]
    pub added_tokens: Part<'a>,
    pub normalizer: Part<'a>,
    pub pre_tokenizer: Part<'a>,
    pub post_processor: Part<'a>,
    pub decoder: Part<'a>,
    pub padding: Part<'a>,
    pub model: ModelPart<'a>,
}

#[derive(Deserialize)]
pub struct ModelPart<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    pub vocab: &'a RawValue,
    pub merges: Part<'a>,
    pub unk_token: Option<String>,
    pub unk_id: Option<usize>,
    pub continuing_subword_prefix: Option<String>,
    pub end_of_word_suffix: Option<String>,
    pub max_input_chars_per_word: Option<usize>,
    pub dropout: Option<f32>,
    pub fuse_unk: Option<bool>,
    pub byte_fallback: Option<bool>,
    pub ignore_merges: Option<bool>,
}

impl ModelPart<'_> {
    /// Older files do not name it.
    pub fn kind(&self) -> &str {
        match &self.r#type {
            Some(kind) => kind,
            None if self.vocab.get().starts_with('[') => "Unigram",
            None if self.merges.is_some() => "BPE",
            None if self.max_input_chars_per_word.is_some() => "WordPiece",
            None => "WordLevel",
        }
    }
}

pub fn parse<T: DeserializeOwned>(folder: &Folder, key: &str, part: Part) -> Result<Option<T>> {
    part.map(|part| folder.parse(&format!("{NAME}: {key}"), part.get()))
        .transpose()
}
