//! Reads a vocabulary into one of the crate's models, and counts its memory first.
//!
//! The models' caches of words are off. BPE's is one for each thread and outlives the model, and
//! Unigram's can grow to over 100 MB.

use serde::Deserialize;
use serde_json::value::RawValue;
use tokenizers::ModelWrapper;
use tokenizers::models::bpe::{BPE, BpeBuilder, Merges, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::WordPiece;

use super::folder::Folder;
use super::tokenizer_file::{self, ModelPart};
use crate::error::{About, Error, Result, invalid, unsupported};

const VOCAB: &str = "tokenizer.json: model.vocab";
const MERGES: &str = "tokenizer.json: model.merges";

/// A Unigram's tokens, with their scores.
pub type Scored = Vec<(String, f64)>;

/// What the allocator takes for a short string.
const STRING_BYTES: usize = 32;

/// What a hash table of `count` entries takes.
fn table_bytes(count: usize, entry_bytes: usize) -> usize {
    (count * 8).div_ceil(7).next_power_of_two().max(4) * (entry_bytes + 1) + 32
}

/// The vocabulary of a folder: in tokenizer.json if it has one, or else in the class's own files.
pub struct Vocabulary<'a> {
    pub folder: &'a Folder<'a>,
    pub part: Option<&'a ModelPart<'a>>,
}

/// Who reads a Unigram's scores in transformers. The two round differently, and the last bit
/// decides between splits of equal score.
#[derive(Clone, Copy)]
pub enum Scores {
    Python,
    Crate,
}

impl Vocabulary<'_> {
    /// tokenizer.json's model, if there is that file. It must be of `kind`.
    fn part(&self, kind: &str) -> Result<Option<&ModelPart<'_>>> {
        match self.part {
            Some(part) if part.kind() != kind => Err(unsupported(format!(
                "the tokenizer's class is for a {kind} model, but tokenizer.json has a {} model. \
                 To use that file as it is, set tokenizer_class to \"TokenizersBackend\" in \
                 tokenizer_config.json",
                part.kind()
            ))),
            part => Ok(part),
        }
    }

    fn require(&self, name: &str) -> Result<()> {
        let missing = || invalid(format!("the tokenizer needs tokenizer.json or {name}"));
        self.folder.has(name).then_some(()).ok_or_else(missing)
    }

    /// Counts a table from tokens to ids, and one back.
    fn hold_tables(&self, text: &str, separator: char) -> Result<()> {
        let count = text.matches(separator).count() + 1;
        let one = table_bytes(count, 32) + count * STRING_BYTES + text.len() / 8;
        self.folder.borrow(text.len() * 2)?;
        self.folder.hold(2 * one)
    }

    fn map(&self, name: &str, json: &str) -> Result<Vocab> {
        self.hold_tables(json, ':')?;
        let vocab: Vocab = serde_json::from_str(json).about(name)?;
        match vocab.values().max() {
            Some(&id) if id >= 1 << 30 => Err(invalid(format!("{name}: the id {id} is too large"))),
            _ => Ok(vocab),
        }
    }

    pub fn word_piece(&self, unknown: &str) -> Result<WordPiece> {
        let vocab = match self.part("WordPiece")? {
            Some(part) => self.map(VOCAB, part.vocab.get())?,
            None => {
                self.require("vocab.txt")?;
                let text = self.folder.text("vocab.txt")?;
                self.hold_tables(&text, '\n')?;
                WordPiece::read_bytes(text.as_bytes())?
            }
        };
        if !vocab.contains_key(unknown) {
            let message = format!("the vocabulary lacks its unknown token, {unknown:?}");
            return Err(invalid(message));
        }
        let builder = WordPiece::builder().vocab(vocab);
        Ok(builder.unk_token(unknown.into()).build()?)
    }

    pub fn bpe(&self) -> Result<BpeBuilder> {
        let (vocab, merges) = match self.part("BPE")? {
            Some(part) => {
                let merges = part.merges.map_or("[]", RawValue::get);
                (self.map(VOCAB, part.vocab.get())?, self.merges(merges)?)
            }
            None => {
                self.require("vocab.json")?;
                self.require("merges.txt")?;
                let vocab = self.map("vocab.json", &self.folder.json("vocab.json")?)?;
                let text = self.folder.text("merges.txt")?;
                self.hold_merges(&text, text.lines().count())?;
                (vocab, split_merges("merges.txt", text.lines())?)
            }
        };
        let builder = BPE::builder().vocab_and_merges(vocab, merges);
        Ok(builder.cache_capacity(0))
    }

    fn hold_merges(&self, text: &str, count: usize) -> Result<()> {
        self.folder.borrow(2 * text.len() + 200 * count)?;
        self.folder.hold(table_bytes(count, 16))
    }

    /// Each is a pair, or in older files a string.
    fn merges(&self, json: &str) -> Result<Merges> {
        self.hold_merges(json, count_items(MERGES, json)?)?;
        serde_json::from_str(json).or_else(|_| {
            let lines: Vec<String> = serde_json::from_str(json).about(MERGES)?;
            split_merges(MERGES, lines.iter().map(String::as_str))
        })
    }

    /// None if there is no tokenizer.json.
    pub fn scored(&self, reader: Scores) -> Result<Option<Scored>> {
        let Some(part) = self.part("Unigram")? else {
            return Ok(None);
        };
        let json = part.vocab.get();
        let count = count_items(VOCAB, json)?;
        hold_scored(self.folder, count, json.len())?;
        let entries: Vec<(String, &RawValue)> = serde_json::from_str(json).about(VOCAB)?;
        let mut vocab = Vec::with_capacity(count);
        for (token, score) in entries {
            let score = match reader {
                Scores::Python => score.get().parse().about(VOCAB)?,
                Scores::Crate => f64::deserialize(score).about(VOCAB)?,
            };
            vocab.push((token, score));
        }
        Ok(Some(vocab))
    }

    /// The model just as tokenizer.json has it.
    pub fn as_saved(&self) -> Result<ModelWrapper> {
        let part = self.part.ok_or_else(needs_tokenizer_file)?;
        let name = tokenizer_file::NAME;
        let lacks = |key| invalid(format!("{name} lacks model.{key}"));
        let unknown = || part.unk_token.clone().ok_or_else(|| lacks("unk_token"));
        let prefix = part.continuing_subword_prefix.clone();
        let byte_fallback = part.byte_fallback == Some(true);
        Ok(match part.kind() {
            "WordPiece" => {
                let mut model = self.word_piece(&unknown()?)?;
                model.continuing_subword_prefix =
                    prefix.ok_or_else(|| lacks("continuing_subword_prefix"))?;
                model.max_input_chars_per_word = (part.max_input_chars_per_word)
                    .ok_or_else(|| lacks("max_input_chars_per_word"))?;
                model.into()
            }
            "BPE" if part.dropout.is_some_and(|dropout| dropout != 0.0) => {
                let message = format!("{name}: model.dropout makes the tokens random");
                return Err(unsupported(message));
            }
            "BPE" => {
                let builder = self.bpe()?;
                let builder = builder.continuing_subword_prefix(prefix.unwrap_or_default());
                let mut model = builder.build()?;
                model.unk_token = part.unk_token.clone();
                model.end_of_word_suffix = part.end_of_word_suffix.clone();
                model.fuse_unk = part.fuse_unk == Some(true);
                model.byte_fallback = byte_fallback;
                model.ignore_merges = part.ignore_merges == Some(true);
                model.continuing_subword_prefix.take_if(|p| p.is_empty());
                model.into()
            }
            "Unigram" => {
                let vocab = self.scored(Scores::Crate)?.expect("there is a file");
                unigram(self.folder, vocab, part.unk_id, byte_fallback)?
            }
            "WordLevel" => {
                let builder = WordLevel::builder().vocab(self.map(VOCAB, part.vocab.get())?);
                builder.unk_token(unknown()?).build()?.into()
            }
            kind => return Err(unsupported(format!("{name}: unknown model {kind:?}"))),
        })
    }
}

/// Counts a Unigram's `count` tokens, which take `file_bytes` in their file.
pub fn hold_scored(folder: &Folder, count: usize, file_bytes: usize) -> Result<()> {
    let strings = count * STRING_BYTES + file_bytes / 8;
    folder.borrow(count * 96)?;
    folder.hold(count * 32 + table_bytes(count, 32) + 2 * strings)
}

pub fn unigram(
    folder: &Folder,
    vocab: Scored,
    unknown: Option<usize>,
    byte_fallback: bool,
) -> Result<ModelWrapper> {
    folder.hold(trie_bytes(&vocab)?)?;
    let mut model = Unigram::from(vocab, unknown, byte_fallback).about("the vocabulary")?;
    model.resize_cache(0);
    Ok(model.into())
}

fn needs_tokenizer_file() -> Error {
    unsupported(
        "this class of tokenizer is read only from tokenizer.json, not from a SentencePiece \
         .model file or a bare vocabulary. transformers' save_pretrained() writes that file",
    )
}

fn count_items(name: &str, json: &str) -> Result<usize> {
    let items: Vec<serde::de::IgnoredAny> = serde_json::from_str(json).about(name)?;
    Ok(items.len())
}

fn split_merges<'a>(name: &str, lines: impl Iterator<Item = &'a str>) -> Result<Merges> {
    let merges = lines.filter(|line| !line.starts_with("#version"));
    merges
        .map(|line| match line.split_once(' ') {
            Some((left, right)) if !right.contains(' ') => Ok((left.into(), right.into())),
            _ => Err(invalid(format!("{name}: {line:?} is not two tokens"))),
        })
        .collect()
}

/// The crate's trie has a node for each prefix of a token, and a hash table for its children.
fn trie_bytes(vocab: &[(String, f64)]) -> Result<usize> {
    // The crate frees its trie by recursion, so a long token would overflow the stack.
    const MOST_TOKEN_BYTES: usize = 512;
    let node_bytes = |children| match children {
        0 => 0,
        _ => table_bytes(children, 80),
    };
    let mut tokens: Vec<_> = vocab.iter().map(|(token, _)| token.as_bytes()).collect();
    tokens.sort_unstable();
    // How many children each node on the way to the last token has so far.
    let mut path = vec![0];
    let (mut last, mut bytes): (&[u8], _) = (&[], 0);
    for token in tokens {
        if token.len() > MOST_TOKEN_BYTES {
            let message = format!("a token of the vocabulary has over {MOST_TOKEN_BYTES} bytes");
            return Err(unsupported(message));
        }
        let shared = token.iter().zip(last).take_while(|(a, b)| a == b).count();
        bytes += path.drain(shared + 1..).map(node_bytes).sum::<usize>();
        for depth in shared..token.len() {
            path[depth] += 1;
            path.push(0);
        }
        last = token;
    }
    Ok(bytes + path.into_iter().map(node_bytes).sum::<usize>())
}
