//! Builds a folder's tokenizer as transformers 5's AutoTokenizer does.

mod classes;
mod folder;
mod pipelines;
mod sentence_piece;
mod settings;
mod tokenizer_file;
mod vocabulary;

use std::path::Path;

use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{NormalizerWrapper, Tokenizer};

use crate::error::{About, Result};
use classes::Class;
use folder::Folder;
use pipelines::Source;
use settings::{SavedToken, Settings};
use tokenizer_file::TokenizerFile;

pub struct Loaded {
    /// It neither pads nor truncates.
    pub backend: Tokenizer,
    pub special_ids: Vec<u32>,
    pub pad_id: Option<u32>,
    pub unknown_id: Option<u32>,
    pub cls_id: Option<u32>,
    pub gives_type_ids: bool,
    pub bytes: usize,
}

pub fn load(path: &Path, lower_case: bool, most_bytes: usize) -> Result<Loaded> {
    let folder = Folder::new(path, most_bytes);
    let config = folder.object(settings::NAME)?;
    let class = Class::choose(&config, &folder.object("config.json")?)?;

    let name = tokenizer_file::NAME;
    let json = folder.has(name).then(|| folder.json(name)).transpose()?;
    let file = json.as_deref().map(serde_json::from_str::<TokenizerFile>);
    let file = file.transpose().about(name)?;
    let added = file.as_ref().and_then(|file| file.added_tokens);
    let added: Vec<SavedToken> =
        tokenizer_file::parse(&folder, "added_tokens", added)?.unwrap_or_default();

    let mut source = Source {
        folder: &folder,
        file: file.as_ref(),
        added_in_file: &added,
        settings: Settings::read(&folder, config, &added)?,
    };
    let (mut backend, special_ids) = source.build(class)?;
    if lower_case {
        lower_first(&mut backend)?;
    }
    let settings = &source.settings;
    let id = |role| backend.token_to_id(settings.token(role)?);
    let inputs: Option<Vec<&str>> = settings.get("model_input_names", None)?;
    Ok(Loaded {
        special_ids,
        pad_id: id("pad_token"),
        unknown_id: id("unk_token"),
        cls_id: id("cls_token"),
        gives_type_ids: inputs.map_or(class.gives_type_ids(), |all| {
            all.contains(&"token_type_ids")
        }),
        bytes: folder.held_bytes(),
        backend,
    })
}

/// sentence-transformers' `do_lower_case`.
fn lower_first(backend: &mut Tokenizer) -> Result<()> {
    let mut steps = match backend.get_normalizer().cloned() {
        Some(NormalizerWrapper::Sequence(steps)) => steps.into_iter().collect(),
        step => Vec::from_iter(step),
    };
    let lowers = |step: &_| matches!(step, NormalizerWrapper::Lowercase(_));
    if !steps.iter().any(lowers) {
        steps.insert(0, Lowercase.into());
        backend.with_normalizer(Some(Sequence::new(steps)))?;
    }
    Ok(())
}
