//! The training oracle on Burn 0.22, whose checkpoints are burnpack.

#[path = "../src/training.rs"]
mod training;

use burn::module::Module;
use burn::nn::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, Linear, RmsNorm};
use burn::optim::{AdaGradConfig, AdamConfig};
use burn::store::ModuleRecord;
use burn::tensor::Device;
use std::path::Path;
use training::{Batch, Outcome};

type Tensor = burn::tensor::Tensor<3>;

#[derive(Module, Debug)]
struct Net {
    linear: Linear,
    layer_norm: LayerNorm,
    rms_norm: RmsNorm,
    group_norm: GroupNorm,
    instance_norm: InstanceNorm,
    batch_norm: BatchNorm,
}

fn device() -> Device {
    Device::default().autodiff()
}

fn train(config: &AdaGradConfig, batches: &[Batch], from: Option<&Path>, to: &Path) -> Outcome {
    let (mut net, mut optimizer) = (Net::blank(), config.init());
    if let Some(folder) = from {
        net = net.try_load_record(ModuleRecord::load(folder.join("model.bpk"))?)?;
        optimizer = optimizer.load(folder.join("optimizer.bpk"))?;
    }
    for batch in batches {
        let gradients = net.gradients(batch);
        net = optimizer.step(batch.rate, net, gradients);
    }
    optimizer.save(to.join("optimizer.bpk"))?;
    // Without valid(), the running statistics are saved as they were before the last batch.
    Ok(net.valid().save_file(to.join("model.bpk"))?)
}

fn train_with_adam(batch: &Batch, file: &Path) -> Outcome {
    let (net, mut optimizer) = (Net::blank(), AdamConfig::new().init());
    let gradients = net.gradients(batch);
    optimizer.step(batch.rate, net, gradients);
    Ok(optimizer.save(file)?)
}

fn main() -> Outcome {
    training::run()
}
