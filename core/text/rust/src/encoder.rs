//! Cuts texts to a limit, or into windows, as the crate's truncation does.

use crate::error::{Error, Result, invalid};
use crate::layout::{Layout, Run, Token};
use crate::scan::{Piece, Reader, Scanner};

/// `KilnEncodeOptions` of interface.h.
#[repr(C)]
pub struct Options {
    pub max_tokens: i64,
    pub has_max_tokens: bool,
    pub cut_left: bool,
    pub add_special_tokens: bool,
    pub origins: bool,
}

pub struct Encoder {
    pub scanner: Scanner,
    pub layout: Layout,
    /// The most bytes of one text that are read.
    pub most_text_bytes: usize,
    /// The most tokens that one call gives.
    pub most_tokens: usize,
}

impl Encoder {
    /// `texts` is one text or a pair. Also returns whether either was cut.
    pub fn encode(&self, texts: &[&str], options: &Options) -> Result<(Vec<Token>, bool)> {
        let add_special = options.add_special_tokens;
        let specials = self.layout.special_count(texts.len(), add_special);
        let most = self.most_tokens.saturating_sub(specials);
        let room = match options.has_max_tokens {
            true => room_beside(specials, options.max_tokens)?,
            false => usize::MAX,
        };
        let backward = options.cut_left && options.has_max_tokens;

        let mut readers = Vec::new();
        let mut found = Vec::new();
        for text in texts {
            let mut reader = self.reader(text, backward)?;
            // A text that is read in one excerpt has even the crate's wrong offsets: see Aligned.
            if !options.origins {
                reader.expect(room);
            }
            found.push(reader.take(room.min(most) + 1)?);
            readers.push(reader);
        }
        let count: usize = found.iter().map(Vec::len).sum();
        if count.min(room) > most {
            return Err(self.too_many_tokens());
        }
        if count > room {
            match &mut found[..] {
                [first, second] => share(room, [first, second], &mut readers)?,
                _ => found[0].truncate(room),
            }
        }
        if backward {
            found.iter_mut().for_each(|pieces| pieces.reverse());
        }
        let runs = texts.iter().zip(&found).map(|(text, pieces)| Run {
            text,
            pieces,
            first_word: 0,
        });
        let tokens = self.layout.arrange(&Vec::from_iter(runs), add_special);
        Ok((tokens, count > room))
    }

    /// Gives `take` each window, and whether there are others.
    pub fn encode_windows(
        &self,
        [question, passage]: [&str; 2],
        max_tokens: i64,
        overlap: i64,
        mut take: impl FnMut(&[Token], bool),
    ) -> Result<()> {
        let Ok(overlap) = usize::try_from(overlap) else {
            return Err(invalid(format!("the overlap is negative: {overlap}")));
        };
        let specials = self.layout.special_count(2, true);
        let room = room_beside(specials, max_tokens)?;
        let most = room.min(self.most_tokens);
        let asked = self.reader(question, false)?.take(most + 1)?;
        if asked.len() >= room {
            return Err(invalid(format!(
                "the question leaves no room for the passage in a window of {max_tokens} tokens"
            )));
        }
        let room = room - asked.len();
        let most = self.most_tokens.saturating_sub(asked.len());
        let pieces = self.reader(passage, false)?.take(most + 1)?;
        let beyond = pieces.len().saturating_sub(room);
        if beyond > 0 && room <= overlap {
            return Err(invalid(format!(
                "the question leaves {room} of a window's {max_tokens} tokens for the passage, \
                 but that must be more than the overlap of {overlap}"
            )));
        }
        let step = room.saturating_sub(overlap).max(1);
        let later = beyond.div_ceil(step);
        let repeated = (later + 1) * (specials + asked.len()) + later * overlap;
        if repeated + pieces.len() > self.most_tokens {
            return Err(self.too_many_tokens());
        }

        let mut first_word = 0;
        for start in (0..=later).map(|window| window * step) {
            let passed = pieces
                .iter()
                .take(start + 1)
                .skip(start.saturating_sub(step) + 1);
            first_word += passed.filter(|piece| piece.starts_word).count() as i32;
            let runs = [
                Run {
                    text: question,
                    pieces: &asked,
                    first_word: 0,
                },
                Run {
                    text: passage,
                    pieces: &pieces[start..pieces.len().min(start + room)],
                    first_word,
                },
            ];
            take(&self.layout.arrange(&runs, true), later > 0);
        }
        Ok(())
    }

    fn reader<'a>(&'a self, text: &'a str, backward: bool) -> Result<Reader<'a>> {
        if u32::try_from(text.len()).is_err() {
            return Err(invalid("a text must be shorter than 4 GiB"));
        }
        let most_bytes = self.most_text_bytes;
        Ok(Reader::new(&self.scanner, text, backward, most_bytes))
    }

    fn too_many_tokens(&self) -> Error {
        let most = self.most_tokens;
        invalid(format!("the text gives more than {most} tokens; split it"))
    }
}

fn room_beside(specials: usize, max_tokens: i64) -> Result<usize> {
    match usize::try_from(max_tokens) {
        Ok(most) if most > specials => Ok(most - specials),
        _ => Err(invalid(format!(
            "a limit of {max_tokens} tokens leaves no room beside {specials} special tokens"
        ))),
    }
}

/// Cuts the longer of a pair first. If both must be cut, the longer gets the odd token, and the
/// second if neither is. Each has been read to its end, or to one piece more than `room`.
fn share(room: usize, [first, second]: [&mut Vec<Piece>; 2], rest: &mut [Reader]) -> Result<()> {
    let shorter = first.len().min(second.len());
    let mut first_is_longer = first.len() > second.len();
    if shorter > room && room % 2 == 1 {
        first_is_longer = loop {
            match (rest[0].read()?, rest[1].read()?) {
                (Some(_), Some(_)) => {}
                (more, _) => break more.is_some(),
            }
        };
    }
    let (long, short) = match first_is_longer {
        true => (first, second),
        false => (second, first),
    };
    short.truncate(room / 2);
    long.truncate(room - short.len());
    Ok(())
}
