//! The manifest's `image`, which lets a model take photos.

use std::collections::BTreeMap;
use std::fmt;

/// How the server turns a JPEG or PNG file into the model's input, and what its output means.
///
/// A photo is turned upright, converted to RGB, resized, cropped, divided by 255 and normalized, in
/// that order, whatever the order of the calls. The input is [batch, channel, height, width].
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    /// The lines of the block, by the setting that they belong to.
    settings: BTreeMap<&'static str, String>,
    labels: Vec<String>,
}

/// How a photo is resized. These are Pillow's filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Filter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

/// What turns a classifier's output into scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// For logits, of which one label is right.
    Softmax,
    /// For logits, of which any number are.
    Sigmoid,
    /// For an output that holds scores already.
    Identity,
}

impl Image {
    /// For a model whose output is [batch, width].
    pub fn embed() -> Self {
        Self {
            settings: BTreeMap::from([("task", "task: EMBED".to_owned())]),
            labels: Vec::new(),
        }
    }

    /// For a model whose output is [batch, labels].
    pub fn classify(labels: impl IntoIterator<Item: ToString>, activation: Activation) -> Self {
        let labels = labels.into_iter().map(|label| label.to_string()).collect();
        let lines = format!("task: CLASSIFY activation: {}", constant(activation));
        let settings = BTreeMap::from([("task", lines)]);
        Self { settings, labels }
    }

    /// Chooses among several outputs.
    pub fn output(self, name: &str) -> Self {
        self.set("output", format!("output: {}", literal(name)))
    }

    /// Converts to grey. The input is then [batch, 1, height, width] or [batch, height, width].
    pub fn grey(self) -> Self {
        self.set("color", "color: GREY".to_owned())
    }

    /// Orders the channels as OpenCV does.
    pub fn bgr(self) -> Self {
        self.set("color", "color: BGR".to_owned())
    }

    /// For an input of [batch, height, width, channel].
    pub fn channels_last(self) -> Self {
        self.set("channels_last", "channels_last: true".to_owned())
    }

    /// Resizes to this size, whatever the photo's proportion.
    pub fn resize(self, height: usize, width: usize, filter: Filter) -> Self {
        let size = format!("size {{ height: {height} width: {width} }}");
        self.set("resize", format!("{size} filter: {}", constant(filter)))
    }

    /// Resizes the shorter side to `length`, and keeps the proportion.
    pub fn shortest_edge(self, length: usize, filter: Filter) -> Self {
        let lines = format!("shortest_edge: {length} filter: {}", constant(filter));
        self.set("resize", lines)
    }

    /// Keeps the middle.
    pub fn crop(self, height: usize, width: usize) -> Self {
        let lines = format!("crop {{ height: {height} width: {width} }}");
        self.set("crop", lines)
    }

    /// Rounds half of the crop's odd margin to even, as torchvision does, and not down.
    pub fn round_crop(self) -> Self {
        self.set("round_crop", "round_crop: true".to_owned())
    }

    /// Multiplies each byte by `factor`, in place of 1 / 255.
    pub fn rescale(self, factor: f64) -> Self {
        self.set("rescale", format!("rescale: {factor:?}"))
    }

    /// Gives `(x - mean) / std`. Each has one number, or one for each channel.
    pub fn normalize(self, mean: &[f32], std: &[f32]) -> Self {
        self.set("normalize", format!("mean: {mean:?} std: {std:?}"))
    }

    fn set(mut self, setting: &'static str, lines: String) -> Self {
        self.settings.insert(setting, lines);
        self
    }
}

/// The block, as a manifest has it.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "image {{")?;
        for lines in self.settings.values() {
            writeln!(f, "  {lines}")?;
        }
        for label in &self.labels {
            writeln!(f, "  labels: {}", literal(label))?;
        }
        writeln!(f, "}}")
    }
}

fn constant(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_uppercase()
}

/// Protobuf's text format lacks Rust's `\u{..}`.
fn literal(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}
