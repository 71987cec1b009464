//! The code of older projects, moved to today's Burn.

use burn::nn::conv::{ConvTranspose1d, ConvTranspose1dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, GroupNorm, GroupNormConfig, InstanceNorm, InstanceNormConfig,
    LayerNorm, LayerNormConfig, Linear, LinearConfig, Relu, RmsNorm, RmsNormConfig,
};
use burn::prelude::*;
use burn::store::ModuleRecord;
use burn::tensor::activation::quiet_softmax;
use kiln_burn::{Export, Output, output};

use crate::Outcome;

/// A part of the module that tests/oracles/burn/src/zoo.rs saves with each version of Burn.
#[derive(Module, Debug)]
struct Zoo {
    layer_norm: LayerNorm,
    rms_norm: RmsNorm,
    group_norm: GroupNorm,
    instance_norm: InstanceNorm,
    batch_norm: BatchNorm,
    conv_transpose1d: ConvTranspose1d,
    linear: Linear,
    present: Option<LayerNorm>,
    plain: GroupNorm,
}

impl Zoo {
    fn new(device: &Device) -> Self {
        let conv = ConvTranspose1dConfig::new([6, 10], 3)
            .with_stride(3)
            .with_padding(2);
        Self {
            layer_norm: LayerNormConfig::new(8).init(device),
            rms_norm: RmsNormConfig::new(8).init(device),
            group_norm: GroupNormConfig::new(3, 6).init(device),
            instance_norm: InstanceNormConfig::new(6).init(device),
            batch_norm: BatchNormConfig::new(6).init(device),
            conv_transpose1d: conv
                .with_padding_out(1)
                .with_dilation(2)
                .with_groups(2)
                .init(device),
            linear: LinearConfig::new(8, 3).init(device),
            present: Some(LayerNormConfig::new(8).with_epsilon(0.01).init(device)),
            plain: GroupNormConfig::new(2, 6).with_affine(false).init(device),
        }
    }

    fn forward(&self, x: &Tensor<3>) -> Vec<Output> {
        let mut outputs = vec![
            output("layer_norm", self.layer_norm.forward(x.clone())),
            output("rms_norm", self.rms_norm.forward(x.clone())),
            output("group_norm", self.group_norm.forward(x.clone())),
            output("instance_norm", self.instance_norm.forward(x.clone())),
            output("batch_norm", self.batch_norm.forward(x.clone())),
            output("conv_transpose1d", self.conv_transpose1d.forward(x.clone())),
            output("linear", self.linear.forward(x.clone())),
            output("plain", self.plain.forward(x.clone())),
        ];
        outputs.extend(
            self.present
                .iter()
                .map(|norm| output("present", norm.forward(x.clone()))),
        );
        outputs
    }
}

pub fn export(model: &str, version: &str, record: &str, example: &str, folder: &str) -> Outcome {
    let device = Device::default();
    let (sample, axes) = (Tensor::<3>::ones([1, 6, 8], &device), ["batch", "", ""]);
    match model {
        "zoo" => {
            let zoo = Zoo::new(&device)
                .try_load_record(ModuleRecord::load(record)?.allow_unused(true))?;
            let export = Export::new(&zoo)
                .input("x", sample, axes)
                .trained_with(version, example);
            export.write(folder, |zoo, inputs| zoo.forward(&inputs.get("x")))?
        }
        _ => {
            let export = Export::new(&Relu)
                .input("x", sample, axes)
                .trained_with(version, example);
            export.write(folder, |_, inputs| {
                [output("y", quiet_softmax::<3>(inputs.get("x"), 2))]
            })?
        }
    };
    Ok(())
}
