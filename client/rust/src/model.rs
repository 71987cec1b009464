//! A module and its `forward`, without their types, so that the exporter is compiled only once.

use burn::module::Module;
use burn::tensor::Device;

use crate::tensors::{Inputs, Output};
use crate::weights::{self, Replace};

pub(crate) type Forward<'a> = Box<dyn Fn(&Inputs) -> Vec<Output> + 'a>;

pub(crate) trait Model {
    /// The `forward` of a copy for inference on `device`, whose weights come from `replace`.
    fn on(&self, device: &Device, replace: &mut Replace) -> Forward<'_>;
}

impl<M: Module, F: Fn(&M, &Inputs) -> Vec<Output>> Model for (&M, F) {
    fn on(&self, device: &Device, replace: &mut Replace) -> Forward<'_> {
        let (module, forward) = self;
        // to_device also moves the fields that are plain tensors, which no mapper sees.
        let copy = weights::replace(*module, replace).to_device(device);
        Box::new(move |inputs| forward(&copy, inputs))
    }
}
