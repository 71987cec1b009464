//! Which tokens of a word are certain when only a part of the word is known.

use std::collections::BTreeSet;
use std::ops::Range;

use tokenizers::{Model, ModelWrapper, Token, Tokenizer};

/// Unigram's first sums of scores round differently from those in the midst of a long word.
const SETTLING_BYTES: usize = 128;

pub enum Words {
    /// A word of more characters than this is one unknown token.
    UnknownIfOver(usize),
    /// BPE and Unigram. Where two of a word's tokens meet, those on each side are what that side
    /// alone would give. A point is either such a place or inside a token, so it is enough to try
    /// it, and the edge of each token of the vocabulary that lies across it.
    Divisible {
        longest: usize,
        /// False if rounding makes Unigram's choices depend on the sum of the scores before them.
        may_lack_start: bool,
    },
    Indivisible,
}

impl Words {
    pub fn of(backend: &Tokenizer) -> Self {
        let model = backend.get_model();
        let longest = || model.get_vocab().keys().map(String::len).max().unwrap_or(0);
        match model {
            ModelWrapper::WordPiece(model) => Self::UnknownIfOver(model.max_input_chars_per_word),
            ModelWrapper::WordLevel(_) => Self::UnknownIfOver(longest()),
            ModelWrapper::BPE(model)
                if is_unset(&model.continuing_subword_prefix)
                    && (is_unset(&model.end_of_word_suffix)
                        || !(model.fuse_unk || model.byte_fallback)) =>
            {
                Self::Divisible {
                    longest: longest(),
                    may_lack_start: true,
                }
            }
            ModelWrapper::Unigram(model) if !model.byte_fallback() => {
                // SentencePiece's scores are 32-bit floats, which add up exactly in 64 bits.
                let is_short = |x: f64| (x - f64::from(x as f32)).abs() <= x.abs() * 1e-15;
                let lengths = model.iter().map(|(token, _)| token.len());
                Self::Divisible {
                    longest: lengths.max().unwrap_or(0),
                    may_lack_start: model.iter().all(|&(_, score)| is_short(score)),
                }
            }
            _ => Self::Indivisible,
        }
    }
}

/// A word at a cut, with its tokens as if it were whole. Positions are bytes of `text`.
pub struct CutWord<'a> {
    pub model: &'a ModelWrapper,
    pub rule: &'a Words,
    pub text: &'a str,
    pub tokens: &'a [Token],
    /// The part of `text` that the true word has too.
    pub known: Range<usize>,
}

impl CutWord<'_> {
    /// The tokens that start before this are the true word's, whatever follows the known part. One
    /// that reaches it may be longer.
    pub fn certain_until(&self) -> Option<usize> {
        let longest = match *self.rule {
            Words::UnknownIfOver(most) => return self.is_over(most).then_some(self.known.end),
            Words::Divisible { longest, .. } => longest,
            Words::Indivisible => return None,
        };
        let point = self.known.end.checked_sub(longest + 1)?;
        let point = self.text.floor_char_boundary(point);
        let ends = self.tokens_across(point, longest)?.map(|token| token.end);
        let before = |token: &Token| token.offsets.1 + self.depth(longest) < point;
        let tokens = &self.tokens[self.tokens.partition_point(before)..];
        let start = tokens.first()?.offsets.0;
        let mut until = point;
        for end in edges(ends, point) {
            let other = self.tokenize(start..end)?;
            if let Some((a, b)) = first_difference(tokens.iter().zip(&other)) {
                let shorter = a.offsets.1.min(b.offsets.1);
                until = until.min(if a.id == b.id { shorter } else { a.offsets.0 });
            }
            if until <= start {
                return None;
            }
        }
        Some(until)
    }

    /// The same from the other side: the tokens that end after this are the true word's.
    pub fn certain_from(&self) -> Option<usize> {
        let longest = match *self.rule {
            Words::UnknownIfOver(most) => return self.is_over(most).then_some(self.known.start),
            Words::Divisible {
                longest,
                may_lack_start: true,
            } => longest,
            _ => return None,
        };
        let point = self.text.ceil_char_boundary(self.known.start + longest + 1);
        let starts = self.tokens_across(point, longest)?.map(|token| token.start);
        let near = |token: &Token| token.offsets.0 <= point + self.depth(longest);
        let tokens = &self.tokens[..self.tokens.partition_point(near)];
        let end = tokens.last()?.offsets.1;
        let mut from = self.text.ceil_char_boundary(point + SETTLING_BYTES);
        for start in edges(starts, point) {
            let other = self.tokenize(start..end)?;
            if let Some((a, b)) = first_difference(tokens.iter().rev().zip(other.iter().rev())) {
                let shorter = a.offsets.0.max(b.offsets.0);
                from = from.max(if a.id == b.id { shorter } else { a.offsets.1 });
            }
            if from >= end {
                return None;
            }
        }
        Some(from)
    }

    /// How many bytes from a point the word is tokenized again. BPE's tokens are right if each two
    /// neighbours are, so it is enough that every trial agrees on the farthest of them.
    fn depth(&self, longest: usize) -> usize {
        match self.model {
            ModelWrapper::BPE(_) => 1024 + 4 * longest,
            _ => self.text.len(),
        }
    }

    fn is_over(&self, characters: usize) -> bool {
        self.text[self.known.clone()].chars().count() > characters
    }

    /// The places of the vocabulary's tokens that have `point` inside them. None if the known part
    /// is too short to tell.
    fn tokens_across(
        &self,
        point: usize,
        longest: usize,
    ) -> Option<impl Iterator<Item = Range<usize>>> {
        let is_known = self.known.start + longest < point && point + longest < self.known.end;
        let places = (point.checked_sub(longest)?..point)
            .flat_map(move |start| (point + 1..=start + longest).map(move |end| start..end));
        let is_token = |text| self.model.token_to_id(text).is_some();
        is_known.then(|| places.filter(move |at| self.text.get(at.clone()).is_some_and(is_token)))
    }

    /// None if the model leaves out a character that it does not know, as BPE may.
    fn tokenize(&self, part: Range<usize>) -> Option<Vec<Token>> {
        let text = &self.text[part.clone()];
        let mut tokens = match self.model {
            // Only the word's own end gets the suffix, so a noncharacter takes it here.
            ModelWrapper::BPE(model)
                if !is_unset(&model.end_of_word_suffix) && part.end < self.text.len() =>
            {
                let mut tokens = model.tokenize(&format!("{text}{}", char::MAX)).ok()?;
                tokens.pop_if(|last| last.offsets.0 == text.len());
                tokens
            }
            model => model.tokenize(text).ok()?,
        };
        for Token { offsets, .. } in &mut tokens {
            *offsets = (offsets.0 + part.start, offsets.1 + part.start);
        }
        (tokens.last()?.offsets.1 == part.end).then_some(tokens)
    }
}

fn is_unset(affix: &Option<String>) -> bool {
    affix.as_deref().unwrap_or_default().is_empty()
}

fn edges(others: impl Iterator<Item = usize>, point: usize) -> BTreeSet<usize> {
    others.chain([point]).collect()
}

fn first_difference<'a>(
    mut pairs: impl Iterator<Item = (&'a Token, &'a Token)>,
) -> Option<(&'a Token, &'a Token)> {
    pairs.find(|(a, b)| (a.id, a.offsets) != (b.id, b.offsets))
}
