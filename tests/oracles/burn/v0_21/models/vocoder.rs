//! A vocoder with the shape of HiFi-GAN's generator (Kong, Kim and Bae, 2020).

use crate::{Inputs, Model};
use burn::module::Module;
use burn::nn::PaddingConfig1d;
use burn::nn::conv::{Conv1d, Conv1dConfig, ConvTranspose1d, ConvTranspose1dConfig};
use burn::tensor::activation::leaky_relu;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;

const SLOPE: f64 = 0.1;

#[derive(Deserialize)]
pub struct Sizes {
    mels: usize,
    /// Each stage halves them.
    channels: usize,
    /// How many samples each stage makes of one. Even.
    rates: Vec<usize>,
    /// A stage has a branch for each.
    kernels: Vec<usize>,
    /// A branch has a residual step for each.
    dilations: Vec<usize>,
}

#[derive(Module, Debug)]
pub struct Step<B: Backend> {
    dilated: Conv1d<B>,
    plain: Conv1d<B>,
}

#[derive(Module, Debug)]
pub struct Stage<B: Backend> {
    up: ConvTranspose1d<B>,
    branches: Vec<Vec<Step<B>>>,
}

#[derive(Module, Debug)]
pub struct Vocoder<B: Backend> {
    pre: Conv1d<B>,
    stages: Vec<Stage<B>>,
    post: Conv1d<B>,
}

/// A convolution that keeps the length.
fn conv<B: Backend>([from, to]: [usize; 2], kernel: usize, dilation: usize) -> Conv1d<B> {
    let padding = dilation * (kernel - 1) / 2;
    Conv1dConfig::new(from, to, kernel)
        .with_dilation(dilation)
        .with_padding(PaddingConfig1d::Explicit(padding, padding))
        .init(&Default::default())
}

impl Sizes {
    pub fn init<B: Backend>(&self) -> Vocoder<B> {
        let stages = self.rates.iter().enumerate();
        Vocoder {
            pre: conv([self.mels, self.channels], 7, 1),
            stages: stages
                .map(|(index, &rate)| self.stage(self.channels >> (index + 1), rate))
                .collect(),
            post: conv([self.channels >> self.rates.len(), 1], 7, 1),
        }
    }

    fn stage<B: Backend>(&self, channels: usize, rate: usize) -> Stage<B> {
        let branch = |&kernel| {
            let step = |&dilation| Step {
                dilated: conv([channels; 2], kernel, dilation),
                plain: conv([channels; 2], kernel, 1),
            };
            self.dilations.iter().map(step).collect()
        };
        Stage {
            up: ConvTranspose1dConfig::new([2 * channels, channels], 2 * rate)
                .with_stride(rate)
                .with_padding(rate / 2)
                .init(&Default::default()),
            branches: self.kernels.iter().map(branch).collect(),
        }
    }
}

impl<B: Backend> Step<B> {
    fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        let y = self.dilated.forward(leaky_relu(x.clone(), SLOPE));
        self.plain.forward(leaky_relu(y, SLOPE)) + x
    }
}

impl<B: Backend> Stage<B> {
    fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        let x = self.up.forward(leaky_relu(x, SLOPE));
        let branch = |steps: &Vec<Step<B>>| steps.iter().fold(x.clone(), |x, s| s.forward(x));
        let sum = self.branches.iter().map(branch).reduce(|a, b| a + b);
        sum.expect("a stage has a branch") / self.branches.len() as f32
    }
}

impl<B: Backend> Model<B> for Vocoder<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let mel = inputs.floats("mel");
        move || {
            let x = self.pre.forward(mel.clone());
            let x = self.stages.iter().fold(x, |x, stage| stage.forward(x));
            self.post.forward(leaky_relu(x, 0.01)).tanh().into_data()
        }
    }
}
