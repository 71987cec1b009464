//! Finds a text's tokens in bounded memory, and reads no more of the text than is needed.

mod excerpt;
mod reach;
mod reader;
mod words;

use std::ops::Range;

use tokenizers::{Token, Tokenizer};

pub use reader::Reader;

/// The most text that the crate is given at once. It takes a few hundred bytes for each.
const MOST_EXCERPT_BYTES: usize = 64 << 10;

pub struct Scanner {
    pub backend: Tokenizer,
    reach: reach::Reach,
    words: words::Words,
}

/// A token of a text.
#[derive(Clone, Copy)]
pub struct Piece {
    pub id: u32,
    pub start: usize,
    pub end: usize,
    pub starts_word: bool,
    /// How many spaces its spelling starts and ends with.
    pub spaces: [u32; 2],
}

impl Piece {
    fn new(token: &Token, place: Range<usize>, starts_word: bool) -> Self {
        // Byte-level BPE spells a space as Ġ.
        let is_space = |c: &char| *c == 'Ġ' || c.is_whitespace();
        let leading = token.value.chars().take_while(is_space).count();
        let trailing = token.value.chars().rev().take_while(is_space).count();
        Self {
            id: token.id,
            start: place.start,
            end: place.end,
            starts_word,
            spaces: [leading as u32, trailing as u32],
        }
    }
}
