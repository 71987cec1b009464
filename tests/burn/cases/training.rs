//! Two heads on one trunk, and the gradients with which Kiln trains it.

use burn::module::{ModuleVisitor, Param};
use burn::nn::{Dropout, DropoutConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::store::ModuleRecord;
use burn::tensor::activation::{relu, softmax};
use burn::tensor::{Distribution, Gradients};
use kiln_burn::output;

use crate::suite::{Draw, Suite, random_param, stirred};
use crate::{Outcome, files};

#[derive(Module, Debug)]
struct TwoHeads {
    trunk: Linear,
    /// Applied twice.
    mixer: Linear,
    norm: LayerNorm,
    dropout: Dropout,
    policy: Linear,
    value: Linear,
    temperature: Param<Tensor<2>>,
}

impl TwoHeads {
    fn new(device: &Device) -> Self {
        stirred(Self {
            trunk: LinearConfig::new(4, 16).init(device),
            mixer: LinearConfig::new(16, 16).init(device),
            norm: LayerNormConfig::new(16).init(device),
            dropout: DropoutConfig::new(0.5).init(),
            policy: LinearConfig::new(16, 3).init(device),
            value: LinearConfig::new(16, 1).init(device),
            temperature: random_param([1, 3], device),
        })
    }

    fn forward(&self, state: Tensor<2>) -> (Tensor<2>, Tensor<2>) {
        let ranges = Tensor::<2>::from_floats([[2.4, 1.0, 0.5, 3.0]], &state.device());
        let x = relu(self.trunk.forward(state / ranges));
        let x = self.mixer.forward(self.mixer.forward(x).tanh());
        let x = self.dropout.forward(self.norm.forward(x));
        let logits = self.policy.forward(x.clone()) * self.temperature.val().exp();
        (softmax(logits, 1), self.value.forward(x))
    }
}

pub fn add(suite: &mut Suite) {
    suite.model(
        "two_heads",
        &[("state", Draw::Normal, "batch 4")],
        TwoHeads::new,
        |model, inputs| {
            let (policy, value) = model.forward(inputs.get("state"));
            [
                output("action", policy.clone().argmax(1)),
                output("policy", policy),
                output("value", value),
            ]
        },
    );
}

/// Collects each parameter's gradient under its path.
struct Collect {
    path: Vec<String>,
    gradients: Gradients,
    found: Vec<(String, TensorData)>,
}

impl ModuleVisitor for Collect {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let gradient = param
            .val()
            .grad(&self.gradients)
            .expect("each parameter is used");
        self.found.push((
            format!("gradient/{}", self.path.join(".")),
            gradient.into_data(),
        ));
    }
}

/// Loads a version's record, and writes a fixed batch with its outputs, its loss and the gradients.
pub fn learn(record: &str, out: &str) -> Outcome {
    let device = Device::default().autodiff();
    let state = Tensor::<2>::random([32, 4], Distribution::Normal(0.0, 1.0), &device);
    let record = ModuleRecord::load(record)?.allow_unused(true);
    let mut model = TwoHeads::new(&device).try_load_record(record)?;
    model.dropout.prob = 0.0;

    let (policy, value) = model.forward(state.clone());
    let error = value.clone() - state.clone().sum_dim(1);
    let loss = error.square().mean() - policy.clone().narrow(1, 0, 1).log().mean();
    let mut collect = Collect {
        path: Vec::new(),
        gradients: loss.backward(),
        found: Vec::new(),
    };
    model.visit(&mut collect);
    let results = [
        ("state", state),
        ("policy", policy),
        ("value", value),
        ("loss", loss.unsqueeze()),
    ];
    collect
        .found
        .extend(results.map(|(name, tensor)| (name.to_owned(), tensor.into_data())));
    files::write(out, &collect.found)
}
