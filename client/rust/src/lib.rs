//! Exports a [Burn](https://burn.dev) model as a version that Kiln serves.
//!
//! ```
//! use burn::prelude::*;
//! use kiln_burn::{Export, output};
//!
//! # let device = Device::default();
//! # let model = burn::nn::LinearConfig::new(8, 2).init(&device);
//! # let sample = Tensor::<2>::ones([3, 8], &device);
//! # let repository = tempfile::tempdir()?;
//! # let folder = repository.path().join("linear/1");
//! Export::new(&model)
//!     .input("x", sample, ["batch", ""])
//!     .write(folder, |model, inputs| [output("y", model.forward::<2>(inputs.get("x")))])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The export is exact, or it fails with an [`Error`] that says why. It traces `forward` at some
//! hundreds of sizes, lines the traces up as one graph, and writes each number that changes between
//! them as a function of the sizes.
//!
//! The feature `client` adds the module `client`, which calls a server.

#![warn(missing_docs)]

#[cfg(feature = "client")]
pub mod client;
mod element;
mod error;
mod example;
mod export;
mod folder;
mod image;
mod lower;
mod manifest;
mod model;
mod old_burn;
mod panics;
mod recurrent;
mod signature;
mod sizes;
mod tensors;
mod trace;
mod weights;

pub use error::Error;
pub use export::{Export, Exported};
pub use image::{Activation, Filter, Image};
pub use recurrent::{Recurrent, recurrent};
pub use sizes::Axis;
pub use tensors::{Inputs, Output, output};
