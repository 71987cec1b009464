//! The oracle on Burn 0.13.

#[path = "../src/program.rs"]
mod program;
#[path = "../src/recorders.rs"]
mod recorders;
#[path = "../src/zoo.rs"]
mod zoo;

use burn::backend::NdArray;
use burn::module::{ModuleMapper, ParamId};
use burn_fusion::stream::ConvTranspose1dOptionsDescription;
use program::Outcome;
use recorders::{Block, Buffers, Kept, Tensor, Zoo, save_adagrad, save_records as save_every_way};

type BatchNorm<B> = burn::nn::BatchNorm<B, 1>;

impl ModuleMapper<NdArray> for zoo::Noise {
    fn map_float<const D: usize>(&mut self, _: &ParamId, tensor: Tensor<D>) -> Tensor<D> {
        self.tensor(tensor.dims()) + tensor
    }
}

fn spell_id(bits: u64) -> String {
    let (high, low) = (bits >> 32, bits >> 16);
    format!("{high:08x}-5a17-4c3e-9b02-{low:012x}")
}

fn open_store<M>(_: M, file: &str) -> Outcome<M> {
    Err(format!("this version has no store for {file}"))?
}

fn conv_options() -> ConvTranspose1dOptionsDescription {
    ConvTranspose1dOptionsDescription {
        stride: [3],
        padding: [2],
        padding_out: [1],
        dilation: [2],
        groups: 2,
    }
}

fn main() -> Outcome {
    program::run()
}
