//! The free axes: at which sizes to trace, and what the traces' numbers are as functions of them.

pub(crate) mod expression;
pub(crate) mod formulas;
pub(crate) mod survey;

use std::fmt;

/// The sizes that a free axis may have. The server refuses any other.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// Its name among the inputs' axes.
    pub name: String,
    /// The least size.
    pub least: usize,
    /// The greatest size.
    pub greatest: usize,
    /// Every size is a multiple of this.
    pub multiple_of: usize,
}

impl Axis {
    /// Each size, in ascending order.
    pub(crate) fn sizes(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let step = self.multiple_of;
        (self.least / step..=self.greatest / step).map(move |count| count * step)
    }

    pub(crate) fn count(&self) -> usize {
        (self.greatest - self.least) / self.multiple_of + 1
    }

    /// The allowed size at or below `size`, or else the least.
    pub(crate) fn nearest(&self, size: usize) -> usize {
        (size - size % self.multiple_of).clamp(self.least, self.greatest)
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {} to {}", self.name, self.least, self.greatest)?;
        match self.multiple_of {
            1 => Ok(()),
            step => write!(f, ", in multiples of {step}"),
        }
    }
}

/// A free axis as the user gave it.
#[derive(Clone, Default)]
pub(crate) struct Stated {
    pub name: String,
    pub sample: usize,
    pub least: Option<usize>,
    pub greatest: Option<usize>,
    pub multiple_of: Option<usize>,
}

/// A size for each free axis.
pub(crate) type Point = Vec<usize>;

/// A point, for messages.
pub(crate) fn label<'a>(axes: impl Iterator<Item = &'a String>, point: &[usize]) -> String {
    let sizes: Vec<_> = axes
        .zip(point)
        .map(|(axis, size)| format!("{axis} = {size}"))
        .collect();
    match sizes.is_empty() {
        true => "the samples' sizes".to_owned(),
        false => sizes.join(", "),
    }
}

/// One number, as it is in each trace. The first trace is the samples'.
pub(crate) type Series = Vec<i64>;

/// The value that a series always has, if it has only one.
pub(crate) fn fixed(series: &[i64]) -> Option<i64> {
    let first = series[0];
    series.iter().all(|&value| value == first).then_some(first)
}

/// Combines two series, trace by trace.
pub(crate) fn zip(a: &[i64], b: &[i64], combine: impl Fn(i64, i64) -> i64) -> Series {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}
