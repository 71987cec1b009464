//! Classifiers of handwritten digits: the shapes of Burn's MNIST example, and Kiln's own example.

use crate::{Inputs, Model};
use burn::backend::{Autodiff, NdArray};
use burn::module::{AutodiffModule, Module};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{
    BatchNorm, BatchNormConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d,
};
use burn::optim::{AdaGradConfig, GradientsParams, Optimizer};
use burn::tensor::activation::{gelu, relu, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::module::max_pool2d;
use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;

#[derive(Module, Debug)]
pub struct Block<B: Backend> {
    conv: Conv2d<B>,
    norm: BatchNorm<B>,
}

impl<B: Backend> Block<B> {
    fn new(channels: [usize; 2], padding: PaddingConfig2d) -> Self {
        let device = &Default::default();
        let conv = Conv2dConfig::new(channels, [3, 3]).with_padding(padding);
        Self {
            conv: conv.init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.norm.forward(self.conv.forward(x))
    }
}

fn halve<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
    max_pool2d(x, [2, 2], [2, 2], [0, 0], [1, 1], false)
}

#[derive(Deserialize)]
pub struct MnistSizes {
    channels: Vec<usize>,
    widths: Vec<usize>,
    /// True from Burn 0.19, where a block ends with ReLU and a pool. Before, it ends with GELU,
    /// and the linear layers have no bias.
    pooled: bool,
}

#[derive(Module, Debug)]
pub struct Mnist<B: Backend> {
    blocks: Vec<Block<B>>,
    layers: Vec<Linear<B>>,
    pooled: bool,
}

impl MnistSizes {
    pub fn init<B: Backend>(&self) -> Mnist<B> {
        let block = |pair: &[usize]| Block::new([pair[0], pair[1]], PaddingConfig2d::Valid);
        let layer = |pair: &[usize]| {
            let config = LinearConfig::new(pair[0], pair[1]).with_bias(self.pooled);
            config.init(&Default::default())
        };
        Mnist {
            blocks: self.channels.windows(2).map(block).collect(),
            layers: self.widths.windows(2).map(layer).collect(),
            pooled: self.pooled,
        }
    }
}

impl<B: Backend> Model<B> for Mnist<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let image = inputs.floats("image");
        move || {
            let x = self.blocks.iter().fold(image.clone(), |x, block| {
                let x = block.forward(x);
                if self.pooled { halve(relu(x)) } else { gelu(x) }
            });
            let x = self.layers[0].forward(x.flatten::<2>(1, 3));
            let rest = self.layers[1..].iter();
            rest.fold(x, |x, layer| layer.forward(gelu(x))).into_data()
        }
    }
}

/// Reads 8 x 8 pixels from 0 to 16.
#[derive(Module, Debug)]
pub struct Digits<B: Backend> {
    block1: Block<B>,
    block2: Block<B>,
    hidden: Linear<B>,
    norm: LayerNorm<B>,
    output: Linear<B>,
}

impl<B: Backend> Digits<B> {
    pub fn new() -> Self {
        let device = &Default::default();
        Self {
            block1: Block::new([1, 8], PaddingConfig2d::Same),
            block2: Block::new([8, 16], PaddingConfig2d::Same),
            hidden: LinearConfig::new(16 * 4 * 4, 32).init(device),
            norm: LayerNormConfig::new(32).init(device),
            output: LinearConfig::new(32, 10).init(device),
        }
    }

    fn logits(&self, image: Tensor<B, 3>) -> Tensor<B, 2> {
        let x = relu(self.block1.forward(image.unsqueeze_dim(1) / 16.0));
        let x = halve(relu(self.block2.forward(x)));
        let x = self.norm.forward(self.hidden.forward(x.flatten(1, 3)));
        self.output.forward(gelu(x))
    }
}

impl<B: Backend> Model<B> for Digits<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let image = inputs.floats("image");
        move || softmax(self.logits(image.clone()), 1).into_data()
    }
}

/// Learns the `label` of each `image`.
pub fn train(examples: &Inputs) -> Digits<NdArray> {
    const BATCH: usize = 32;
    const EPOCHS: usize = 12;
    type Training = Autodiff<NdArray>;

    let images = examples.floats::<Training, 3>("image");
    let labels = examples.ints::<Training, 1>("label");
    let loss = CrossEntropyLossConfig::new().init(&Default::default());
    let mut optimizer = AdaGradConfig::new().init();
    let mut model = Digits::<Training>::new();
    for batch in (0..EPOCHS).flat_map(|_| 0..labels.dims()[0] / BATCH) {
        let logits = model.logits(images.clone().narrow(0, batch * BATCH, BATCH));
        let loss = loss.forward(logits, labels.clone().narrow(0, batch * BATCH, BATCH));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.05, model, gradients);
    }
    model.valid()
}
