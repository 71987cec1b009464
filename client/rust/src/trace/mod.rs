//! What `forward` did at one set of sizes.

pub(crate) mod capture;
pub(crate) mod merge;
mod products;
mod tidy;
mod translate;

use std::rc::Rc;

use burn::tensor::{DType, TensorData};

pub(crate) use capture::Tracer;

use crate::error::{Error, Result};

/// An operation, without the numbers that may change with the sizes. A name is that of Kiln's op.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Input(usize),
    Weight(usize),
    /// A tensor that `forward` or a field of the module supplies from the host.
    Data,
    /// A tensor full of its scalar.
    Fill,

    Unary(&'static str),
    Binary(&'static str),
    /// A binary op with its scalar.
    WithScalar(&'static str),
    /// An op whose only attribute is its axis.
    Along(&'static str, usize),
    /// Reduces these axes, or else the whole tensor.
    Reduce(&'static str, Option<Vec<usize>>),
    /// An op that needs only to be written down. `output` is empty for the first.
    Plain {
        text: String,
        ports: &'static [&'static str],
        output: &'static str,
    },
    MaskFill,
    /// Has a scalar for each of these attributes.
    Clamp(&'static [&'static str]),
    Cast,

    Reshape,
    Expand,
    Transpose([usize; 2]),
    Cat(usize),
    /// Its size is the number of copies along this axis.
    Repeat(usize),
    /// Has a step for each axis. Its sizes are each axis's start and end.
    Slice(Vec<i64>),
    /// As `Slice`.
    SliceAssign(Vec<i64>),
    /// Has a mode. Its sizes are each axis's padding before and after.
    Pad(&'static str),

    /// Its inputs are x, the weight and perhaps the bias.
    Linear,
    /// Its inputs after the first are the first so many of `weights`.
    Layer {
        name: &'static str,
        attributes: String,
        weights: &'static [&'static str],
    },
    /// Its sizes are each spatial axis's padding before and after.
    Conv {
        stride: Vec<usize>,
        dilation: Vec<usize>,
        groups: usize,
    },
    /// Its sizes are each spatial axis's kernel size, stride and padding.
    Pool(Pool),
    AdaptiveAvgPool,
    /// Has these attributes.
    Interpolate(String),
    Prelu,
    /// Its inputs are the query, key, value, mask and bias. Its scalar is the scale.
    Attention {
        masked: bool,
        biased: bool,
        causal: bool,
        softcap: Option<f64>,
    },
    /// Its inputs are those of `ports`, and then the module's weights.
    Recurrent {
        text: String,
        ports: &'static [&'static str],
        output: &'static str,
    },

    /// Describes what cannot be exported. It does no harm unless an output depends on it.
    Unsupported(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pool {
    pub kind: PoolKind,
    pub ceil_mode: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PoolKind {
    Max { dilation: Vec<usize> },
    Average { count_include_pad: bool },
}

impl Op {
    /// Whether code tends to skip it at the sizes at which it would do nothing, as Burn's `repeat`
    /// does for a batch of one.
    fn is_skippable(&self) -> bool {
        match self {
            Self::Slice(steps) => steps.iter().all(|&step| step == 1),
            _ => matches!(self, Self::Repeat(_) | Self::Pad(_) | Self::Interpolate(_)),
        }
    }

    /// For messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Unary(name)
            | Self::Binary(name)
            | Self::Reduce(name, _)
            | Self::Layer { name, .. } => (*name).to_owned(),
            Self::WithScalar(name) => format!("{name}_scalar"),
            Self::Along(name, dim) => format!("{name}({dim})"),
            Self::Plain { text, .. } | Self::Recurrent { text, .. } => text.clone(),
            Self::Data => "from_data".to_owned(),
            Self::Fill => "full".to_owned(),
            Self::MaskFill => "mask_fill".to_owned(),
            Self::Slice(_) => "slice".to_owned(),
            Self::SliceAssign(_) => "slice_assign".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Float(f64),
    Integer(i64),
}

impl Scalar {
    pub fn real(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Float(value) => (value == value as i64 as f64).then_some(value as i64),
            Self::Integer(value) => Some(value),
        }
    }
}

/// By bits, so that NaN equals itself.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.real().to_bits() == other.real().to_bits() && self.integer() == other.integer()
    }
}

/// An operation, and the one tensor that it makes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub op: Op,
    /// Earlier steps.
    pub inputs: Vec<usize>,
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub sizes: Vec<i64>,
    pub scalars: Vec<Scalar>,
    pub data: Option<Constant>,
}

/// The tensor of an `Op::Data`.
#[derive(Clone, Debug)]
pub(crate) struct Constant(pub Rc<TensorData>);

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.0, &other.0);
        Rc::ptr_eq(a, b)
            || (a.dtype() == b.dtype() && a.shape() == b.shape() && a.as_bytes() == b.as_bytes())
    }
}

pub(crate) struct Trace {
    /// The sizes, for messages.
    pub label: String,
    /// Only those that an output depends on.
    pub steps: Vec<Step>,
    /// Each output's name and step.
    pub outputs: Vec<(String, usize)>,
    /// The size of the constants that the samples' trace lacks.
    pub own_bytes: usize,
}

impl Trace {
    /// A quick part of what `merge` checks.
    pub fn check_same_computation(&self, other: &Self) -> Result<()> {
        let [mut ours, mut theirs] = [self, other].map(|trace| {
            let ops = trace.steps.iter().map(|step| &step.op);
            ops.filter(|op| !op.is_skippable())
        });
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => return Ok(()),
                (a, b) if a != b => return Err(self.difference(a, other, b)),
                _ => {}
            }
        }
    }

    /// Takes the names and the shapes of the outputs that `forward` gave on real tensors.
    pub fn check_outputs(&self, computed: &[(String, Vec<usize>)]) -> Result<()> {
        let shape = |step: usize| {
            self.steps[step]
                .shape
                .iter()
                .map(|&size| size as usize)
                .collect()
        };
        let traced: Vec<_> = self
            .outputs
            .iter()
            .map(|(name, step)| (name.clone(), shape(*step)))
            .collect();
        match traced == computed {
            true => Ok(()),
            false => Err(Error::NotAGraph(format!(
                "returns {computed:?} for the samples, but {traced:?} when it is traced at their \
                 sizes"
            ))),
        }
    }

    fn difference(&self, ours: Option<&Op>, other: &Self, theirs: Option<&Op>) -> Error {
        let [a, b] = [ours, theirs].map(|op| op.map_or("nothing more".to_owned(), Op::describe));
        let b = match a == b {
            true => format!("{b} of other operands"),
            false => b,
        };
        let (here, there) = (&self.label, &other.label);
        Error::OperationsDiffer(format!("{a} at {here}, but {b} at {there}"))
    }
}
