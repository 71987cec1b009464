//! The export: its arguments, and its stages in order.

use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};

use burn::module::Module;
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Tensor};

use crate::element::Element;
use crate::error::{Error, Result};
use crate::example::{self, Entry};
use crate::image::Image;
use crate::lower::{self, Lowered, Outcome};
use crate::model::Model;
use crate::old_burn::{self, Minor};
use crate::signature::{self, Input, Limit};
use crate::sizes::Axis;
use crate::sizes::survey::Survey;
use crate::tensors::{self, Inputs, Output};
use crate::trace::Tracer;
use crate::trace::merge::merge;
use crate::weights::{self, Weight};
use crate::{folder, panics};

/// Each round halves a range of doubtful formulas.
const ROUNDS: usize = 64;

/// Exports a module as a version that Kiln serves. See [the crate's example](crate).
#[must_use = "nothing is exported until `write` is called"]
pub struct Export<'a, M> {
    model: &'a M,
    options: Options,
}

#[derive(Default)]
struct Options {
    inputs: Vec<Result<Input>>,
    /// That of the first sample.
    device: Option<Device>,
    limits: Vec<(String, Limit)>,
    /// A version of Burn, and the example from it.
    old: Option<(String, PathBuf)>,
    image: Option<Image>,
}

/// What an export wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The sizes that the server will take for each free axis.
    pub axes: Vec<Axis>,
}

impl<'a, M: Module> Export<'a, M> {
    /// The model is not changed, and may be in training: the export is of `model.valid()`.
    pub fn new(model: &'a M) -> Self {
        let options = Options::default();
        Self { model, options }
    }

    /// Adds an input, with the type of `sample`. The samples become the version's example, so give
    /// real ones.
    ///
    /// `axes` names each free axis, and has `""` for one that keeps the sample's size. Axes of one
    /// name have one size. The server batches requests along `"batch"`.
    pub fn input<const D: usize, K: Basic>(
        mut self,
        name: &str,
        sample: Tensor<D, K>,
        axes: [&str; D],
    ) -> Self {
        self.options
            .device
            .get_or_insert(sample.device().without_autodiff());
        self.options
            .inputs
            .push(Input::new(name, sample.into_dispatch(), &axes));
        self
    }

    /// Limits a free axis, as in `1..=512` or `4..`. Both ends are traced. An end that is left open
    /// is found by trying sizes.
    pub fn bounds(mut self, axis: &str, sizes: impl RangeBounds<usize>) -> Self {
        let least = match sizes.start_bound() {
            Bound::Included(&size) => Some(size),
            Bound::Excluded(&size) => Some(size.saturating_add(1)),
            Bound::Unbounded => None,
        };
        let greatest = match sizes.end_bound() {
            Bound::Included(&size) => Some(size),
            Bound::Excluded(&size) => Some(size.saturating_sub(1)),
            Bound::Unbounded => None,
        };
        self.options
            .limits
            .push((axis.to_owned(), Limit::Bounds(least, greatest)));
        self
    }

    /// Limits a free axis to the multiples of `step`.
    pub fn multiple_of(mut self, axis: &str, step: usize) -> Self {
        self.options
            .limits
            .push((axis.to_owned(), Limit::MultipleOf(step)));
        self
    }

    /// Lets the model take photos. The server checks, as it loads the version, that `image` fits
    /// the input and the output.
    pub fn image(mut self, image: Image) -> Self {
        self.options.image = Some(image);
        self
    }

    /// Keeps the formulas of an older Burn, such as `"0.13"`.
    ///
    /// Today's Burn cannot compute that example, so `example` is a safetensors file from the old
    /// program, with each input and output under its name.
    pub fn trained_with(mut self, version: &str, example: impl Into<PathBuf>) -> Self {
        self.options.old = Some((version.to_owned(), example.into()));
        self
    }

    /// Traces `forward`, and writes the manifest, the weights and the example into `folder`, which
    /// must be new or empty.
    ///
    /// `forward` is called some hundreds of times with tensors that hold no data, and once with the
    /// samples. It must use the model that it is given, and create tensors on an input's device.
    pub fn write<O>(
        self,
        folder: impl AsRef<Path>,
        forward: impl Fn(&M, &Inputs) -> O,
    ) -> Result<Exported>
    where
        O: IntoIterator<Item = Output>,
    {
        let forward = |model: &M, inputs: &Inputs| forward(model, inputs).into_iter().collect();
        let weights = weights::collect(self.model)?;
        export(
            &(self.model, forward),
            weights,
            self.options,
            folder.as_ref(),
        )
    }
}

fn export(
    model: &dyn Model,
    weights: Vec<Weight>,
    options: Options,
    folder: &Path,
) -> Result<Exported> {
    folder::check_free(folder)?;
    let Some(device) = options.device else {
        return Err(Error::Argument("an export needs an input".to_owned()));
    };
    let inputs = options.inputs.into_iter().collect::<Result<Vec<_>>>()?;
    let axes = signature::free_axes(&inputs, &options.limits)?;
    let version = options
        .old
        .as_ref()
        .map(|(version, _)| Minor::parse(version))
        .transpose()?;

    let mut example = run(model, &inputs, &device)?;
    signature::check_names(example.iter().map(|entry| &entry.name), inputs.len())?;
    let outputs = &example[inputs.len()..];
    let types: Vec<_> = outputs.iter().map(|entry| entry.element).collect();
    let computed: Vec<_> = outputs
        .iter()
        .map(|entry| (entry.name.clone(), entry.data.shape().to_vec()))
        .collect();
    if let Some((_, file)) = &options.old {
        example::read_into(&mut example, file)?;
    }

    let tracer = Tracer::new(model, &weights, &inputs, &axes, &device);
    let mut survey = Survey::take(&tracer, &axes)?;
    survey.traces[0].check_outputs(&computed)?;
    let mut lowered = settle(&mut survey, &inputs, &types, &weights, version)?;
    if let Some(image) = options.image {
        lowered.manifest += &format!("\n{image}");
    }
    let axes = survey.axes;
    folder::write(folder, lowered, weights, &example)?;
    Ok(Exported { axes })
}

/// The samples, and what Burn computes from them.
fn run(model: &dyn Model, inputs: &[Input], device: &Device) -> Result<Vec<Entry>> {
    let samples = || {
        inputs
            .iter()
            .map(|input| (input.name.clone(), input.sample.clone()))
    };
    let outputs = panics::catch(|| {
        let tensors = samples().map(|(name, data)| (name, tensors::create(data, device)));
        let outputs = model.on(device, &mut |_, _, tensor| tensor)(&Inputs(tensors.collect()));
        let read = |output: Output| (output.name, tensors::read(output.tensor));
        outputs.into_iter().map(read).collect::<Vec<_>>()
    });
    let outputs = outputs.map_err(|message| Error::Failed {
        sizes: "the samples".to_owned(),
        message,
    })?;
    let entries = samples().chain(outputs).map(|(name, data)| {
        let element = Element::of(data.dtype(), || format!("the output {name:?}"))?;
        Ok(Entry {
            name,
            element,
            data,
        })
    });
    entries.collect()
}

/// Lowers the traces, and takes more of them until no formula is in doubt.
fn settle(
    survey: &mut Survey,
    inputs: &[Input],
    types: &[Element],
    weights: &[Weight],
    version: Option<Minor>,
) -> Result<Lowered> {
    for _ in 0..ROUNDS {
        let mut graph = merge(&survey.traces)?;
        if let Some(version) = version {
            old_burn::restore_formulas(&mut graph, version)?;
        }
        match lower::lower(&graph, inputs, types, weights, &survey.axes, &survey.points)? {
            Outcome::Done(lowered) => return Ok(lowered),
            Outcome::Doubts(points) => {
                for point in points {
                    survey.require(point)?;
                }
            }
        }
    }
    Err(Error::NoFormula("a size that forward rounds".to_owned()))
}
