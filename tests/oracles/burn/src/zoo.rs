//! Builds and runs the modules that every version saves. The weights are the same in each.

use crate::{Block, Buffers, Kept, Tensor, Zoo};
use burn::module::{Module, Param, ParamId};
use burn::nn::conv::ConvTranspose1dConfig;
use burn::nn::{
    BatchNormConfig, GroupNormConfig, Initializer, InstanceNormConfig, LayerNormConfig,
    LinearConfig, Relu, RmsNormConfig,
};
use burn::tensor::Int;
use serde_json::{Value, json};

const CHANNELS: usize = 6;
const WIDTH: usize = 8;

/// A fixed sequence of numbers. Burn's own generator changes between versions.
pub struct Noise(pub u64);

impl Noise {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        self.0
    }

    /// Values within ±0.9, so that a variance of 1 stays positive when they are added to it.
    pub fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let values: Vec<f32> = (0..shape.iter().product())
            .map(|_: usize| ((self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0) * 0.9)
            .collect();
        Tensor::<1>::from_floats(values.as_slice(), &Default::default()).reshape(shape)
    }
}

pub fn linear(outputs: usize) -> LinearConfig {
    LinearConfig::new(WIDTH, outputs).with_initializer(Initializer::Zeros)
}

fn conv_transpose(outputs: usize, kernel: usize) -> ConvTranspose1dConfig {
    ConvTranspose1dConfig::new([CHANNELS, outputs], kernel).with_initializer(Initializer::Zeros)
}

/// The second sample's variance is near the default epsilon, where the formulas differ most.
pub fn input() -> Tensor<3> {
    let mut noise = Noise(7);
    let mut sample = || noise.tensor([1, CHANNELS, WIDTH]);
    Tensor::cat(vec![sample() * 3.0 + 0.5, sample() * 0.006], 0)
}

pub fn describe<const D: usize>(tensor: Tensor<D>) -> Value {
    let shape = tensor.dims().to_vec();
    let flat = tensor.reshape([shape.iter().product::<usize>()]);
    let values: Vec<f32> = flat.iter_dim(0).map(|one| one.into_scalar()).collect();
    json!({"shape": shape, "values": values})
}

impl Zoo {
    /// Every weight is 0 or 1, so a weight that a load misses shows in the outputs.
    pub fn blank() -> Self {
        let device = &Default::default();
        Self {
            layer_norm: LayerNormConfig::new(WIDTH).init(device),
            rms_norm: RmsNormConfig::new(WIDTH).init(device),
            group_norm: GroupNormConfig::new(3, CHANNELS).init(device),
            instance_norm: InstanceNormConfig::new(CHANNELS).init(device),
            batch_norm: BatchNormConfig::new(CHANNELS).init(device),
            // The NdArray backend of Burn 0.13 and 0.16 computes the wrong channels if the number
            // of groups and a group's number of outputs share a factor.
            conv_transpose1d: conv_transpose(10, 3)
                .with_stride(3)
                .with_padding(2)
                .with_padding_out(1)
                .with_dilation(2)
                .with_groups(2)
                .init(device),
            linear: linear(3).init(device),
            layers: vec![
                conv_transpose(1, 2).with_bias(false).init(device),
                conv_transpose(2, 4)
                    .with_stride(2)
                    .with_padding(1)
                    .init(device),
            ],
            present: Some(LayerNormConfig::new(WIDTH).with_epsilon(0.01).init(device)),
            absent: None,
            pair: (
                linear(1).with_bias(false).init(device),
                RmsNormConfig::new(WIDTH).with_epsilon(0.01).init(device),
            ),
            choice: Block::Norm(LayerNormConfig::new(WIDTH).init(device)),
            plain: GroupNormConfig::new(2, CHANNELS)
                .with_affine(false)
                .init(device),
            activation: Relu::new(),
        }
    }

    pub fn trained() -> Self {
        Self::blank().map(&mut Noise(1)).with_fixed_ids()
    }

    /// The input `x`, and what each module makes of it, by the module's path.
    pub fn outputs(&self) -> Value {
        let x = input;
        let (Some(present), Block::Norm(choice)) = (&self.present, &self.choice) else {
            panic!("the record changed the module's structure");
        };
        json!({
            "x": describe(x()),
            "layer_norm": describe(self.layer_norm.forward(x())),
            "rms_norm": describe(self.rms_norm.forward(x())),
            "group_norm": describe(self.group_norm.forward(x())),
            "instance_norm": describe(self.instance_norm.forward(x())),
            "batch_norm": describe(self.batch_norm.forward(x())),
            "conv_transpose1d": describe(self.conv_transpose1d.forward(x())),
            "linear": describe(self.linear.forward(x())),
            "layers.0": describe(self.layers[0].forward(x())),
            "layers.1": describe(self.layers[1].forward(x())),
            "present": describe(present.forward(x())),
            "pair.0": describe(self.pair.0.forward(x())),
            "pair.1": describe(self.pair.1.forward(x())),
            "choice.Norm": describe(choice.forward(x())),
            "plain": describe(self.plain.forward(x())),
        })
    }
}

impl Buffers {
    fn new(scale: [f32; 2], counts: [i32; 4], mask: [i32; 3]) -> Self {
        let device = &Default::default();
        let counts = Tensor::<1, Int>::from_ints(counts, device).reshape([2, 2]);
        let mask = Tensor::<1, Int>::from_ints(mask, device).equal_elem(1);
        Self {
            scale: Param::from_tensor(Tensor::from_floats(scale, device)),
            counts: Param::initialized(ParamId::new(), counts),
            mask: Param::initialized(ParamId::new(), mask),
        }
    }

    pub fn blank() -> Self {
        Self::new([0.0; 2], [0; 4], [0; 3])
    }

    pub fn trained() -> Self {
        Self::new([1.5, -0.25], [-3, 0, 7, 300], [1, 0, 1]).with_fixed_ids()
    }

    /// The three tensors, as floats.
    pub fn outputs(&self) -> Value {
        json!({
            "scale": describe(self.scale.val()),
            "counts": describe(self.counts.val().float()),
            "mask": describe(self.mask.val().float()),
        })
    }
}
