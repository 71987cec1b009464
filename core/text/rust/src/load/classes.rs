//! transformers' classes of tokenizers. All but the generic one take only the vocabulary from
//! tokenizer.json, and build the other parts from their settings.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::decoders::wordpiece::WordPiece as WordPieceDecoder;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer,
};

use super::folder::{Folder, Object};
use super::settings::{self, SavedToken, Settings};
use super::tokenizer_file::{TokenizerFile, parse};
use super::vocabulary::{Scores, Vocabulary, unigram};
use crate::error::{About, Result, unsupported};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bert,
    DistilBert,
    MpNet,
    Roberta,
    XlmRoberta,
    Camembert,
    Generic,
}

impl Class {
    /// The class that AutoTokenizer chooses, by tokenizer_config.json and the model's config.json.
    pub fn choose(config: &Object, model: &Object) -> Result<Self> {
        let code = config.get("auto_map").unwrap_or(&Value::Null);
        if code.is_array() || !code["AutoTokenizer"].is_null() {
            return Err(unsupported(format!(
                "{}: auto_map names a tokenizer that is the model's own Python code",
                settings::NAME
            )));
        }
        let text = |object: &Object, key| match object.get(key)?.as_str()? {
            "" => None,
            text => Some(text.to_owned()),
        };
        let name = text(config, "tokenizer_class").or(text(model, "tokenizer_class"));
        let named = name.as_deref().map(Self::named).transpose();
        let usual = match text(model, "model_type").as_deref() {
            None => Self::Generic,
            Some("bert" | "convbert" | "distilbert" | "electra" | "ernie" | "nomic_bert") => {
                Self::Bert
            }
            Some("mpnet") => Self::MpNet,
            Some("roberta" | "data2vec-text" | "longformer") => Self::Roberta,
            Some("xlm-roberta" | "gte") => Self::XlmRoberta,
            Some("camembert") => Self::Camembert,
            // For these, transformers disregards the class that the folder names.
            Some("modernbert" | "xlm-roberta-xl") => return Ok(Self::Generic),
            Some(other) => {
                named?;
                let message = format!("the tokenizer of model_type {other:?} is not supported");
                return Err(unsupported(format!("config.json: {message}")));
            }
        };
        Ok(named?.unwrap_or(usual))
    }

    fn named(name: &str) -> Result<Self> {
        Ok(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "ElectraTokenizer" => Self::Bert,
            "DistilBertTokenizer" => Self::DistilBert,
            "MPNetTokenizer" => Self::MpNet,
            "RobertaTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "CamembertTokenizer" => Self::Camembert,
            "TokenizersBackend" | "PreTrainedTokenizer" => Self::Generic,
            _ => {
                return Err(unsupported(format!(
                    "tokenizer_class {name:?} is not supported. These are: BertTokenizer, \
                     CamembertTokenizer, DistilBertTokenizer, ElectraTokenizer, MPNetTokenizer, \
                     RobertaTokenizer, XLMRobertaTokenizer and TokenizersBackend"
                )));
            }
        })
    }
}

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
            Class::XlmRoberta | Class::Camembert => self.sentence_piece(class)?,
            Class::Generic => self.as_saved()?,
        };
        let special_ids = self.settings.add_tokens(&mut backend)?;
        let processor = self.post_processor(class, &backend)?;
        backend.with_post_processor(processor);
        Ok((backend, special_ids))
    }

    fn set_defaults(&mut self, class: Class) {
        let roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];
        let tokens = match class {
            Class::Generic => return,
            Class::Bert | Class::DistilBert => {
                ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
            }
            Class::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            _ => ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"],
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

    fn sentence_piece(&self, class: Class) -> Result<Tokenizer> {
        let vocab = self.vocabulary().scored(Scores::Python)?;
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
        let mut backend = Tokenizer::new(unigram(vocab, unknown.or(Some(0)), false)?);
        backend
            .with_normalizer(self.character_map()?)?
            .with_pre_tokenizer(Some(Sequence::new(steps)))
            .with_decoder(Some(metaspace));
        Ok(backend)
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
            Class::Bert | Class::DistilBert => {
                BertProcessing::new(token("sep_token")?, token("cls_token")?).into()
            }
            Class::MpNet => roberta("sep_token", "cls_token", true, false)?,
            Class::Roberta => roberta(
                "sep_token",
                "cls_token",
                self.settings.get("trim_offsets", true)?,
                self.settings.get("add_prefix_space", false)?,
            )?,
            Class::XlmRoberta | Class::Camembert => {
                roberta("eos_token", "bos_token", false, false)?
            }
            Class::Generic => {
                let part = self.file.and_then(|file| file.post_processor);
                return parse(self.folder, "post_processor", part);
            }
        }))
    }
}
