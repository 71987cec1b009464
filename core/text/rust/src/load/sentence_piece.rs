//! SentencePiece's .model file, which is a protobuf message. Only the fields that transformers uses
//! are read.

use std::str;

use tokenizers::normalizers::Precompiled;

use super::folder::Folder;
use super::vocabulary::hold_scored;
use crate::error::{Result, invalid, unsupported};

/// A value of `ModelProto.SentencePiece.Type`.
const CONTROL: u64 = 3;
/// A value of `TrainerSpec.ModelType`.
const UNIGRAM: u64 = 1;

pub struct SentencePiece {
    pub vocab: Vec<(String, f64)>,
    /// The tokens that no text spells, such as `<s>`.
    pub controls: Vec<String>,
    pub unknown_id: u32,
    pub character_map: Option<Precompiled>,
}

/// What is wrong with a file.
type Parsed<T> = std::result::Result<T, &'static str>;

impl SentencePiece {
    /// `own_name` is the name that the tokenizer's class gives the file.
    pub fn read(folder: &Folder, own_name: &str) -> Result<Self> {
        // transformers prefers this name in every class.
        let names = ["tokenizer.model", own_name];
        let Some(name) = names.into_iter().find(|name| folder.has(name)) else {
            let message = format!("the tokenizer's class needs tokenizer.json or {own_name}");
            return Err(unsupported(message));
        };
        let damaged = |why| invalid(format!("{name} is not a whole SentencePiece model: {why}"));
        let bytes = folder.bytes(name)?;
        let outline = Outline::of(&bytes).map_err(damaged)?;
        if outline.model_type != UNIGRAM {
            return Err(unsupported(format!(
                "{name}: the tokenizer's class is for a Unigram model, which is model_type \
                 {UNIGRAM}, but the file has model_type {}",
                outline.model_type
            )));
        }
        hold_scored(folder, outline.pieces, bytes.len())?;
        folder.borrow(2 * bytes.len())?;
        folder.hold(3 * outline.character_map.len())?;
        Self::parse(&bytes, &outline).map_err(damaged)
    }

    fn parse(bytes: &[u8], outline: &Outline) -> Parsed<Self> {
        if outline.unknown_id >= outline.pieces as u64 {
            return Err("its unk_id is not among its pieces");
        }
        let mut model = Self {
            vocab: Vec::with_capacity(outline.pieces),
            controls: Vec::new(),
            unknown_id: outline.unknown_id as u32,
            character_map: character_map(outline.character_map)?,
        };
        for field in Fields(bytes) {
            if let (1, Value::Bytes(piece)) = field? {
                model.add(piece)?;
            }
        }
        Ok(model)
    }

    fn add(&mut self, piece: &[u8]) -> Parsed<()> {
        let (mut text, mut score, mut is_control) = ("", 0.0, false);
        for field in Fields(piece) {
            match field? {
                (1, Value::Bytes(bytes)) => {
                    text = str::from_utf8(bytes).or(Err("a piece is not UTF-8"))?;
                }
                (2, Value::Float(value)) => score = value,
                (3, Value::Integer(kind)) => is_control = kind == CONTROL,
                _ => {}
            }
        }
        if text.is_empty() || !score.is_finite() {
            return Err("a piece is empty, or its score is not finite");
        }
        self.controls.extend(is_control.then(|| text.into()));
        self.vocab.push((text.into(), score.into()));
        Ok(())
    }
}

/// What can be read of a file without taking memory.
struct Outline<'a> {
    pieces: usize,
    model_type: u64,
    unknown_id: u64,
    character_map: &'a [u8],
}

impl<'a> Outline<'a> {
    fn of(bytes: &'a [u8]) -> Parsed<Self> {
        let (mut pieces, mut trainer, mut normalizer) = (0, None, None);
        for field in Fields(bytes) {
            match field? {
                (1, Value::Bytes(_)) => pieces += 1,
                (2, Value::Bytes(spec)) => trainer = Some(spec),
                (3, Value::Bytes(spec)) => normalizer = Some(spec),
                _ => {}
            }
        }
        let mut outline = Self {
            pieces,
            model_type: UNIGRAM,
            unknown_id: 0,
            character_map: &[],
        };
        // These follow the pieces, so a file that was cut between two fields lacks them.
        for field in Fields(trainer.ok_or("it has no trainer_spec")?) {
            match field? {
                (3, Value::Integer(kind)) => outline.model_type = kind,
                (40, Value::Integer(id)) => outline.unknown_id = id,
                _ => {}
            }
        }
        for field in Fields(normalizer.ok_or("it has no normalizer_spec")?) {
            if let (2, Value::Bytes(map)) = field? {
                outline.character_map = map;
            }
        }
        Ok(outline)
    }
}

fn character_map(bytes: &[u8]) -> Parsed<Option<Precompiled>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    // It starts with the size of its trie, which the crate allocates unchecked.
    let size = bytes.first_chunk().map(|size| u32::from_le_bytes(*size));
    let fits = size.is_some_and(|size| (4..bytes.len()).contains(&(size as usize)));
    let map = fits.then(|| Precompiled::from(bytes).ok()).flatten();
    map.map(Some).ok_or("its precompiled_charsmap is damaged")
}

enum Value<'a> {
    Integer(u64),
    Float(f32),
    Bytes(&'a [u8]),
    Other,
}

/// The numbers and values of a message's fields.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, count: u64) -> Parsed<&'a [u8]> {
        let taken = self.0.split_off(..count as usize);
        taken.ok_or("it ends inside a field")
    }

    fn integer(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("it is not a protobuf message")
    }

    fn field(&mut self) -> Parsed<(u64, Value<'a>)> {
        let tag = self.integer()?;
        let value = match tag & 7 {
            0 => Value::Integer(self.integer()?),
            1 => self.take(8).and(Ok(Value::Other))?,
            2 => {
                let size = self.integer()?;
                Value::Bytes(self.take(size)?)
            }
            5 => {
                let bytes = self.take(4)?.try_into().expect("it took four");
                Value::Float(f32::from_le_bytes(bytes))
            }
            _ => return Err("it is not a protobuf message"),
        };
        Ok((tag >> 3, value))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Parsed<(u64, Value<'a>)>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.field())
    }
}
