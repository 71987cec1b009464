//! Why an export fails.

use std::path::PathBuf;

/// Why an export was refused. Nothing has been written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The export's own arguments are wrong.
    #[error("{0}")]
    Argument(String),

    /// `forward` uses something that Kiln cannot compute.
    #[error("cannot export {0}")]
    Unsupported(String),

    /// What `forward` does depends on more than the sizes of its inputs.
    #[error("forward {0}")]
    NotAGraph(String),

    /// `forward` runs other operations at some sizes than at others.
    #[error(
        "forward runs different operations at different sizes: {0}. If it calls a recurrent \
         module, wrap the call in kiln_burn::recurrent. Otherwise give the axis bounds within \
         which forward does one thing, or fix its size"
    )]
    OperationsDiffer(String),

    /// A number or a constant changes with the sizes, in a way that no formula was found for.
    #[error(
        "{0} changes with the sizes, and no formula was found for it. Compute it with tensor \
         operations, or give its axis bounds that are at most 512 sizes apart, or fix the size"
    )]
    NoFormula(String),

    /// `forward` panicked at sizes that it must accept.
    #[error("forward fails at {sizes}: {message}")]
    Failed {
        /// The sizes of the free axes.
        sizes: String,
        /// The panic's message, and any advice.
        message: String,
    },

    /// A file could not be read or written.
    #[error("{}: {message}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        message: String,
    },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For `map_err`.
    pub(crate) fn at<E: ToString>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        |error| Self::File {
            path: path.into(),
            message: error.to_string(),
        }
    }
}
