//! Convolutional networks.

use burn::nn::conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use burn::nn::pool::{AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, MaxPool2dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d,
};
use burn::prelude::*;
use burn::tensor::activation::{gelu, relu, sigmoid, softmax};
use burn::tensor::module::interpolate;
use burn::tensor::ops::{InterpolateMode, InterpolateOptions};
use kiln_burn::output;

use crate::suite::{Draw, Suite, stirred};

const DIGITS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../deploy/models/digits/1/model.bpk"
);

#[derive(Module, Debug)]
struct Block {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Block {
    fn new(channels: [usize; 2], stride: usize, device: &Device) -> Self {
        let conv = Conv2dConfig::new(channels, [3, 3]).with_stride([stride; 2]);
        stirred(Self {
            conv: conv.with_padding(PaddingConfig2d::Same).init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        })
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

fn halve(x: Tensor<4>) -> Tensor<4> {
    MaxPool2dConfig::new([2, 2]).init().forward(x)
}

/// The README's classifier, with the weights that it was trained to.
#[derive(Module, Debug)]
struct Digits {
    block1: Block,
    block2: Block,
    hidden: Linear,
    norm: LayerNorm,
    output: Linear,
}

impl Digits {
    fn new(device: &Device) -> Self {
        let untrained = Self {
            block1: Block::new([1, 8], 1, device),
            block2: Block::new([8, 16], 1, device),
            hidden: LinearConfig::new(16 * 4 * 4, 32).init(device),
            norm: LayerNormConfig::new(32).init(device),
            output: LinearConfig::new(32, 10).init(device),
        };
        untrained.load_file(DIGITS)
    }

    fn forward(&self, image: Tensor<3>) -> Tensor<2> {
        let x = relu(self.block1.forward(image.unsqueeze_dim(1) / 16.0));
        let x = halve(relu(self.block2.forward(x)));
        let x = self.norm.forward(self.hidden.forward(x.flatten(1, 3)));
        softmax(self.output.forward(gelu(x)), 1)
    }
}

#[derive(Module, Debug)]
struct Pooled {
    convs: [Conv2d; 2],
    pool: AdaptiveAvgPool2d,
    head: Linear,
}

impl Pooled {
    fn new(device: &Device) -> Self {
        Self {
            convs: [[1, 4], [4, 6]]
                .map(|channels| Conv2dConfig::new(channels, [3, 3]).init(device)),
            pool: AdaptiveAvgPool2dConfig::new([3, 3]).init(),
            head: LinearConfig::new(6 * 3 * 3, 5).init(device),
        }
    }

    fn forward(&self, images: Tensor<3>) -> Tensor<2> {
        let [batch, height, width] = images.dims();
        let x = images.reshape([batch, 1, height, width]);
        let x = self.convs.iter().fold(x, |x, conv| relu(conv.forward(x)));
        self.head
            .forward(self.pool.forward(x).reshape([batch, 6 * 3 * 3]))
    }
}

#[derive(Module, Debug)]
struct Residual {
    first: Block,
    second: Block,
    shortcut: Option<Conv2d>,
}

#[derive(Module, Debug)]
struct ResNet {
    stem: Block,
    blocks: Vec<Residual>,
    head: Linear,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let block = |(from, to, stride)| Residual {
            first: Block::new([from, to], stride, device),
            second: Block::new([to, to], 1, device),
            shortcut: (stride > 1).then(|| {
                Conv2dConfig::new([from, to], [1, 1])
                    .with_stride([stride; 2])
                    .init(device)
            }),
        };
        Self {
            stem: Block::new([3, 4], 1, device),
            blocks: [(4, 4, 1), (4, 8, 2), (8, 8, 1)].map(block).into(),
            head: LinearConfig::new(8, 5).init(device),
        }
    }

    fn forward(&self, image: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([3, 3])
            .with_strides([2, 2])
            .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
        let mut x = pool.init().forward(relu(self.stem.forward(image)));
        for block in &self.blocks {
            let y = block.second.forward(relu(block.first.forward(x.clone())));
            x = relu(y + block.shortcut.iter().fold(x, |x, conv| conv.forward(x)));
        }
        self.head
            .forward(x.flatten::<3>(2, 3).mean_dim(2).squeeze_dim(2))
    }
}

#[derive(Module, Debug)]
struct UNet {
    down: [Block; 3],
    widen: [ConvTranspose2d; 2],
    up: [Block; 2],
    head: Conv2d,
}

impl UNet {
    fn new(device: &Device) -> Self {
        let widen = |channels| {
            ConvTranspose2dConfig::new(channels, [2, 2])
                .with_stride([2, 2])
                .init(device)
        };
        Self {
            down: [[1, 2], [2, 4], [4, 8]].map(|channels| Block::new(channels, 1, device)),
            widen: [[8, 4], [4, 2]].map(widen),
            up: [[8, 4], [4, 2]].map(|channels| Block::new(channels, 1, device)),
            head: Conv2dConfig::new([2, 1], [1, 1]).init(device),
        }
    }

    /// `fit` brings a widened tensor to the height and the width of its skip connection.
    fn forward(&self, image: Tensor<4>, fit: fn(Tensor<4>, [usize; 2]) -> Tensor<4>) -> Tensor<4> {
        let top = relu(self.down[0].forward(image));
        let middle = relu(self.down[1].forward(halve(top.clone())));
        let mut x = relu(self.down[2].forward(halve(middle.clone())));
        for ((widen, up), skip) in self.widen.iter().zip(&self.up).zip([middle, top]) {
            let [_, _, height, width] = skip.dims();
            x = relu(up.forward(Tensor::cat(
                vec![skip, fit(widen.forward(x), [height, width])],
                1,
            )));
        }
        sigmoid(self.head.forward(x))
    }
}

fn pad_to(x: Tensor<4>, [height, width]: [usize; 2]) -> Tensor<4> {
    let [rows, columns] = [height - x.dims()[2], width - x.dims()[3]];
    x.pad(
        [
            (rows / 2, rows - rows / 2),
            (columns / 2, columns - columns / 2),
        ],
        0.0,
    )
}

fn resize_to(x: Tensor<4>, size: [usize; 2]) -> Tensor<4> {
    if x.dims()[2..] == size {
        return x;
    }
    let mut options = InterpolateOptions::new(InterpolateMode::Bilinear);
    options.output_size = Some(size);
    interpolate(x, options)
}

pub fn add(suite: &mut Suite) {
    suite.model(
        "digits",
        &[("image", Draw::Normal, "batch 8 8")],
        Digits::new,
        |model, inputs| [output("probabilities", model.forward(inputs.get("image")))],
    );
    suite.layer(
        "adaptive_cnn",
        "batch height width",
        Pooled::new,
        Pooled::forward,
    );
    suite.layer(
        "resnet",
        "batch 3 height width",
        ResNet::new,
        ResNet::forward,
    );
    let axes = "batch 1 height width";
    suite.layer("unet", axes, UNet::new, |model, x| {
        model.forward(x, |x, _| x)
    });
    suite.layer("unet_padding", axes, UNet::new, |model, x| {
        model.forward(x, pad_to)
    });
    suite.layer("unet_resizing", axes, UNet::new, |model, x| {
        model.forward(x, resize_to)
    });
}
