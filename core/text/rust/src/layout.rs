//! Puts the tokens of a text or a pair among the special tokens, as the post-processor does.

use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Tokenizer};

use crate::error::{Result, unsupported};
use crate::scan::Piece;

/// `KilnToken` of interface.h.
#[repr(C)]
pub struct Token {
    id: u32,
    type_id: u32,
    text: i32,
    word: i32,
    start: u32,
    end: u32,
}

/// Consecutive pieces of one text.
pub struct Run<'a> {
    pub text: &'a str,
    pub pieces: &'a [Piece],
    pub first_word: i32,
}

#[derive(Clone, Copy)]
enum Slot {
    Special { id: u32, type_id: u32 },
    Text { index: usize, type_id: u32 },
}

pub struct Layout {
    /// By the number of texts less one, and by whether special tokens are added.
    slots: [[Vec<Slot>; 2]; 2],
    /// For each step that trims spaces from offsets, whether it keeps one before the first token.
    trims: Vec<bool>,
}

impl Layout {
    /// Learns it from what the post-processor makes of texts of one token.
    pub fn of(backend: &Tokenizer, gives_type_ids: bool) -> Result<Self> {
        let stand_in = |index: u32| {
            let token = tokenizers::Token::new(u32::MAX - index, String::new(), (0, 0));
            Encoding::from_tokens(vec![token], index)
        };
        let slots = |is_pair: bool, add_special: bool| -> Result<Vec<Slot>> {
            let (first, second) = (stand_in(0), is_pair.then(|| stand_in(1)));
            let all = match backend.get_post_processor() {
                Some(processor) => processor.process(first, second, add_special)?,
                None => Encoding::merge([first].into_iter().chain(second), false),
            };
            let slots = all.get_ids().iter().zip(all.get_type_ids());
            let slots = slots.map(|(&id, &type_id)| {
                let type_id = if gives_type_ids { type_id } else { 0 };
                match (u32::MAX - id) as usize {
                    index if index <= usize::from(is_pair) => Slot::Text { index, type_id },
                    _ => Slot::Special { id, type_id },
                }
            });
            Ok(slots.collect())
        };
        let both = |is_pair| Result::Ok([slots(is_pair, false)?, slots(is_pair, true)?]);
        let layout = Self {
            slots: [both(false)?, both(true)?],
            trims: backend.get_post_processor().map_or(Vec::new(), trims),
        };
        layout.check()?;
        Ok(layout)
    }

    /// The limit on tokens and the types of `Tokens` rely on this.
    fn check(&self) -> Result<()> {
        for (last, both) in self.slots.iter().enumerate() {
            let (mut texts, mut fits) = (Vec::new(), true);
            for slot in &both[1] {
                fits &= match *slot {
                    Slot::Special { id, type_id } => id < 1 << 31 && type_id < 256,
                    Slot::Text { index, type_id } => {
                        texts.push(index);
                        type_id < 256
                    }
                };
            }
            texts.sort_unstable();
            if !fits || !texts.into_iter().eq(0..=last) {
                return Err(unsupported(
                    "tokenizer.json: post_processor must use each text once, with ids below 2^31 \
                     and type ids below 256",
                ));
            }
        }
        Ok(())
    }

    pub fn special_count(&self, texts: usize, add_special: bool) -> usize {
        self.slots[texts - 1][usize::from(add_special)].len() - texts
    }

    pub fn arrange(&self, runs: &[Run], add_special: bool) -> Vec<Token> {
        let slots = &self.slots[runs.len() - 1][usize::from(add_special)];
        let count: usize = runs.iter().map(|run| run.pieces.len()).sum();
        let mut tokens = Vec::with_capacity(count + slots.len());
        for &slot in slots {
            match slot {
                Slot::Special { id, type_id } => tokens.push(Token {
                    id,
                    type_id,
                    text: -1,
                    word: -1,
                    start: 0,
                    end: 0,
                }),
                Slot::Text { index, type_id } => {
                    let run = &runs[index];
                    let mut word = run.first_word;
                    for (i, piece) in run.pieces.iter().enumerate() {
                        word += i32::from(i > 0 && piece.starts_word);
                        let (start, end) = self.place(run.text, piece, i == 0);
                        tokens.push(Token {
                            id: piece.id,
                            type_id,
                            text: index as i32,
                            word,
                            start: start as u32,
                            end: end as u32,
                        });
                    }
                }
            }
        }
        tokens
    }

    /// Trims by characters, as transformers does. The crate would trim that many bytes.
    fn place(&self, text: &str, piece: &Piece, is_first: bool) -> (usize, usize) {
        let mut start = text.floor_char_boundary(piece.start);
        let mut end = text.floor_char_boundary(piece.end).max(start);
        let [leading, trailing] = piece.spaces.map(|count| count as usize);
        for &keeps_one in &self.trims {
            if !(keeps_one && leading == 1 && (is_first || start == 0)) {
                let spaces = text[start..end].chars().take(leading);
                start += spaces.map(char::len_utf8).sum::<usize>();
            }
            if text[..end].chars().take(trailing).count() == trailing {
                let spaces = text[start..end].chars().rev().take(trailing);
                end -= spaces.map(char::len_utf8).sum::<usize>();
            }
        }
        (start, end)
    }
}

fn trims(processor: &PostProcessorWrapper) -> Vec<bool> {
    match processor {
        PostProcessorWrapper::Roberta(step) if step.trim_offsets => vec![step.add_prefix_space],
        PostProcessorWrapper::ByteLevel(step) if step.trim_offsets => vec![step.add_prefix_space],
        PostProcessorWrapper::Sequence(steps) => steps.as_ref().iter().flat_map(trims).collect(),
        _ => Vec::new(),
    }
}
