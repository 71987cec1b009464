//! Burn up to 0.21: modules that are generic over a backend, and the recorders that save them.

use crate::program::Outcome;
use crate::zoo::{self, Noise};
use crate::{BatchNorm, spell_id};
use burn::backend::{Autodiff, NdArray};
use burn::module::{Module, Param};
use burn::nn::conv::ConvTranspose1d;
use burn::nn::{GroupNorm, InstanceNorm, LayerNorm, Linear, Relu, RmsNorm};
use burn::optim::{AdaGradConfig, GradientsParams, Optimizer};
use burn::record::{
    BinFileRecorder, DefaultRecorder, DoublePrecisionSettings as Double, FileRecorder,
    FullPrecisionSettings as Full, HalfPrecisionSettings as Half, JsonGzFileRecorder,
    NamedMpkFileRecorder, NamedMpkGzFileRecorder, PrecisionSettings, PrettyJsonFileRecorder,
    Record, Recorder, SensitiveCompactRecorder,
};
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Float, Int, bf16};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::Path;

pub type Tensor<const D: usize, K = Float> = burn::tensor::Tensor<NdArray, D, K>;
pub type Zoo = ZooOn<NdArray>;
pub type Buffers = BuffersOn<NdArray>;

#[derive(Module, Debug)]
pub struct ZooOn<B: Backend> {
    pub layer_norm: LayerNorm<B>,
    pub rms_norm: RmsNorm<B>,
    pub group_norm: GroupNorm<B>,
    pub instance_norm: InstanceNorm<B>,
    pub batch_norm: BatchNorm<B>,
    pub conv_transpose1d: ConvTranspose1d<B>,
    pub linear: Linear<B>,
    pub layers: Vec<ConvTranspose1d<B>>,
    pub present: Option<LayerNorm<B>>,
    pub absent: Option<LayerNorm<B>>,
    pub pair: (Linear<B>, RmsNorm<B>),
    pub choice: Block<B>,
    pub plain: GroupNorm<B>,
    pub activation: Relu,
}

#[derive(Module, Debug)]
pub enum Block<B: Backend> {
    Dense(Linear<B>),
    Norm(LayerNorm<B>),
}

#[derive(Module, Debug)]
pub struct BuffersOn<B: Backend> {
    pub scale: Param<burn::tensor::Tensor<B, 1>>,
    pub counts: Param<burn::tensor::Tensor<B, 2, Int>>,
    pub mask: Param<burn::tensor::Tensor<B, 1, Bool>>,
}

/// Burn has no preset for bf16, so its users define one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Bf16PrecisionSettings;

impl PrecisionSettings for Bf16PrecisionSettings {
    type FloatElem = bf16;
    type IntElem = i16;
}

/// What the program does with any module.
pub trait Kept: Module<NdArray> {
    /// Replaces the ids that Burn drew at random, so that every run writes the same files.
    fn with_fixed_ids(self) -> Self {
        let item = self.clone().into_record().into_item::<Full>();
        let mut tree = serde_json::to_value(item).expect("a record is JSON");
        fix_ids(&mut tree, &mut Noise(2));
        let item = serde_json::from_value(tree).expect("only the ids changed");
        self.load_record(Record::from_item::<Full>(item, &Default::default()))
    }

    /// Saves in the version's default format.
    fn save(self, stem: &Path) -> Outcome {
        Ok(self.save_file(stem, &DefaultRecorder::new())?)
    }

    /// Loads by the file's extension, at the precision that ends its stem.
    fn open(self, file: &str) -> Outcome<Self> {
        let unzipped = file.trim_end_matches(".gz");
        match unzipped.rsplit_once('.').ok_or("no extension")? {
            (_, "bpk" | "safetensors") => crate::open_store(self, file),
            (stem, _) if stem.ends_with("half") => open_at::<Half, _>(self, file),
            (stem, _) if stem.ends_with("double") => open_at::<Double, _>(self, file),
            _ => open_at::<Full, _>(self, file),
        }
    }
}

impl<M: Module<NdArray>> Kept for M {}

fn fix_ids(tree: &mut Value, noise: &mut Noise) {
    match tree {
        Value::Object(fields) if fields.contains_key("id") => {
            fields["id"] = spell_id(noise.bits()).into();
        }
        Value::Object(fields) => fields.values_mut().for_each(|v| fix_ids(v, noise)),
        Value::Array(items) => items.iter_mut().for_each(|v| fix_ids(v, noise)),
        _ => {}
    }
}

fn open_at<S: PrecisionSettings, M: Kept>(module: M, file: &str) -> Outcome<M> {
    let device = &Default::default();
    // A recorder replaces the last extension with all of its own.
    Ok(match (file.contains(".json"), file.strip_suffix(".gz")) {
        (true, None) => module.load_file(file, &PrettyJsonFileRecorder::<S>::new(), device)?,
        (true, Some(file)) => module.load_file(file, &JsonGzFileRecorder::<S>::new(), device)?,
        (false, None) => module.load_file(file, &NamedMpkFileRecorder::<S>::new(), device)?,
        (false, Some(file)) => {
            module.load_file(file, &NamedMpkGzFileRecorder::<S>::new(), device)?
        }
    })
}

fn save_with<R: FileRecorder<NdArray>>(module: &impl Kept, stem: &str) -> Outcome {
    Ok(module.clone().save_file(stem, &R::default())?)
}

fn save_at<S: PrecisionSettings>(module: &impl Kept, stem: &str) -> Outcome {
    save_with::<NamedMpkFileRecorder<S>>(module, stem)?;
    save_with::<JsonGzFileRecorder<S>>(module, stem)?;
    save_with::<BinFileRecorder<S>>(module, stem)
}

/// Writes STEM_PRECISION.EXTENSION with each recorder.
pub fn save_records(module: &impl Kept, stem: &Path) -> Outcome {
    let at = |precision| format!("{}_{precision}", stem.display());
    save_at::<Full>(module, &at("full"))?;
    save_at::<Half>(module, &at("half"))?;
    save_at::<Double>(module, &at("double"))?;
    save_at::<Bf16PrecisionSettings>(module, &at("bf16"))?;
    save_with::<PrettyJsonFileRecorder<Full>>(module, &at("full"))?;
    save_with::<NamedMpkGzFileRecorder<Full>>(module, &at("full"))?;
    save_with::<SensitiveCompactRecorder>(module, &at("half"))
}

/// Trains a Linear for two steps, and saves it and its optimizer.
pub fn save_adagrad(folder: &Path) -> Outcome {
    type Training = Autodiff<NdArray>;
    let device = &Default::default();
    let start = zoo::linear(3).init::<NdArray>(device).with_fixed_ids();
    let item = start.into_record().into_item::<Full>();
    let item = serde_json::from_value(serde_json::to_value(item)?)?;
    let mut model = zoo::linear(3)
        .init::<Training>(device)
        .load_record(Record::from_item::<Full>(item, device));
    let mut optimizer = AdaGradConfig::new().with_lr_decay(0.5).init();
    for _ in 0..2 {
        let x = burn::tensor::Tensor::<Training, 3>::from_inner(zoo::input());
        let gradients = GradientsParams::from_grads(model.forward(x).sum().backward(), &model);
        model = optimizer.step(0.1, model, gradients);
    }
    let (named, bincode) = (DefaultRecorder::new(), BinFileRecorder::<Full>::new());
    Recorder::<Training>::record(&named, optimizer.to_record(), folder.join("adagrad"))?;
    Recorder::<Training>::record(&bincode, optimizer.to_record(), folder.join("adagrad"))?;
    let json = PrettyJsonFileRecorder::<Full>::new();
    Recorder::<Training>::record(&json, optimizer.to_record(), folder.join("adagrad"))?;
    Ok(model.save_file(folder.join("adagrad_model"), &named)?)
}
