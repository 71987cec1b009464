//! A tokenizer's files, and the memory that loading them may take.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use serde_json::{Map, Value};

use crate::error::{About, Code, Error, Result, invalid};

pub type Object = Map<String, Value>;

/// What a key or a value takes once it is parsed, beside its text.
const PARSED_BYTES: usize = 96;

pub struct Folder<'a> {
    path: &'a Path,
    most_bytes: usize,
    peak_bytes: Cell<usize>,
    held_bytes: Cell<usize>,
}

impl<'a> Folder<'a> {
    pub fn new(path: &'a Path, most_bytes: usize) -> Self {
        Self {
            path,
            most_bytes,
            peak_bytes: Cell::new(0),
            held_bytes: Cell::new(0),
        }
    }

    /// Call it before taking memory that is freed when the load ends.
    pub fn borrow(&self, bytes: usize) -> Result<()> {
        let peak = self.peak_bytes.get().saturating_add(bytes);
        self.peak_bytes.set(peak);
        if peak <= self.most_bytes {
            return Ok(());
        }
        Err(Error {
            code: Code::ResourceExhausted,
            message: format!(
                "loading the tokenizer takes at least {peak} bytes, but --max-model-bytes leaves {}",
                self.most_bytes
            ),
        })
    }

    /// Call it before taking memory that the tokenizer keeps.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.held_bytes.set(self.held_bytes.get() + bytes);
        self.borrow(bytes)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.get()
    }

    /// A dangling link counts, so that reading it reports the error.
    pub fn has(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }

    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.path.join(name);
        let metadata = path.metadata().about(name)?;
        if !metadata.is_file() {
            return Err(invalid(format!("{name} is not a regular file")));
        }
        self.borrow(metadata.len() as usize)?;
        fs::read(path).about(name)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let text = String::from_utf8(self.bytes(name)?);
        text.map_err(|error| {
            let at = error.utf8_error().valid_up_to();
            invalid(format!("{name} is not UTF-8 at byte {at}"))
        })
    }

    /// Without a byte order mark.
    pub fn json(&self, name: &str) -> Result<String> {
        let mut text = self.text(name)?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(text)
    }

    /// Empty if there is no such file.
    pub fn object(&self, name: &str) -> Result<Object> {
        if !self.has(name) {
            return Ok(Object::new());
        }
        self.parse(name, &without_infinities(&self.json(name)?))
    }

    /// Parses `json`, which is from the file `name`.
    pub fn parse<T: serde::de::DeserializeOwned>(&self, name: &str, json: &str) -> Result<T> {
        let values = json.bytes().filter(|c| b",:[{".contains(c)).count();
        self.borrow(json.len() + values * PARSED_BYTES)?;
        serde_json::from_str(json).about(name)
    }
}

/// Python writes `Infinity` and `NaN`, which are not JSON. No setting that counts here is a number.
fn without_infinities(json: &str) -> String {
    let mut result = String::with_capacity(json.len());
    let (mut rest, mut quoted, mut escaped) = (json, false, false);
    while let Some(c) = rest.chars().next() {
        let words = ["Infinity", "-Infinity", "NaN"];
        if !quoted && let Some(after) = words.iter().find_map(|word| rest.strip_prefix(word)) {
            result.push('0');
            rest = after;
            continue;
        }
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        result.push(c);
        rest = &rest[c.len_utf8()..];
    }
    result
}
