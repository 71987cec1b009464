//! How far from a cut in a text its words may differ from those of the whole text.
//!
//! Normalizers, pre-tokenizers and added tokens each look only a few characters ahead and behind,
//! but for some runs that may have any length: of characters that are removed, of combining marks,
//! and of white space. So the margin at a cut is a count of the other characters.

use std::cell::Cell;
use std::collections::HashSet;

use tokenizers::normalizers::Precompiled;
use tokenizers::pre_tokenizers::split::SplitPattern;
use tokenizers::{
    NormalizedString, Normalizer, NormalizerWrapper, Offsets, PreTokenizerWrapper, Token, Tokenizer,
};
use unicode_normalization_alignments::char::canonical_combining_class;

use crate::patterns::{CLIP_MARKERS, CLIP_WORDS, DEBERTA_SPACES, QWEN2_WORDS};

/// More characters than any step but an added token looks at.
const CONTEXT: usize = 16;

/// The patterns of Replace that published tokenizers have, and that match only white space.
const SPACE_PATTERNS: [&str; 4] = [" {2,}", r"\s+", " +", DEBERTA_SPACES];

/// The patterns of Split that find the same words wherever they start, once a run of letters, of
/// white space or of other signs has ended. One that takes digits in threes does not.
const WORD_PATTERNS: [&str; 2] = [QWEN2_WORDS, CLIP_WORDS];

/// Where two of CLIP's markers meet. Its pattern takes the second whole only if it took the first
/// whole, so a row of them is one more run of any length.
const MARKERS_MEET: &str = "|><|";

pub struct Reach {
    /// A step that may look any distance, so that no text may be cut.
    pub unbounded_step: Option<&'static str>,
    margin: usize,
    /// Whether white space only ends a word, so that the length of a run of it does not matter.
    drops_spaces: bool,
    /// Whether a Split has CLIP's markers.
    has_markers: bool,
    /// The added tokens, as they are written and as they are normalized.
    added: HashSet<String>,
}

impl Reach {
    pub fn of(backend: &Tokenizer) -> Self {
        let added = backend.get_added_vocabulary().get_added_tokens_decoder();
        let spellings = added.iter().flat_map(|(&id, token)| {
            let normalized = backend.id_to_token(id).unwrap_or_default();
            [token.content.clone(), normalized]
        });
        let added: HashSet<_> = spellings.collect();
        let splitters = pre_tokenizers(backend.get_pre_tokenizer());
        let mut reach = Self {
            unbounded_step: None,
            margin: CONTEXT + added.iter().map(String::len).max().unwrap_or(0),
            drops_spaces: !added.iter().any(|text| text.contains(char::is_whitespace))
                && matches!(
                    splitters.first(),
                    Some(
                        PreTokenizerWrapper::BertPreTokenizer(_)
                            | PreTokenizerWrapper::Whitespace(_)
                            | PreTokenizerWrapper::WhitespaceSplit(_)
                    )
                ),
            has_markers: false,
            added,
        };
        for step in normalizers(backend.get_normalizer()) {
            reach.add_normalizer(step);
        }
        for step in splitters {
            reach.add_pre_tokenizer(step);
        }
        reach
    }

    fn add_pre_tokenizer(&mut self, step: &PreTokenizerWrapper) {
        let unbounded = match step {
            PreTokenizerWrapper::Split(split) => match &split.pattern {
                SplitPattern::Regex(words) if WORD_PATTERNS.contains(&words.as_str()) => None,
                SplitPattern::Regex(all) if all.strip_prefix(CLIP_MARKERS) == Some(CLIP_WORDS) => {
                    self.has_markers = true;
                    self.margin += "<|startoftext|>".len();
                    None
                }
                _ => Some("Split"),
            },
            PreTokenizerWrapper::FixedLength(_) => Some("FixedLength"),
            PreTokenizerWrapper::UnicodeScripts(_) => Some("UnicodeScripts"),
            _ => None,
        };
        self.unbounded_step = self.unbounded_step.or(unbounded);
    }

    fn add_normalizer(&mut self, step: &NormalizerWrapper) {
        match step {
            NormalizerWrapper::Replace(replace) => {
                let json = serde_json::to_value(replace).unwrap_or_default();
                let (text, regex) = (&json["pattern"]["String"], &json["pattern"]["Regex"]);
                let is_local = text.as_str().is_some_and(|text| text.chars().count() == 1)
                    || SPACE_PATTERNS.iter().any(|pattern| regex == pattern);
                if !is_local {
                    self.unbounded_step = Some("Replace");
                }
                self.drops_spaces = false;
            }
            NormalizerWrapper::StripNormalizer(_) | NormalizerWrapper::Prepend(_) => {
                self.drops_spaces = false;
            }
            _ => {}
        }
    }

    /// How many bytes of `characters`, which lead away from a cut, are within its reach. None if
    /// all are.
    pub fn margin(
        &self,
        backend: &Tokenizer,
        characters: impl Iterator<Item = char>,
    ) -> Option<usize> {
        let (mut bytes, mut count) = (0, 0);
        for c in characters {
            bytes += c.len_utf8();
            count += usize::from(self.counts(backend, c));
            if count == self.margin {
                return Some(bytes);
            }
        }
        None
    }

    /// The margin at the start of `text`, which was split at its added tokens. While those overlap,
    /// which of them match depends on where the text starts.
    pub fn margin_at_start(
        &self,
        backend: &Tokenizer,
        text: &str,
        splits: &[(&str, Offsets, &Option<Vec<Token>>)],
    ) -> Option<usize> {
        let mut margin = self.margin_after(backend, text)?;
        for (i, &(token, (start, end), tokens)) in splits.iter().enumerate() {
            if start >= margin {
                break;
            }
            let after = text.get(end..)?;
            let normalized = splits[i + 1..].iter().flat_map(|split| split.0.chars());
            if tokens.is_some()
                && (self.overlaps(token, after.chars()) || self.overlaps(token, normalized))
            {
                margin = margin.max(end + self.margin_after(backend, after)?);
            }
        }
        Some(margin)
    }

    /// The margin of a cut before `text`, which starts again where two markers meet.
    fn margin_after(&self, backend: &Tokenizer, text: &str) -> Option<usize> {
        let mut margin = self.margin(backend, text.chars())?;
        if !self.has_markers {
            return Some(margin);
        }
        let mut normalized = String::new();
        for (at, c) in text.char_indices() {
            if at >= margin {
                break;
            }
            let spelling = normalize(backend, c);
            normalized.push_str(spelling.get());
            if !spelling.is_empty() && normalized.ends_with(MARKERS_MEET) {
                margin = at + self.margin(backend, text[at..].chars())?;
            }
        }
        Some(margin)
    }

    /// Whether an added token starts inside `token` and ends in `after`.
    fn overlaps(&self, token: &str, after: impl Iterator<Item = char>) -> bool {
        let both: String = token.chars().chain(after.take(self.margin)).collect();
        let starts = token.len().saturating_sub(self.margin).max(1)..token.len();
        let mut places = starts
            .flat_map(|start| (token.len() + 1..start + self.margin).map(move |end| start..end));
        places.any(|place| {
            both.get(place)
                .is_some_and(|text| self.added.contains(text))
        })
    }

    fn counts(&self, backend: &Tokenizer, c: char) -> bool {
        let counts = |c: char| {
            let is_space = c.is_whitespace() || c == '▁';
            canonical_combining_class(c) == 0 && (self.drops_spaces || !is_space)
        };
        counts(c) && normalize(backend, c).get().contains(counts)
    }
}

fn normalize(backend: &Tokenizer, c: char) -> NormalizedString {
    let mut text = NormalizedString::from(c.to_string());
    if let Some(normalizer) = backend.get_normalizer() {
        normalizer.normalize(&mut text).ok();
    }
    text
}

/// A normalizer whose offsets are right wherever a text is cut. If Precompiled removes the first
/// characters of a text, it shifts the offsets of all the rest.
pub struct Aligned<'a>(pub &'a NormalizerWrapper);

impl Normalizer for Aligned<'_> {
    fn normalize(&self, text: &mut NormalizedString) -> tokenizers::Result<()> {
        for step in normalizers(Some(self.0)) {
            if let NormalizerWrapper::Precompiled(map) = step {
                remove_leading_controls(map, text);
            }
            step.normalize(text)?;
        }
        Ok(())
    }
}

fn remove_leading_controls(map: &Precompiled, text: &mut NormalizedString) {
    let goes = |c: char| c.is_control() && map.transform(c.encode_utf8(&mut [0; 4])) == Some("");
    if text.get().starts_with(goes) {
        let begun = Cell::new(false);
        text.filter(|c| {
            begun.set(begun.get() || !goes(c));
            begun.get()
        });
    }
}

fn normalizers(whole: Option<&NormalizerWrapper>) -> Vec<&NormalizerWrapper> {
    match whole {
        Some(NormalizerWrapper::Sequence(steps)) => {
            let steps = steps.as_ref().iter();
            steps.flat_map(|step| normalizers(Some(step))).collect()
        }
        step => Vec::from_iter(step),
    }
}

fn pre_tokenizers(whole: Option<&PreTokenizerWrapper>) -> Vec<&PreTokenizerWrapper> {
    match whole {
        Some(PreTokenizerWrapper::Sequence(steps)) => {
            let steps = steps.as_ref().iter();
            steps.flat_map(|step| pre_tokenizers(Some(step))).collect()
        }
        step => Vec::from_iter(step),
    }
}
