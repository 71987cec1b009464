//! What transformers passes to a tokenizer's class: tokenizer_config.json, and the older files that
//! it replaced.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use tokenizers::{AddedToken, Tokenizer};

use super::folder::{Folder, Object};
use crate::error::{About, Result, invalid, unsupported};

pub const NAME: &str = "tokenizer_config.json";

/// In the order in which transformers adds them to the vocabulary.
const ROLES: [&str; 7] = [
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
];

/// These change the ids in ways that are not followed here.
const UNSUPPORTED: [&str; 8] = [
    "fast_tokenizer_files",
    "fix_mistral_regex",
    "gguf_file",
    "init_inputs",
    "merges",
    "post_processor",
    "tokenizer_object",
    "vocab",
];

const EXTRA: &str = "extra_special_tokens";
const OLD_EXTRA: &str = "additional_special_tokens";
const NAMED_EXTRA: &str = "model_specific_special_tokens";

/// An added token as a file has it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct SavedToken {
    id: u32,
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: Option<bool>,
    special: bool,
}

impl SavedToken {
    /// `value` is an object, or the text of a special token.
    fn read(key: &str, value: &Value) -> Result<Self> {
        match value {
            Value::String(content) => Ok(Self {
                content: content.clone(),
                special: true,
                ..Self::default()
            }),
            _ => Self::deserialize(value).about(&format!("the tokenizer's {key}")),
        }
    }

    pub fn added(&self) -> AddedToken {
        AddedToken::from(&self.content, self.special)
            .single_word(self.single_word)
            .lstrip(self.lstrip)
            .rstrip(self.rstrip)
            .normalized(self.normalized.unwrap_or(!self.special))
    }
}

pub struct Settings {
    values: Object,
    added: BTreeMap<u32, SavedToken>,
}

impl Settings {
    /// `config` is tokenizer_config.json, and `in_file` the added tokens of tokenizer.json.
    pub fn read(folder: &Folder, config: Object, in_file: &[SavedToken]) -> Result<Self> {
        let mut settings = Self {
            values: config,
            added: BTreeMap::new(),
        };
        if let Some(key) = UNSUPPORTED.iter().find(|key| settings.is_set(key)) {
            return Err(unsupported(format!("{NAME}: {key} is not supported")));
        }
        if !settings.is_set(EXTRA)
            && let Some(tokens) = settings.values.shift_remove(OLD_EXTRA)
        {
            settings.values.insert(EXTRA.into(), tokens);
        }
        let names_token = |key: &str| key.ends_with("_token") && !ROLES.contains(&key);
        let mut named = Object::new();
        settings.values.retain(|key, value| {
            let moves = names_token(key) && value.is_string();
            named.extend(moves.then(|| (key.clone(), value.clone())));
            !moves
        });
        named.extend(settings.take_named_extras());
        if !named.is_empty() {
            settings.values.insert(NAMED_EXTRA.into(), named.into());
        }
        match settings.values.get("added_tokens_decoder") {
            Some(tokens) => {
                settings.added = Deserialize::deserialize(tokens)
                    .about(&format!("{NAME}: added_tokens_decoder"))?;
            }
            None => settings.read_older_files(folder, in_file)?,
        }
        let added = settings.added.values().chain(in_file);
        folder.hold(added.map(|token| added_bytes(&token.content)).sum())?;
        Ok(settings)
    }

    fn read_older_files(&mut self, folder: &Folder, in_file: &[SavedToken]) -> Result<()> {
        for (key, mut value) in folder.object("special_tokens_map.json")? {
            match &mut value {
                Value::Object(token) if key != EXTRA => mark_special(token),
                Value::Array(tokens) if key == EXTRA => {
                    let objects = tokens.iter_mut().filter_map(Value::as_object_mut);
                    objects.for_each(mark_special);
                    tokens.splice(..0, self.list(EXTRA).iter().cloned());
                }
                _ => {}
            }
            self.values.insert(key, value);
        }
        let named = self.take_named_extras();
        let all_named = self.values.entry(NAMED_EXTRA).or_insert(Value::Null);
        match all_named {
            Value::Object(all_named) => all_named.extend(named),
            _ => *all_named = named.into(),
        }

        let roles = ROLES.iter().filter_map(|role| self.values.get(*role));
        let special: HashSet<_> = roles.chain(self.list(EXTRA)).filter_map(content).collect();
        let mut added = BTreeMap::new();
        for (content, id) in folder.object("added_tokens.json")? {
            let special = special.contains(content.as_str());
            let token = SavedToken {
                special,
                // It stays so even if the class then gives the token a role.
                normalized: Some(!special),
                content,
                ..SavedToken::default()
            };
            added.insert(u32::deserialize(id).about("added_tokens.json")?, token);
        }
        added.extend(in_file.iter().map(|token| (token.id, token.clone())));
        self.added = added;
        Ok(())
    }

    fn take_named_extras(&mut self) -> Object {
        let Some(Value::Object(named)) = self.values.get(EXTRA).cloned() else {
            return Object::new();
        };
        self.values.shift_remove(EXTRA);
        named
    }

    /// Whether Python takes its value as true.
    pub fn is_set(&self, key: &str) -> bool {
        match self.values.get(key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(items)) => !items.is_empty(),
            Some(_) => true,
        }
    }

    fn list(&self, key: &str) -> &[Value] {
        let list = self.values.get(key).and_then(Value::as_array);
        list.map_or(&[], Vec::as_slice)
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str, default: T) -> Result<T> {
        let value = self.values.get(key);
        value.map_or(Ok(default), |value| {
            T::deserialize(value).about(&format!("{NAME}: {key}"))
        })
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.values.insert(key.into(), value.into());
    }

    /// These count unless the folder has `extra_special_tokens`.
    pub fn set_extras(&mut self, folder: &Folder, tokens: Vec<String>) -> Result<()> {
        folder.hold(tokens.iter().map(|token| added_bytes(token)).sum())?;
        self.set(OLD_EXTRA, tokens);
        Ok(())
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        self.values.entry(key).or_insert(value.into());
    }

    pub fn set_default_extras(&mut self, tokens: &[&str]) {
        if self.values.get(OLD_EXTRA).is_none_or(Value::is_null) {
            self.values.insert(OLD_EXTRA.into(), tokens.into());
        }
    }

    /// Has the token of `role` take the spaces before it, unless a file gives its options.
    pub fn strip_left_of(&mut self, role: &str) {
        if let Some(token @ Value::String(_)) = self.values.get_mut(role) {
            *token = serde_json::json!({"content": token, "lstrip": true});
        }
    }

    pub fn token(&self, role: &str) -> Option<&str> {
        self.values.get(role).and_then(content)
    }

    pub fn required_token(&self, role: &str) -> Result<&str> {
        let missing = || invalid(format!("the tokenizer's {role} must be a token"));
        self.token(role).ok_or_else(missing)
    }

    /// The special tokens that have a name, such as `cls_token`, and then the others.
    fn special_tokens(&self) -> Result<[Vec<SavedToken>; 2]> {
        let mut named = Object::new();
        for role in ROLES {
            named.insert(role.into(), self.get(role, Value::Null)?);
        }
        for (key, value) in &self.values {
            let is_token = value.is_string() || value["__type"] == "AddedToken";
            if key.ends_with("_token") && is_token {
                named.insert(key.clone(), value.clone());
            }
        }
        named.extend(self.get(NAMED_EXTRA, None::<Object>)?.unwrap_or_default());
        let named = named.iter().filter(|(_, value)| !value.is_null());
        let named = named.map(|(key, value)| SavedToken::read(key, value));

        let has_extra = self.values.contains_key(EXTRA);
        let key = if has_extra { EXTRA } else { OLD_EXTRA };
        let others = self.list(key).iter();
        let others = others.map(|value| SavedToken::read(key, value));
        Ok([
            named.collect::<Result<_>>()?,
            others.collect::<Result<_>>()?,
        ])
    }

    /// Adds the added and special tokens that `backend` lacks. Returns the ids of the special ones.
    pub fn add_tokens(&self, backend: &mut Tokenizer) -> Result<Vec<u32>> {
        let [named, others] = self.special_tokens()?;
        let special = || named.iter().chain(&others);
        let present: HashSet<_> = backend.get_added_tokens_decoder().into_values().collect();
        let listed = self.added.values();
        let known = present.iter().map(|token| &token.content);
        let known: HashSet<_> = known.chain(listed.clone().map(|t| &t.content)).collect();

        let listed = listed.filter(|token| !present.contains(&token.added()));
        let unlisted = special().filter(|token| !known.contains(&token.content));
        backend.add_tokens(listed.chain(unlisted).map(|token| {
            let mut token = token.clone();
            token.special |= named.iter().any(|other| other.content == token.content);
            token.added()
        }))?;
        backend.set_encode_special_tokens(self.is_set("split_special_tokens"));
        let ids = special().filter_map(|token| backend.token_to_id(&token.content));
        Ok(ids.collect())
    }

    /// Takes from the special tokens the options that a file gave them, such as `lstrip`.
    pub fn reset_special_tokens(&self, backend: &mut Tokenizer) -> Result<()> {
        let tokens = self.special_tokens()?.into_iter().flatten();
        backend.add_tokens(tokens.map(|token| AddedToken::from(token.content, true)))?;
        Ok(())
    }
}

/// The memory that an added token takes.
fn added_bytes(content: &str) -> usize {
    200 + 24 * content.len()
}

fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn mark_special(token: &mut Object) {
    token.insert("__type".into(), "AddedToken".into());
    token.insert("special".into(), true.into());
}
