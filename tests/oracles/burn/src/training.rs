//! Trains a Linear and the five norms with AdaGrad, from one checkpoint to the next.

use crate::{Net, Tensor, device, train, train_with_adam};
use burn::config::Config;
use burn::grad_clipping::GradientClippingConfig;
use burn::nn::{
    BatchNormConfig, GroupNormConfig, Initializer, InstanceNormConfig, LayerNormConfig,
    LinearConfig, RmsNormConfig,
};
use burn::optim::decay::WeightDecayConfig;
use burn::optim::{AdaGradConfig, GradientsParams};
use serde_json::Value;
use std::error::Error;
use std::path::Path;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const SHAPE: [usize; 3] = [2, 6, 8];

/// One step: which module it trains, at what rate, and on what.
pub struct Batch {
    module: String,
    pub rate: f64,
    x: Tensor,
    target: Tensor,
}

fn read_batches(file: &str) -> Outcome<Vec<Batch>> {
    let tensor = |values: &Value| -> Outcome<Tensor> {
        let values: Vec<f32> = serde_json::from_value(values.clone())?;
        let data = burn::tensor::TensorData::new(values, SHAPE);
        Ok(Tensor::from_data(data, &device()))
    };
    let batches: Vec<Value> = serde_json::from_slice(&std::fs::read(file)?)?;
    let read = |batch: &Value| {
        Ok(Batch {
            module: batch["module"].as_str().ok_or("no module")?.into(),
            rate: batch["rate"].as_f64().ok_or("no rate")?,
            x: tensor(&batch["x"])?,
            target: tensor(&batch["target"])?,
        })
    };
    batches.iter().map(read).collect()
}

impl Net {
    pub fn blank() -> Self {
        let ([_, channels, width], device) = (SHAPE, &device());
        Self {
            linear: LinearConfig::new(width, width)
                .with_initializer(Initializer::Zeros)
                .init(device),
            layer_norm: LayerNormConfig::new(width).init(device),
            rms_norm: RmsNormConfig::new(width).init(device),
            group_norm: GroupNormConfig::new(3, channels).init(device),
            instance_norm: InstanceNormConfig::new(channels).init(device),
            batch_norm: BatchNormConfig::new(channels).init(device),
        }
    }

    /// Of the mean squared error. The other modules get none.
    pub fn gradients(&self, batch: &Batch) -> GradientsParams {
        let x = batch.x.clone();
        let y = match batch.module.as_str() {
            "linear" => self.linear.forward(x),
            "layer_norm" => self.layer_norm.forward(x),
            "rms_norm" => self.rms_norm.forward(x),
            "group_norm" => self.group_norm.forward(x),
            "instance_norm" => self.instance_norm.forward(x),
            "batch_norm" => self.batch_norm.forward(x),
            other => panic!("there is no module {other}"),
        };
        let loss = (y - batch.target.clone()).square().mean();
        GradientsParams::from_grads(loss.backward(), self)
    }
}

fn save_configs(folder: &Path) -> Outcome {
    let by_norm = AdaGradConfig::new()
        .with_lr_decay(0.05)
        .with_weight_decay(Some(WeightDecayConfig::new(0.01)))
        .with_grad_clipping(Some(GradientClippingConfig::Norm(0.5)));
    let by_value = AdaGradConfig::new()
        .with_epsilon(1e-3)
        .with_grad_clipping(Some(GradientClippingConfig::Value(0.1)));
    AdaGradConfig::new().save(folder.join("default.json"))?;
    by_norm.save(folder.join("by_norm.json"))?;
    Ok(by_value.save(folder.join("by_value.json"))?)
}

pub fn run() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["configs", folder] => save_configs(Path::new(folder)),
        ["adam", batches, file] => train_with_adam(&read_batches(batches)?[0], Path::new(file)),
        ["train", config, batches, to, ref from @ ..] => train(
            &AdaGradConfig::load(config)?,
            &read_batches(batches)?,
            from.first().map(Path::new),
            Path::new(to),
        ),
        _ => Err("usage: configs FOLDER | adam BATCHES FILE | train CONFIG BATCHES TO [FROM]")?,
    }
}
