//! The oracle on Burn 0.22, whose modules have no backend parameter and whose records are burnpack.

#[path = "../src/program.rs"]
mod program;
#[path = "../src/stores.rs"]
mod stores;
#[path = "../src/zoo.rs"]
mod zoo;

use burn::module::{Module, ModuleMapper, Param};
use burn::nn::conv::ConvTranspose1d;
use burn::nn::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, Linear, Relu, RmsNorm};
use burn::optim::{AdaGradConfig, GradientsParams, ModuleOptimizer};
use burn::store::ModuleRecord;
use burn::tensor::{Bool, DType, Device, Int, Tensor};
use burn_ir::ConvTranspose1dOptionsIr;
use burn_store::{BurnpackStore, FloatCastAdapter, ModuleSnapshot, burn_pack};
use program::Outcome;
use std::path::Path;
use zoo::Noise;

#[derive(Module, Debug)]
struct Zoo {
    layer_norm: LayerNorm,
    rms_norm: RmsNorm,
    group_norm: GroupNorm,
    instance_norm: InstanceNorm,
    batch_norm: BatchNorm,
    conv_transpose1d: ConvTranspose1d,
    linear: Linear,
    layers: Vec<ConvTranspose1d>,
    present: Option<LayerNorm>,
    absent: Option<LayerNorm>,
    pair: (Linear, RmsNorm),
    choice: Block,
    plain: GroupNorm,
    activation: Relu,
}

#[derive(Module, Debug)]
enum Block {
    Dense(Linear),
    Norm(LayerNorm),
}

#[derive(Module, Debug)]
struct Buffers {
    scale: Param<Tensor<1>>,
    counts: Param<Tensor<2, Int>>,
    mask: Param<Tensor<1, Bool>>,
}

impl ModuleMapper for Noise {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| self.tensor(tensor.dims()) + tensor)
    }
}

/// What the program does with any module.
trait Kept: Module {
    /// Replaces the ids that Burn drew at random, so that every run writes the same files.
    fn with_fixed_ids(self) -> Self {
        let renumbered = || -> Outcome<ModuleRecord> {
            let reader = burn_pack::Reader::from_bytes(self.clone().into_record().into_bytes()?)?;
            let (mut tensors, mut noise) = (reader.into_tensors()?, Noise(2));
            for tensor in &mut tensors {
                tensor.param_id = Some(noise.bits());
            }
            Ok(ModuleRecord::from_bytes(
                burn_pack::Writer::new(tensors).into_bytes()?,
            )?)
        };
        let record = renumbered().expect("only the ids changed");
        self.load_record(record)
    }

    /// Saves in the version's default format.
    fn save(self, stem: &Path) -> Outcome {
        Ok(self.save_file(stem.with_extension("bpk"))?)
    }

    /// Refuses a missing or an unused tensor. Computes in f32 whatever the file holds.
    fn open(self, file: &str) -> Outcome<Self> {
        if file.ends_with(".safetensors") {
            return stores::open_store(self, file);
        }
        Ok(self.try_load_record(ModuleRecord::load(file)?.cast_to_module_dtype())?)
    }
}

impl<M: Module> Kept for M {}

fn save_every_way(module: &impl Kept, stem: &Path) -> Outcome {
    module.clone().save(stem)?;
    for (name, dtype) in [
        ("half", DType::F16),
        ("double", DType::F64),
        ("bf16", DType::BF16),
    ] {
        let store = BurnpackStore::from_file(format!("{}_{name}.bpk", stem.display()));
        module.save_into(&mut store.with_to_adapter(FloatCastAdapter::to(dtype)))?;
    }
    stores::save_stores(module, stem)
}

fn adagrad() -> ModuleOptimizer {
    AdaGradConfig::new().with_lr_decay(0.5).init()
}

fn step(model: Linear, optimizer: &mut ModuleOptimizer) -> Linear {
    let x = zoo::input().autodiff();
    let gradients = GradientsParams::from_grads(model.forward(x).sum().backward(), &model);
    optimizer.step(0.1, model, gradients)
}

/// Trains a Linear for two steps, and saves it and its optimizer.
fn save_adagrad(folder: &Path) -> Outcome {
    let device = Device::default().autodiff();
    let mut model = zoo::linear(3).init(&device).with_fixed_ids();
    let mut optimizer = adagrad();
    for _ in 0..2 {
        model = step(model, &mut optimizer);
    }
    optimizer.save(folder.join("adagrad.bpk"))?;
    model.save(&folder.join("adagrad_model"))
}

/// Takes one more step from a checkpoint, and prints the weights.
fn resume_adagrad(model: &str, optimizer: &str) -> Outcome {
    let device = Device::default().autodiff();
    let model = zoo::linear(3).init(&device).open(model)?;
    let model = step(model, &mut adagrad().load(optimizer)?);
    let bias = model.bias.ok_or("no bias")?;
    let (weight, bias) = (zoo::describe(model.weight.val()), zoo::describe(bias.val()));
    println!("{}", serde_json::json!({"weight": weight, "bias": bias}));
    Ok(())
}

fn conv_options() -> ConvTranspose1dOptionsIr {
    ConvTranspose1dOptionsIr {
        stride: [3],
        padding: [2],
        padding_out: [1],
        dilation: [2],
        groups: 2,
    }
}

fn main() -> Outcome {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [command, model, optimizer] if command == "adagrad" => resume_adagrad(model, optimizer),
        _ => program::run(),
    }
}
