//! Tokenizes a part of a text, and finds which of its tokens the whole text has too.

use std::ops::Range;

use tokenizers::normalizer::Range as Bytes;
use tokenizers::{
    Model, NormalizedString, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    Token, Tokenizer,
};

use super::reach::{Aligned, Reach};
use super::words::{CutWord, Words};
use super::{MOST_EXCERPT_BYTES, Piece, Scanner};
use crate::error::Result;

/// A normalizer can make a text eleven times as long, and the later steps take the memory.
const MOST_NORMALIZED_BYTES: usize = 3 * MOST_EXCERPT_BYTES;

/// Positions are bytes of the whole text.
pub struct Excerpt {
    pub pieces: Vec<Piece>,
    /// A piece that overlaps this is the whole text's, though its edge outside may not be. It is
    /// empty or reversed if none is.
    pub certain: Range<usize>,
}

impl Scanner {
    pub fn new(backend: Tokenizer) -> Self {
        Self {
            reach: Reach::of(&backend),
            words: Words::of(&backend),
            backend,
        }
    }

    /// None if `part` is too long once it is normalized.
    pub(super) fn excerpt(&self, whole: &str, part: Range<usize>) -> Result<Option<Excerpt>> {
        let text = &whole[part.clone()];
        let (cut_before, cut_after) = (part.start > 0, part.end < whole.len());
        let mut words = self.normalize(text, cut_before || cut_after);
        let splits = words.get_splits(OffsetReferential::Original, OffsetType::Byte);
        if splits.iter().map(|split| split.0.len()).sum::<usize>() > MOST_NORMALIZED_BYTES {
            return Ok(None);
        }

        let mut known = 0..text.len();
        if cut_before {
            let margin = self.reach.margin_at_start(&self.backend, text, &splits);
            known.start = margin.unwrap_or(text.len());
        }
        if cut_after {
            let margin = self.reach.margin(&self.backend, text.chars().rev());
            known.end -= margin.unwrap_or(text.len());
        }
        drop(splits);
        if let Some(pre_tokenizer) = self.backend.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        let mut excerpt = self.tokenize(words, &known)?;
        for piece in &mut excerpt.pieces {
            piece.start += part.start;
            piece.end += part.start;
        }
        excerpt.certain = excerpt.certain.start + part.start..excerpt.certain.end + part.start;
        Ok(Some(excerpt))
    }

    /// Also splits off the added tokens.
    fn normalize(&self, text: &str, is_cut: bool) -> PreTokenizedString {
        let added = self.backend.get_added_vocabulary();
        let normalizer = self.backend.get_normalizer();
        match is_cut {
            true => added.extract_and_normalize(normalizer.map(Aligned).as_ref(), text),
            false => added.extract_and_normalize(normalizer, text),
        }
    }

    /// Consumes each word in turn, which takes far less memory than the crate's own Encoding.
    fn tokenize(&self, mut words: PreTokenizedString, known: &Range<usize>) -> Result<Excerpt> {
        let splits = words.get_splits(OffsetReferential::Original, OffsetType::Byte);
        let added = splits.into_iter().enumerate();
        let added = added.filter_map(|(index, (_, (start, end), tokens))| {
            Some((
                index,
                Piece::new(tokens.as_ref()?.first()?, start..end, true),
            ))
        });
        let mut added = added.collect::<Vec<_>>().into_iter().peekable();

        let mut pieces = Vec::new();
        let mut certain = known.clone();
        words.split(|index, word| {
            while let Some((_, piece)) = added.next_if(|(at, _)| *at < index) {
                pieces.push(piece);
            }
            let tokens = self.backend.get_model().tokenize(word.get())?;
            for (i, token) in tokens.iter().enumerate() {
                let place = original(&word, token.offsets.0..token.offsets.1);
                pieces.push(Piece::new(token, place, i == 0));
            }
            self.narrow(&mut certain, known, &word, &tokens);
            Ok(None::<NormalizedString>)
        })?;
        pieces.extend(added.map(|(_, piece)| piece));
        Ok(Excerpt { pieces, certain })
    }

    /// Takes out of `certain` the tokens of `word` that depend on the text outside `known`.
    fn narrow(
        &self,
        certain: &mut Range<usize>,
        known: &Range<usize>,
        word: &NormalizedString,
        tokens: &[Token],
    ) {
        let (start, end) = word.offsets_original();
        let crosses = |edge| start < edge && edge < end;
        if known.is_empty() || !(crosses(known.start) || crosses(known.end)) {
            return;
        }
        let inside = known.start.max(start) - start..known.end.min(end) - start;
        let cut = CutWord {
            model: self.backend.get_model(),
            rule: &self.words,
            text: word.get(),
            tokens,
            known: word
                .convert_offsets(Bytes::Original(inside))
                .filter(|inside| word.get().get(inside.clone()).is_some())
                .unwrap_or_default(),
        };
        if crosses(known.start) {
            let from = cut.certain_from().filter(|&from| from > 0);
            let from = from.map_or(end, |from| original(word, from - 1..from).end);
            certain.start = certain.start.max(from);
        }
        if crosses(known.end) && certain.start < end {
            let until = cut.certain_until().filter(|&until| until < word.len());
            let until = until.map_or(start, |until| original(word, until..until + 1).start);
            certain.end = certain.end.min(until);
        }
    }
}

/// Where the bytes `part` of a normalized word came from.
fn original(word: &NormalizedString, part: Range<usize>) -> Range<usize> {
    let start = word.offsets_original().0;
    let place = word.convert_offsets(Bytes::Normalized(part.clone()));
    place.map_or(part, |place| start + place.start..start + place.end)
}
