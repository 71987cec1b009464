//! transformers' classes of tokenizers, and which of them a folder gets.

use serde_json::Value;

use super::folder::Object;
use super::settings;
use crate::error::{Result, unsupported};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bert,
    DistilBert,
    MpNet,
    Roberta,
    XlmRoberta,
    Camembert,
    DebertaV2,
    Qwen2,
    Clip,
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
            None | Some("clip_text_model") => Self::Generic,
            Some("bert" | "convbert" | "distilbert" | "electra" | "ernie" | "nomic_bert") => {
                Self::Bert
            }
            Some("mpnet") => Self::MpNet,
            Some("roberta" | "data2vec-text" | "longformer") => Self::Roberta,
            Some("xlm-roberta" | "gte") => Self::XlmRoberta,
            Some("camembert") => Self::Camembert,
            Some("deberta-v2") => Self::DebertaV2,
            Some("qwen3") => Self::Qwen2,
            Some("clip") => Self::Clip,
            // For these, transformers disregards the class that the folder names.
            Some("modernbert" | "xlm-roberta-xl") => return Ok(Self::Generic),
            Some("qwen2") => return Ok(Self::Qwen2),
            Some(other) => {
                named?;
                let message = format!("the tokenizer of model_type {other:?} is not supported");
                return Err(unsupported(format!("config.json: {message}")));
            }
        };
        Ok(named?.unwrap_or(usual))
    }

    /// Whether its `model_input_names` has `token_type_ids`.
    pub fn gives_type_ids(self) -> bool {
        matches!(self, Self::Bert | Self::DebertaV2)
    }

    fn named(name: &str) -> Result<Self> {
        Ok(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "ElectraTokenizer" => Self::Bert,
            "DistilBertTokenizer" => Self::DistilBert,
            "MPNetTokenizer" => Self::MpNet,
            "RobertaTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "CamembertTokenizer" => Self::Camembert,
            "DebertaV2Tokenizer" => Self::DebertaV2,
            "Qwen2Tokenizer" => Self::Qwen2,
            "CLIPTokenizer" => Self::Clip,
            "TokenizersBackend" | "PreTrainedTokenizer" => Self::Generic,
            _ => {
                return Err(unsupported(format!(
                    "tokenizer_class {name:?} is not supported. These are: BertTokenizer, \
                     CamembertTokenizer, CLIPTokenizer, DebertaV2Tokenizer, DistilBertTokenizer, \
                     ElectraTokenizer, MPNetTokenizer, Qwen2Tokenizer, RobertaTokenizer, \
                     XLMRobertaTokenizer and TokenizersBackend"
                )));
            }
        })
    }
}
