//! Whole models on real Burn: it saves them, trains one, and runs and times them.

mod images;
mod inputs;
mod text;
mod vocoder;

use burn::backend::NdArray;
use burn::module::{Module, ModuleMapper, Param};
use burn::record::{BinFileRecorder, DefaultRecorder, FullPrecisionSettings};
use burn::tensor::backend::Backend;
use burn::tensor::{Distribution, Tensor, TensorData};
use burn_store::{BurnpackStore, ModuleSnapshot, SafetensorsStore};
use inputs::Inputs;
use serde::Deserialize;
use serde_json::json;
use std::error::Error;
use std::time::Instant;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: write SIZES STEM | train EXAMPLES STEM | run BACKEND SIZES BPK INPUTS";

/// A module with a forward pass.
trait Model<B: Backend>: Module<B> {
    /// The forward pass on these inputs. Their tensors are made once, and not in each call.
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData;
}

/// Which model, and how large, as JSON: `{"tagger": {"words": 50, ...}}`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sizes {
    Encoder(text::EncoderSizes),
    Topics(text::TopicsSizes),
    Tagger(text::TaggerSizes),
    Vocoder(vocoder::Sizes),
    Mnist(images::MnistSizes),
    Digits {},
}

/// Evaluates `$work` with `$model` as an untrained model of `$sizes` on `$backend`.
macro_rules! with_model {
    ($backend:ty, $sizes:expr, $model:ident => $work:expr) => {
        match serde_json::from_str($sizes)? {
            Sizes::Encoder(sizes) => with_model!(sizes.init::<$backend>(), $model => $work),
            Sizes::Topics(sizes) => with_model!(sizes.init::<$backend>(), $model => $work),
            Sizes::Tagger(sizes) => with_model!(sizes.init::<$backend>(), $model => $work),
            Sizes::Vocoder(sizes) => with_model!(sizes.init::<$backend>(), $model => $work),
            Sizes::Mnist(sizes) => with_model!(sizes.init::<$backend>(), $model => $work),
            Sizes::Digits {} => with_model!(images::Digits::<$backend>::new(), $model => $work),
        }
    };
    ($value:expr, $model:ident => $work:expr) => {{
        let $model = $value;
        $work
    }};
}

/// Stands in for training. It moves the norms' weights off 0 and 1, and widens the others, so
/// that every layer shows in the output.
struct Stir;

impl<B: Backend> ModuleMapper<B> for Stir {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|tensor| match D {
            1 => tensor.random_like(Distribution::Uniform(-0.2, 0.2)) + tensor,
            _ => tensor * 1.5,
        })
    }
}

/// Writes STEM.bpk, STEM.safetensors, STEM.mpk and STEM.bin.
fn save(model: impl Module<NdArray>, stem: &str) -> Outcome {
    model.save_into(&mut BurnpackStore::from_file(format!("{stem}.bpk")))?;
    model.save_into(&mut SafetensorsStore::from_file(format!(
        "{stem}.safetensors"
    )))?;
    model.clone().save_file(stem, &DefaultRecorder::new())?;
    Ok(model.save_file(stem, &BinFileRecorder::<FullPrecisionSettings>::new())?)
}

/// Prints the output. Then, for each number of seconds on standard input, repeats the forward pass
/// for that long and prints the time of each.
fn run<B: Backend>(mut model: impl Model<B>, record: &str, inputs: &Inputs) -> Outcome {
    let loaded = model.load_from(&mut BurnpackStore::from_file(record))?;
    if !loaded.unused.is_empty() {
        Err(format!("unused tensors: {:?}", loaded.unused))?;
    }
    let call = model.call(inputs);
    let output = call();
    let values: Vec<f32> = output.iter().collect();
    println!("{}", json!({"shape": output.shape[..], "values": values}));
    for line in std::io::stdin().lines() {
        let seconds: f64 = line?.parse()?;
        let mut times = Vec::new();
        let turn = Instant::now();
        while times.is_empty() || turn.elapsed().as_secs_f64() < seconds {
            let start = Instant::now();
            std::hint::black_box(call());
            times.push(start.elapsed().as_secs_f64());
        }
        println!("{}", json!(times));
    }
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    NdArray::<f32>::seed(&Default::default(), 1);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", sizes, stem] => with_model!(NdArray, sizes, m => save(m.map(&mut Stir), stem)),
        ["train", examples, stem] => save(images::train(&Inputs::read(examples)?), stem),
        ["run", backend, sizes, record, inputs] => {
            let inputs = &Inputs::read(inputs)?;
            match backend {
                "NdArray" => with_model!(NdArray, sizes, m => run(m, record, inputs)),
                #[cfg(feature = "fast")]
                "Flex" => with_model!(burn_flex::Flex, sizes, m => run(m, record, inputs)),
                _ => Err("the back ends are NdArray and, with the feature `fast`, Flex".into()),
            }
        }
        _ => Err(USAGE.into()),
    }
}
