//! Declaring a case, and exporting it.

use std::path::Path;

use burn::module::{ModuleMapper, Param};
use burn::nn::Relu;
use burn::prelude::*;
use burn::tensor::{DType, Distribution};
use kiln_burn::{Axis, Export, Exported, Inputs, Output, output};

use crate::Outcome;

/// How an input's values are drawn.
#[derive(Clone, Copy)]
pub enum Draw {
    Normal,
    /// Integers below this, of the device's own type.
    Below(usize),
    /// The same, as I64.
    Tokens(usize),
    /// True for about a third.
    Mask,
}

/// A name, and axes such as "batch length 16".
pub type Spec = (&'static str, Draw, &'static str);

/// Takes the folder, and the size of each free axis. If `free`, the axes stay so.
type Exporter = Box<dyn Fn(&Case, &Path, &dyn Fn(&str) -> usize, bool) -> Outcome<Exported>>;

pub struct Case {
    name: String,
    inputs: Vec<Spec>,
    bounds: Vec<(&'static str, usize, usize)>,
    /// The samples' size of each free axis but the batch. They are equal on purpose.
    sample: usize,
    exporter: Exporter,
}

#[derive(Default)]
pub struct Suite(Vec<Case>);

impl Suite {
    pub fn model<M: Module + 'static, const N: usize>(
        &mut self,
        name: &str,
        inputs: &[Spec],
        init: impl Fn(&Device) -> M + 'static,
        forward: impl Fn(&M, &Inputs) -> [Output; N] + 'static,
    ) -> &mut Case {
        self.boxed(
            name,
            inputs,
            Box::new(init),
            Box::new(move |model, inputs| forward(model, inputs).into()),
        )
    }

    /// A module of one input, x, and one output, y.
    pub fn layer<M: Module + 'static, const D: usize, const E: usize>(
        &mut self,
        name: &str,
        axes: &'static str,
        init: impl Fn(&Device) -> M + 'static,
        forward: impl Fn(&M, Tensor<D>) -> Tensor<E> + 'static,
    ) -> &mut Case {
        let forward =
            move |model: &M, inputs: &Inputs| [output("y", forward(model, inputs.get("x")))];
        self.model(name, &[("x", Draw::Normal, axes)], init, forward)
    }

    /// A `forward` without weights.
    pub fn function(
        &mut self,
        name: &str,
        inputs: &[Spec],
        forward: impl Fn(&Inputs) -> Output + 'static,
    ) -> &mut Case {
        self.boxed(
            name,
            inputs,
            Box::new(|_| Relu),
            Box::new(move |_, inputs| vec![forward(inputs)]),
        )
    }

    /// Compiled once for each type of module, and not for each closure.
    #[allow(clippy::type_complexity)]
    fn boxed<M: Module + 'static>(
        &mut self,
        name: &str,
        inputs: &[Spec],
        init: Box<dyn Fn(&Device) -> M>,
        forward: Box<dyn Fn(&M, &Inputs) -> Vec<Output>>,
    ) -> &mut Case {
        let model = std::cell::OnceCell::new();
        let exporter = move |case: &Case, folder: &Path, size: &dyn Fn(&str) -> usize, free| {
            let mut export = Export::new(model.get_or_init(|| init(&Device::default())));
            for &(name, draw, axes) in &case.inputs {
                let axes = axes.split(' ').map(|axis| match axis.parse() {
                    Ok(fixed) => ("", fixed),
                    Err(_) => (if free { axis } else { "" }, size(axis)),
                });
                let (axes, shape): (Vec<_>, Vec<_>) = axes.unzip();
                export = match axes.len() {
                    1 => add_input::<_, 1>(export, name, draw, &axes, &shape),
                    2 => add_input::<_, 2>(export, name, draw, &axes, &shape),
                    3 => add_input::<_, 3>(export, name, draw, &axes, &shape),
                    4 => add_input::<_, 4>(export, name, draw, &axes, &shape),
                    _ => add_input::<_, 5>(export, name, draw, &axes, &shape),
                };
            }
            for &(axis, least, greatest) in case.bounds.iter().filter(|_| free) {
                export = export.bounds(axis, least..=greatest);
            }
            Ok(export.write(folder, &*forward)?)
        };
        self.0.push_mut(Case {
            name: name.to_owned(),
            inputs: inputs.to_vec(),
            bounds: Vec::new(),
            sample: 8,
            exporter: Box::new(exporter),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|case| case.name.as_str())
    }

    pub fn find(&self, name: &str) -> Outcome<&Case> {
        Ok(self
            .0
            .iter()
            .find(|case| case.name == name)
            .ok_or(format!("there is no case {name}"))?)
    }
}

fn add_input<'a, M: Module, const D: usize>(
    export: Export<'a, M>,
    name: &str,
    draw: Draw,
    axes: &[&str],
    shape: &[usize],
) -> Export<'a, M> {
    let axes = axes.try_into().expect("D is their number");
    let random = |distribution| Tensor::<D>::random(shape, distribution, &Device::default());
    let below = |limit| random(Distribution::Uniform(0.0, limit as f64 - 0.01)).int();
    match draw {
        Draw::Normal => export.input(name, random(Distribution::Normal(0.0, 1.0)), axes),
        Draw::Below(limit) => export.input(name, below(limit), axes),
        Draw::Tokens(limit) => export.input(name, below(limit).cast(DType::I64), axes),
        Draw::Mask => export.input(name, below(3).equal_elem(0), axes),
    }
}

impl Case {
    pub fn bounds(&mut self, axis: &'static str, least: usize, greatest: usize) -> &mut Self {
        self.bounds.push((axis, least, greatest));
        self
    }

    pub fn sample(&mut self, size: usize) -> &mut Self {
        self.sample = size;
        self
    }

    pub fn export(&self, folder: &Path) -> Outcome {
        self.export_free(folder).map(drop)
    }

    fn export_free(&self, folder: &Path) -> Outcome<Exported> {
        (self.exporter)(
            self,
            folder,
            &|axis| {
                if axis == "batch" {
                    self.sample.min(2)
                } else {
                    self.sample
                }
            },
            true,
        )
    }

    /// Writes the model `free`. Beside it, `fixed0` and so on are exports at other sizes, each with
    /// no free axis: their examples are what Burn computes at those sizes.
    pub fn export_with_checks(&self, repository: &Path) -> Outcome {
        let axes = self.export_free(&repository.join("free/1"))?.axes;
        // For the batch, and for the other axes in turn. The exporter does not trace at 173.
        let wishes = [[1, 1, 1, 1], [3, 13, 21, 5], [5, 4, 1, 3], [1, 173, 6, 2]];
        for (index, [batch, others @ ..]) in wishes.into_iter().enumerate() {
            let size = |name: &str| {
                let named = |axis: &Axis| axis.name == name;
                let place = axes
                    .iter()
                    .filter(|axis| axis.name != "batch")
                    .position(named);
                let axis = axes.iter().find(|axis| named(axis)).expect("it is free");
                let wish: usize = place.map_or(batch, |place| others[place]);
                wish.next_multiple_of(axis.multiple_of)
                    .clamp(axis.least, axis.greatest)
            };
            (self.exporter)(
                self,
                &repository.join(format!("fixed{index}/1")),
                &size,
                false,
            )?;
        }
        Ok(())
    }
}

/// Stands in for training: moves the norms' weights and statistics off 0 and 1.
pub fn stirred<M: Module>(module: M) -> M {
    struct Stir;
    impl ModuleMapper for Stir {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            param.map(|tensor| match D {
                1 => tensor.random_like(Distribution::Uniform(-0.3, 0.3)) + tensor,
                _ => tensor,
            })
        }
    }
    module.map(&mut Stir)
}

pub fn random_param<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D>> {
    Param::from_tensor(Tensor::random(
        shape,
        Distribution::Normal(0.0, 0.5),
        device,
    ))
}
