//! The oracle on Burn 0.21.

#[path = "../src/program.rs"]
mod program;
#[path = "../src/recorders.rs"]
mod recorders;
#[path = "../src/stores.rs"]
mod stores;
#[path = "../src/zoo.rs"]
mod zoo;

use burn::backend::NdArray;
use burn::module::{ModuleMapper, Param, ParamId};
use burn::nn::BatchNorm;
use burn_ir::ConvTranspose1dOptionsIr;
use program::Outcome;
use recorders::{Block, Buffers, Kept, Tensor, Zoo, save_adagrad};
use std::path::Path;
use stores::open_store;

impl ModuleMapper<NdArray> for zoo::Noise {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| self.tensor(tensor.dims()) + tensor)
    }
}

fn spell_id(bits: u64) -> String {
    ParamId::from(bits).serialize()
}

fn save_every_way(module: &impl Kept, stem: &Path) -> Outcome {
    recorders::save_records(module, stem)?;
    stores::save_stores(module, stem)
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
    program::run()
}
