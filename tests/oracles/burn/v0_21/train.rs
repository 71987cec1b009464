//! The training oracle on Burn 0.21, whose checkpoints are MessagePack.

#[path = "../src/training.rs"]
mod training;

use burn::backend::ndarray::NdArrayDevice;
use burn::backend::{Autodiff, NdArray};
use burn::module::Module;
use burn::nn::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, Linear, RmsNorm};
use burn::optim::{AdaGradConfig, AdamConfig, Optimizer};
use burn::record::{DefaultRecorder, Recorder};
use burn::tensor::backend::Backend;
use std::path::Path;
use training::{Batch, Outcome};

type Training = Autodiff<NdArray>;
type Tensor = burn::tensor::Tensor<Training, 3>;
type Net = NetOn<Training>;

#[derive(Module, Debug)]
struct NetOn<B: Backend> {
    linear: Linear<B>,
    layer_norm: LayerNorm<B>,
    rms_norm: RmsNorm<B>,
    group_norm: GroupNorm<B>,
    instance_norm: InstanceNorm<B>,
    batch_norm: BatchNorm<B>,
}

fn device() -> NdArrayDevice {
    Default::default()
}

fn train(config: &AdaGradConfig, batches: &[Batch], from: Option<&Path>, to: &Path) -> Outcome {
    let (mut net, mut optimizer) = (Net::blank(), config.init::<Training, Net>());
    let recorder = &DefaultRecorder::new();
    if let Some(folder) = from {
        net = net.load_file(folder.join("model"), recorder, &device())?;
        let state = Recorder::<Training>::load(recorder, folder.join("optimizer"), &device())?;
        optimizer = optimizer.load_record(state);
    }
    for batch in batches {
        let gradients = net.gradients(batch);
        net = optimizer.step(batch.rate, net, gradients);
    }
    Recorder::<Training>::record(recorder, optimizer.to_record(), to.join("optimizer"))?;
    Ok(net.save_file(to.join("model"), recorder)?)
}

fn train_with_adam(batch: &Batch, file: &Path) -> Outcome {
    let (net, mut optimizer) = (Net::blank(), AdamConfig::new().init::<Training, Net>());
    let gradients = net.gradients(batch);
    optimizer.step(batch.rate, net, gradients);
    let recorder = &DefaultRecorder::new();
    Ok(Recorder::<Training>::record(
        recorder,
        optimizer.to_record(),
        file.into(),
    )?)
}

fn main() -> Outcome {
    training::run()
}
