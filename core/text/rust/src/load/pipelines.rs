//! The steps of each class. All but the generic one take only the vocabulary from tokenizer.json,
//! and build the other parts from their settings.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::decoders::wordpiece::WordPiece as WordPieceDecoder;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{self, BertNormalizer, Lowercase, NFC, Replace, Strip};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::punctuation::Punctuation;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
    SplitDelimiterBehavior, Tokenizer,
};

use super::classes::Class;
use super::folder::Folder;
use super::sentence_piece::SentencePiece;
use super::settings::{SavedToken, Settings};
use super::tokenizer_file::{TokenizerFile, parse};
use super::vocabulary::{Scored, Scores, Vocabulary, unigram};
use crate::error::{About, Result};
use crate::patterns::{CLIP_MARKERS, CLIP_WORDS, DEBERTA_SPACES, QWEN2_WORDS};

/// What a class builds its tokenizer from.
pub struct Source<'a> {
    pub folder: &'a Folder<'a>,
    pub file: Option<&'a TokenizerFile<'a>>,
    pub added_in_file: &'a [SavedToken],
    pub settings: Settings,
}

impl Source<'_> {
    /// Returns the tokenizer, and the ids of its special tokens.
    pub fn build(&mut self, class: Class) -> Result<(Tokenizer, Vec<u32>)> {
        self.set_defaults(class);
        let mut backend = match class {
            Class::Bert | Class::DistilBert | Class::MpNet => self.word_piece()?,
            Class::Roberta => self.byte_level()?,
            Class::XlmRoberta | Class::Camembert => self.xlm_roberta(class)?,
            Class::DebertaV2 => self.deberta()?,
            Class::Qwen2 => self.qwen2()?,
            Class::Clip => self.clip()?,
            Class::Generic => self.as_saved()?,
        };
        let special_ids = self.settings.add_tokens(&mut backend)?;
        if class == Class::Qwen2 {
            self.settings.reset_special_tokens(&mut backend)?;
        }
        let processor = self.post_processor(class, &backend)?;
        backend.with_post_processor(processor);
        Ok((backend, special_ids))
    }

    fn set_defaults(&mut self, class: Class) {
        let roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];
        let end = "<|endoftext|>";
        let tokens = match class {
            Class::Generic => return,
            Class::Bert | Class::DistilBert => {
                ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
            }
            Class::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            Class::DebertaV2 => [
                "[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]",
            ],
            Class::Qwen2 => ["", end, end, "", end, "", ""],
            Class::Clip => ["<|startoftext|>", end, end, "", end, "", ""],
            Class::Roberta | Class::XlmRoberta | Class::Camembert => {
                ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
            }
        };
        for (role, token) in roles.into_iter().zip(tokens) {
            if !token.is_empty() {
                self.settings.set_default(&format!("{role}_token"), token);
            }
        }
        if matches!(class, Class::MpNet | Class::Camembert) {
            self.settings.strip_left_of("mask_token");
        }
        if class == Class::Camembert {
            let unused = ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"];
            self.settings.set_default_extras(&unused);
        }
    }

    fn vocabulary(&self) -> Vocabulary<'_> {
        Vocabulary {
            folder: self.folder,
            part: self.file.map(|file| &file.model),
        }
    }

    fn word_piece(&self) -> Result<Tokenizer> {
        let unknown = self.settings.required_token("unk_token")?;
        let mut backend = Tokenizer::new(self.vocabulary().word_piece(unknown)?);
        backend
            .with_normalizer(Some(BertNormalizer::new(
                true,
                self.settings.get("tokenize_chinese_chars", true)?,
                self.settings.get("strip_accents", None)?,
                self.settings.get("do_lower_case", true)?,
            )))?
            .with_pre_tokenizer(Some(BertPreTokenizer))
            .with_decoder(Some(WordPieceDecoder::default()));
        Ok(backend)
    }

    fn byte_level(&self) -> Result<Tokenizer> {
        let add_space = self.settings.get("add_prefix_space", false)?;
        let mut backend = Tokenizer::new(self.vocabulary().bpe()?.build()?);
        backend
            .with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(add_space)))
            .with_decoder(Some(ByteLevel::default()));
        Ok(backend)
    }

    fn qwen2(&self) -> Result<Tokenizer> {
        let add_space = self.settings.get("add_prefix_space", None)? == Some(true);
        let pattern = SplitPattern::Regex(QWEN2_WORDS.into());
        let words = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?;
        let bytes = ByteLevel::default().add_prefix_space(add_space);
        let steps = vec![words.into(), bytes.use_regex(false).into()];
        let mut backend = Tokenizer::new(self.vocabulary().bpe()?.build()?);
        backend
            .with_normalizer(Some(NFC))?
            .with_pre_tokenizer(Some(Sequence::new(steps)))
            .with_decoder(Some(ByteLevel::default()));
        Ok(backend)
    }

    fn clip(&self) -> Result<Tokenizer> {
        let unknown = self.settings.required_token("unk_token")?;
        let model = self.vocabulary().bpe()?.unk_token(unknown.into());
        let cleaning = vec![NFC.into(), one_space_for(r"\s+")?, Lowercase.into()];
        let pattern = SplitPattern::Regex([CLIP_MARKERS, CLIP_WORDS].concat());
        let words = Split::new(pattern, SplitDelimiterBehavior::Removed, true)?;
        let bytes = ByteLevel::default().add_prefix_space(false);
        let mut backend = Tokenizer::new(model.end_of_word_suffix("</w>".into()).build()?);
        backend
            .with_normalizer(Some(normalizers::Sequence::new(cleaning)))?
            .with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.into()])))
            .with_decoder(Some(ByteLevel::default()));
        Ok(backend)
    }

    fn xlm_roberta(&mut self, class: Class) -> Result<Tokenizer> {
        let (vocab, character_map) = self.sentence_piece(class)?;
        let unknown = self.settings.token("unk_token");
        let unknown = match class {
            Class::XlmRoberta => Some(3),
            _ => vocab
                .iter()
                .position(|(token, _)| Some(&**token) == unknown),
        };
        let scheme = match self.settings.get("add_prefix_space", Some(true))? {
            Some(true) => PrependScheme::Always,
            _ => PrependScheme::Never,
        };
        let metaspace = Metaspace::new('▁', scheme, true);
        let steps = vec![WhitespaceSplit.into(), metaspace.clone().into()];
        let mut backend = Tokenizer::new(unigram(self.folder, vocab, unknown.or(Some(0)), false)?);
        backend
            .with_normalizer(character_map)?
            .with_pre_tokenizer(Some(Sequence::new(steps)))
            .with_decoder(Some(metaspace));
        Ok(backend)
    }

    fn deberta(&mut self) -> Result<Tokenizer> {
        let (vocab, character_map) = self.sentence_piece(Class::DebertaV2)?;
        let is_on = |key, usual| Result::Ok(self.settings.get(key, Some(usual))? == Some(true));
        let unknown = self.settings.token("unk_token");
        let is_unknown =
            |(token, score): &(String, f64)| Some(&**token) == unknown && *score == 0.0;
        let unknown = match vocab.iter().position(is_unknown) {
            None => self.settings.get("unk_id", Some(1))?,
            found => found,
        };

        let mut cleaning = Vec::from_iter(is_on("do_lower_case", false)?.then(|| Lowercase.into()));
        let strip = Strip::new(false, true).into();
        cleaning.extend(match character_map {
            Some(map) => [map, strip, one_space_for(" {2,}")?],
            None => [one_space_for(DEBERTA_SPACES)?, NFC.into(), strip],
        });
        let scheme = match is_on("add_prefix_space", true)? {
            true => PrependScheme::Always,
            false => PrependScheme::First,
        };
        let metaspace = Metaspace::new('▁', scheme, true);
        let punctuation = is_on("split_by_punct", false)?.then(|| Punctuation::default().into());
        let steps = punctuation.into_iter().chain([metaspace.clone().into()]);
        let mut backend = Tokenizer::new(unigram(self.folder, vocab, unknown, false)?);
        backend
            .with_normalizer(Some(normalizers::Sequence::new(cleaning)))?
            .with_pre_tokenizer(Some(Sequence::new(steps.collect())))
            .with_decoder(Some(metaspace));
        Ok(backend)
    }

    /// The vocabulary and the character map, from tokenizer.json or else from SentencePiece's file.
    fn sentence_piece(&mut self, class: Class) -> Result<(Scored, Option<NormalizerWrapper>)> {
        if let Some(vocab) = self.vocabulary().scored(Scores::Python)? {
            return Ok((vocab, self.character_map()?));
        }
        let name = match class {
            Class::DebertaV2 => "spm.model",
            _ => "sentencepiece.bpe.model",
        };
        let model = SentencePiece::read(self.folder, name)?;
        self.settings.set("unk_id", model.unknown_id);
        self.settings.set_extras(self.folder, model.controls)?;

        // Models that come from fairseq number their first tokens otherwise than the file does.
        let role = |role| Result::Ok((self.settings.required_token(role)?.to_owned(), 0.0));
        let unused = |token, score| (format!("{token}NOTUSED"), score);
        let fairseq = match class {
            Class::XlmRoberta => {
                let roles = ["bos_token", "pad_token", "eos_token", "unk_token"];
                Some((3, roles.into_iter().map(role).collect::<Result<_>>()?))
            }
            Class::Camembert => {
                let (pad, unknown) = (role("pad_token")?, role("unk_token")?);
                let (start, end) = (unused("<s>", 0.0), unused("</s>", 0.0));
                Some((1, vec![start, pad, end, unknown, unused("<unk>", -100.0)]))
            }
            _ => None,
        };
        let mut vocab = model.vocab;
        if let Some((replaced, first)) = fairseq {
            vocab.reserve_exact(first.len());
            vocab.splice(..vocab.len().min(replaced), first);
            vocab.push(role("mask_token")?);
        }
        Ok((vocab, model.character_map.map(Into::into)))
    }

    /// SentencePiece's own step of the file's normalizer.
    fn character_map(&self) -> Result<Option<NormalizerWrapper>> {
        let steps = match self.normalizer()? {
            Some(NormalizerWrapper::Sequence(steps)) => steps.into_iter().collect(),
            step => Vec::from_iter(step),
        };
        let is_map = |step: &_| matches!(step, NormalizerWrapper::Precompiled(_));
        Ok(steps.into_iter().find(is_map))
    }

    fn normalizer(&self) -> Result<Option<NormalizerWrapper>> {
        let part = self.file.and_then(|file| file.normalizer);
        let bytes = part.map_or(0, |part| part.get().len());
        self.folder.borrow(4 * bytes)?;
        self.folder.hold(2 * bytes)?;
        parse(self.folder, "normalizer", part)
    }

    fn as_saved(&mut self) -> Result<Tokenizer> {
        let mut backend = Tokenizer::new(self.vocabulary().as_saved()?);
        let (folder, file) = (self.folder, self.file.expect("the model came from it"));
        let pre_tokenizer: Option<PreTokenizerWrapper> =
            parse(folder, "pre_tokenizer", file.pre_tokenizer)?;
        backend
            .with_normalizer(self.normalizer()?)?
            .with_pre_tokenizer(pre_tokenizer)
            .with_decoder(parse::<DecoderWrapper>(folder, "decoder", file.decoder)?)
            .add_tokens(self.added_in_file.iter().map(SavedToken::added))?;
        if let Some(padding) = parse::<Value>(folder, "padding", file.padding)? {
            let token = String::deserialize(&padding["pad_token"]).about("padding.pad_token")?;
            self.settings.set_default("pad_token", token);
        }
        Ok(backend)
    }

    fn post_processor(
        &self,
        class: Class,
        backend: &Tokenizer,
    ) -> Result<Option<PostProcessorWrapper>> {
        let token = |role| -> Result<(String, u32)> {
            let token = self.settings.required_token(role)?;
            let id = backend.token_to_id(token).ok_or("it is empty");
            Ok((token.into(), id.about(&format!("the tokenizer's {role}"))?))
        };
        let roberta = |end, start, trim, add_space| -> Result<PostProcessorWrapper> {
            let processor = RobertaProcessing::new(token(end)?, token(start)?).trim_offsets(trim);
            Ok(processor.add_prefix_space(add_space).into())
        };
        Ok(Some(match class {
            Class::Bert | Class::DistilBert | Class::DebertaV2 => {
                BertProcessing::new(token("sep_token")?, token("cls_token")?).into()
            }
            Class::MpNet => roberta("sep_token", "cls_token", true, false)?,
            Class::Roberta => roberta(
                "sep_token",
                "cls_token",
                self.settings.get("trim_offsets", true)?,
                self.settings.get("add_prefix_space", false)?,
            )?,
            Class::XlmRoberta | Class::Camembert | Class::Clip => {
                roberta("eos_token", "bos_token", false, false)?
            }
            Class::Qwen2 if self.file.is_none() => {
                let wanted = |role: &'static str| {
                    let is_wanted = self.settings.is_set(&format!("add_{role}"));
                    let is_there = is_wanted && self.settings.token(role).is_some();
                    is_there.then(|| token(role)).transpose()
                };
                around_each_text(wanted("bos_token")?, wanted("eos_token")?)?
            }
            Class::Qwen2 | Class::Generic => {
                let part = self.file.and_then(|file| file.post_processor);
                return parse(self.folder, "post_processor", part);
            }
        }))
    }
}

fn one_space_for(pattern: &str) -> Result<NormalizerWrapper> {
    Ok(Replace::new(ReplacePattern::Regex(pattern.into()), " ")?.into())
}

/// What `add_bos_token` and `add_eos_token` ask for.
fn around_each_text(
    start: Option<(String, u32)>,
    end: Option<(String, u32)>,
) -> Result<PostProcessorWrapper> {
    let row = |text, type_id| {
        let (start, end) = (start.as_ref(), end.as_ref());
        let pieces = [start.map(|t| &*t.0), Some(text), end.map(|t| &*t.0)];
        let pieces = pieces.into_iter().flatten();
        Vec::from_iter(pieces.map(|piece| format!("{piece}:{type_id}")))
    };
    let (single, pair) = (row("$A", 0), [row("$A", 0), row("$B", 1)].concat());
    let subject = "the tokenizer's bos_token or eos_token";
    let mut builder = TemplateProcessing::builder();
    builder.try_single(single).about(subject)?;
    builder.try_pair(pair).about(subject)?;
    builder.special_tokens(Vec::from_iter(start.into_iter().chain(end)));
    Ok(builder.build().about(subject)?.into())
}
