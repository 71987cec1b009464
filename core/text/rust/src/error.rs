//! Errors, with the codes of `absl::Status`.

use std::fmt::Display;

#[derive(Clone, Copy)]
pub enum Code {
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
}

pub struct Error {
    pub code: Code,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// For a text or a file that is wrong.
pub fn invalid(message: impl Display) -> Error {
    Error {
        code: Code::InvalidArgument,
        message: message.to_string(),
    }
}

/// For a folder that transformers may load, but that cannot be followed exactly here.
pub fn unsupported(message: impl Display) -> Error {
    Error {
        code: Code::Unimplemented,
        message: message.to_string(),
    }
}

impl From<tokenizers::Error> for Error {
    fn from(error: tokenizers::Error) -> Self {
        invalid(format!("the tokenizer failed: {error}"))
    }
}

pub trait About<T> {
    /// Makes a library's error one about `subject`.
    fn about(self, subject: &str) -> Result<T>;
}

impl<T, E: Display> About<T> for std::result::Result<T, E> {
    fn about(self, subject: &str) -> Result<T> {
        self.map_err(|error| invalid(format!("{subject}: {error}")))
    }
}
