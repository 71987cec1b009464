//! A vocoder with the shape of HiFi-GAN's generator (Kong, Kim and Bae, 2020).

use burn::nn::PaddingConfig1d;
use burn::nn::conv::{Conv1d, Conv1dConfig, ConvTranspose1d, ConvTranspose1dConfig};
use burn::prelude::*;
use burn::tensor::activation::leaky_relu;
use kiln_burn::{Inputs, Output, output};

use crate::suite::{Draw, Suite};

const SLOPE: f64 = 0.1;

struct Sizes {
    mels: usize,
    /// Each stage halves them.
    channels: usize,
    /// How many samples each stage makes of one.
    rates: &'static [usize],
    /// A stage has a branch for each.
    kernels: &'static [usize],
    /// A branch has a residual step for each.
    dilations: &'static [usize],
}

#[derive(Module, Debug)]
struct Step {
    dilated: Conv1d,
    plain: Conv1d,
}

#[derive(Module, Debug)]
struct Stage {
    up: ConvTranspose1d,
    branches: Vec<Vec<Step>>,
}

#[derive(Module, Debug)]
struct Vocoder {
    pre: Conv1d,
    stages: Vec<Stage>,
    post: Conv1d,
}

impl Sizes {
    fn init(&self, device: &Device) -> Vocoder {
        let conv = |from, to, kernel: usize, dilation| {
            let cells = dilation * (kernel - 1) / 2;
            let config = Conv1dConfig::new(from, to, kernel).with_dilation(dilation);
            config
                .with_padding(PaddingConfig1d::Explicit(cells, cells))
                .init(device)
        };
        let stage = |(index, &rate): (usize, &usize)| {
            let width = self.channels >> (index + 1);
            let branch = |&kernel| {
                let step = |&dilation| Step {
                    dilated: conv(width, width, kernel, dilation),
                    plain: conv(width, width, kernel, 1),
                };
                self.dilations.iter().map(step).collect()
            };
            let up = ConvTranspose1dConfig::new([2 * width, width], 2 * rate).with_stride(rate);
            Stage {
                up: up.with_padding(rate / 2).init(device),
                branches: self.kernels.iter().map(branch).collect(),
            }
        };
        Vocoder {
            pre: conv(self.mels, self.channels, 7, 1),
            stages: self.rates.iter().enumerate().map(stage).collect(),
            post: conv(self.channels >> self.rates.len(), 1, 7, 1),
        }
    }
}

impl Vocoder {
    fn forward(&self, inputs: &Inputs) -> [Output; 1] {
        let step = |x: Tensor<3>, step: &Step| {
            let y = step.dilated.forward(leaky_relu(x.clone(), SLOPE));
            step.plain.forward(leaky_relu(y, SLOPE)) + x
        };
        let mut x = self.pre.forward(inputs.get("mel"));
        for stage in &self.stages {
            let wide = stage.up.forward(leaky_relu(x, SLOPE));
            let branches = stage
                .branches
                .iter()
                .map(|steps| steps.iter().fold(wide.clone(), step));
            x = branches.reduce(|a, b| a + b).expect("a stage has a branch")
                / stage.branches.len() as f32;
        }
        [output("y", self.post.forward(leaky_relu(x, 0.01)).tanh())]
    }
}

pub fn add(suite: &mut Suite) {
    let sizes = Sizes {
        mels: 5,
        channels: 16,
        rates: &[4, 2],
        kernels: &[3, 7],
        dilations: &[1, 3],
    };
    suite.model(
        "vocoder",
        &[("mel", Draw::Normal, "batch 5 frames")],
        move |device| sizes.init(device),
        Vocoder::forward,
    );
}

pub fn add_benchmark(suite: &mut Suite) {
    let sizes = Sizes {
        mels: 80,
        channels: 128,
        rates: &[8, 8, 2, 2],
        kernels: &[3, 7, 11],
        dilations: &[1, 3, 5],
    };
    let mel = [("mel", Draw::Normal, "batch 80 frames")];
    suite
        .model(
            "vocoder",
            &mel,
            move |device| sizes.init(device),
            Vocoder::forward,
        )
        .sample(1);
}
