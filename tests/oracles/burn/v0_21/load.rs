//! The peer in `./dev bench records`: saves a large module, or times Burn loading it.

use burn::backend::NdArray;
use burn::module::Module;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::record::DefaultRecorder;
use burn::tensor::backend::Backend;
use burn_store::{BurnpackStore, ModuleSnapshot, SafetensorsStore};
use std::error::Error;
use std::time::Instant;

#[derive(Module, Debug)]
struct Stack<B: Backend> {
    layers: Vec<Linear<B>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [action, file, layers, width] = &arguments[..] else {
        return Err("usage: save|load FILE LAYERS WIDTH".into());
    };
    let device = &Default::default();
    // Burn fills a weight only when it is first read, so loading pays for no initial values.
    let layer = LinearConfig::new(width.parse()?, width.parse()?)
        .with_bias(false)
        .with_initializer(Initializer::Constant { value: 0.1 });
    let layers = (0..layers.parse::<usize>()?).map(|_| layer.init(device));
    let mut stack = Stack::<NdArray> {
        layers: layers.collect(),
    };

    let recorder = &DefaultRecorder::new();
    let start = Instant::now();
    match (action.as_str(), file.rsplit('.').next()) {
        ("save", Some("mpk")) => return Ok(stack.save_file(file, recorder)?),
        ("save", Some("bpk")) => stack.save_into(&mut BurnpackStore::from_file(file))?,
        ("save", _) => stack.save_into(&mut SafetensorsStore::from_file(file))?,
        (_, Some("mpk")) => stack = stack.load_file(file, recorder, device)?,
        (_, Some("bpk")) => drop(stack.load_from(&mut BurnpackStore::from_file(file))?),
        _ => drop(stack.load_from(&mut SafetensorsStore::from_file(file))?),
    }
    println!("{}", start.elapsed().as_secs_f64());
    std::hint::black_box(&stack);
    Ok(())
}
