//! Reads a text's tokens from one end, an excerpt at a time.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::excerpt::Excerpt;
use super::{MOST_EXCERPT_BYTES, Piece, Scanner};
use crate::error::{Error, Result, invalid};

/// How far an excerpt reaches past what has been read, unless it must be longer to settle anything.
const STEP_BYTES: usize = 16 << 10;
/// How far an excerpt first reaches back into what has been read.
const OVERLAP_BYTES: usize = 512;

/// Inside a reader that goes backward, positions count from the text's end.
pub struct Reader<'a> {
    scanner: &'a Scanner,
    text: &'a str,
    backward: bool,
    most_bytes: usize,
    step: usize,
    /// The pieces that end before this have been found. None once all have.
    done: Option<usize>,
    /// The piece that lies across `done`. An unknown word may be longer than any excerpt.
    open: Option<Piece>,
    found: VecDeque<Piece>,
}

impl<'a> Reader<'a> {
    /// It fails rather than read more than `most_bytes`.
    pub fn new(scanner: &'a Scanner, text: &'a str, backward: bool, most_bytes: usize) -> Self {
        Self {
            scanner,
            text,
            backward,
            most_bytes,
            step: STEP_BYTES,
            done: Some(0),
            open: None,
            found: VecDeque::new(),
        }
    }

    /// Makes the first excerpt about as long as `count` tokens.
    pub fn expect(&mut self, count: usize) {
        self.step = count.saturating_mul(6).clamp(256, STEP_BYTES);
    }

    /// The next `count` pieces, or all that are left.
    pub fn take(&mut self, count: usize) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        while pieces.len() < count
            && let Some(piece) = self.read()?
        {
            pieces.push(piece);
        }
        Ok(pieces)
    }

    pub fn read(&mut self) -> Result<Option<Piece>> {
        while self.found.is_empty()
            && let Some(done) = self.done
        {
            self.advance(done)?;
        }
        Ok(self.found.pop_front().map(|piece| self.turned(piece)))
    }

    /// Tries longer and longer excerpts, until one settles some of the text after `done`.
    fn advance(&mut self, done: usize) -> Result<()> {
        let length = self.text.len();
        if done >= self.most_bytes {
            return Err(invalid(format!(
                "the text has {length} bytes, and its tokens depend on more than the {} that are \
                 tokenized",
                self.most_bytes
            )));
        }
        let (mut behind, mut ahead) = (OVERLAP_BYTES.min(done), self.step);
        if self.scanner.reach.unbounded_step.is_some() {
            if length > MOST_EXCERPT_BYTES {
                return Err(self.undecided(done));
            }
            ahead = length;
        }
        loop {
            let part = done - behind..length.min(done + ahead);
            let room = MOST_EXCERPT_BYTES - part.len();
            let excerpt = self.excerpt(part)?.ok_or_else(|| self.undecided(done))?;
            let ends = excerpt.certain.end == length;
            let (side, is_longest) = if !ends && excerpt.certain.end <= done {
                (&mut ahead, room == 0)
            } else if self.accept(excerpt, done) {
                self.step = STEP_BYTES.min(2 * self.step);
                return Ok(());
            } else {
                let is_longest = room == 0 || behind == done;
                (&mut behind, is_longest)
            };
            if is_longest {
                return Err(self.undecided(done));
            }
            *side += room.min(*side);
            behind = behind.min(done);
        }
    }

    /// Takes the certain pieces that end at `done` or later. False if the first of them starts
    /// where the excerpt is not certain.
    fn accept(&mut self, Excerpt { pieces, certain }: Excerpt, done: usize) -> bool {
        let mut pieces = VecDeque::from(pieces);
        pieces.drain(..pieces.partition_point(|piece| piece.end < done));
        if certain.start > 0 {
            let doubtful = pieces.partition_point(|piece| piece.start <= certain.start);
            if certain.start >= done || doubtful > usize::from(self.open.is_some()) {
                return false;
            }
            if let Some(open) = self.open {
                // An added token that takes the spaces beside it may lie before the excerpt.
                let is_open = |piece: &&mut Piece| piece.id == open.id && piece.start < done;
                let Some(piece) = pieces.front_mut().filter(is_open) else {
                    return false;
                };
                piece.start = open.start;
                if !self.backward {
                    piece.starts_word = open.starts_word;
                }
            }
        }
        self.done = (certain.end < self.text.len()).then_some(certain.end);
        if let Some(done) = self.done {
            let closed = pieces.partition_point(|piece| piece.end < done);
            self.open = pieces.get(closed).copied().filter(|open| open.start < done);
            pieces.truncate(closed);
        }
        self.found = pieces;
        true
    }

    fn excerpt(&self, part: Range<usize>) -> Result<Option<Excerpt>> {
        let Range { start, end } = self.turn(part);
        let part = self.text.floor_char_boundary(start)..self.text.ceil_char_boundary(end);
        let mut excerpt = self.scanner.excerpt(self.text, part)?;
        if let Some(Excerpt { pieces, certain }) = &mut excerpt
            && self.backward
        {
            pieces.reverse();
            for piece in pieces {
                *piece = self.turned(*piece);
            }
            *certain = self.turn(mem::take(certain));
        }
        Ok(excerpt)
    }

    /// Converts between the reader's positions and the text's.
    fn turn(&self, part: Range<usize>) -> Range<usize> {
        match self.backward {
            true => self.text.len() - part.end..self.text.len() - part.start,
            false => part,
        }
    }

    fn turned(&self, piece: Piece) -> Piece {
        let Range { start, end } = self.turn(piece.start..piece.end);
        Piece {
            start,
            end,
            ..piece
        }
    }

    fn undecided(&self, done: usize) -> Error {
        invalid(match self.scanner.reach.unbounded_step {
            Some(step) => format!(
                "the text has {} bytes, but a tokenizer with this {step} step takes at most \
                 {MOST_EXCERPT_BYTES}",
                self.text.len()
            ),
            None => format!(
                "near byte {} the text has a word, or a run of spaces, marks or control \
                 characters, that is too long to tokenize; about {MOST_EXCERPT_BYTES} bytes is the \
                 most",
                self.turn(done..done).start
            ),
        })
    }
}
