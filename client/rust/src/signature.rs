//! The inputs and their free axes, as the user gave them, checked.

use std::collections::HashSet;

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{Shape, TensorData};

use crate::element::Element;
use crate::error::{Error, Result};
use crate::sizes::Stated;
use crate::tensors;

pub(crate) struct Input {
    pub name: String,
    pub element: Element,
    pub sample: TensorData,
    /// Empty for an axis of fixed size.
    pub axes: Vec<String>,
}

pub(crate) enum Limit {
    Bounds(Option<usize>, Option<usize>),
    MultipleOf(usize),
}

impl Input {
    pub fn new(name: &str, sample: DispatchTensor, axes: &[&str]) -> Result<Self> {
        check_name("an input", name)?;
        Ok(Self {
            name: name.to_owned(),
            element: Element::of(sample.dtype(), || format!("the input {name:?}"))?,
            sample: tensors::read(sample),
            axes: axes.iter().map(|&axis| axis.to_owned()).collect(),
        })
    }

    pub fn shape_at(&self, axes: &[Stated], point: &[usize]) -> Shape {
        let sizes = self
            .axes
            .iter()
            .zip(self.sample.shape().iter())
            .map(|(name, &size)| {
                (axes.iter().position(|axis| axis.name == *name)).map_or(size, |axis| point[axis])
            });
        sizes.collect::<Vec<_>>().into()
    }
}

pub(crate) fn free_axes(inputs: &[Input], limits: &[(String, Limit)]) -> Result<Vec<Stated>> {
    let mut axes: Vec<Stated> = Vec::new();
    let all = inputs
        .iter()
        .flat_map(|input| input.axes.iter().zip(input.sample.shape().iter()));
    for (name, &sample) in all.filter(|(name, _)| !name.is_empty()) {
        check_name("an axis", name)?;
        match axes.iter().find(|axis| axis.name == *name) {
            Some(axis) if axis.sample != sample => {
                let first = axis.sample;
                return Err(Error::Argument(format!(
                    "the axis {name:?} has the sizes {first} and {sample} in the samples"
                )));
            }
            Some(_) => {}
            None => axes.push(Stated {
                name: name.clone(),
                sample,
                ..Stated::default()
            }),
        }
    }

    for (name, limit) in limits {
        let Some(axis) = axes.iter_mut().find(|axis| axis.name == *name) else {
            return Err(Error::Argument(format!("no input has an axis {name:?}")));
        };
        let sample = axis.sample;
        let is_allowed = match *limit {
            Limit::Bounds(least, greatest) => {
                (axis.least, axis.greatest) = (least.map(|size| size.max(1)), greatest);
                (least.unwrap_or(0)..=greatest.unwrap_or(usize::MAX)).contains(&sample)
            }
            Limit::MultipleOf(step) => {
                axis.multiple_of = Some(step);
                sample.is_multiple_of(step)
            }
        };
        if !is_allowed {
            return Err(Error::Argument(format!(
                "the samples' size of {name:?}, {sample}, is not one that its limits allow"
            )));
        }
    }
    Ok(axes)
}

/// Takes the names of so many inputs, and then those of the outputs.
pub(crate) fn check_names<'a>(
    names: impl Iterator<Item = &'a String>,
    inputs: usize,
) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::Argument(format!(
                "the name of an output must be printable ASCII, not {name:?}"
            )));
        }
        if !seen.insert(name) {
            return Err(Error::Argument(format!(
                "two of the inputs and outputs are named {name:?}"
            )));
        }
    }
    match seen.len() > inputs {
        true => Ok(()),
        false => Err(Error::Argument("forward returns no output".to_owned())),
    }
}

/// Names appear in the manifest's size expressions, and beside those of its nodes.
fn check_name(what: &str, name: &str) -> Result<()> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match is_word && name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(()),
        false => Err(Error::Argument(format!(
            "the name of {what} must be ASCII letters, digits and underscores, and not begin with \
             a digit: {name:?}"
        ))),
    }
}
