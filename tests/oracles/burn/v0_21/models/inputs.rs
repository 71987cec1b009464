//! Named tensors in a JSON file: `{"x": {"shape": [2], "values": [0.5, 1]}}`.

use crate::Outcome;
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Int, Tensor, TensorData};
use serde::Deserialize;
use std::collections::HashMap;

#[derive(Deserialize)]
struct Array {
    shape: Vec<usize>,
    values: Vec<f32>,
}

pub struct Inputs(HashMap<String, Array>);

impl Inputs {
    pub fn read(file: &str) -> Outcome<Self> {
        Ok(Self(serde_json::from_slice(&std::fs::read(file)?)?))
    }

    pub fn floats<B: Backend, const D: usize>(&self, name: &str) -> Tensor<B, D> {
        let Array { shape, values } = &self.0[name];
        let data = TensorData::new(values.clone(), shape.clone());
        Tensor::from_data(data, &Default::default())
    }

    pub fn ints<B: Backend, const D: usize>(&self, name: &str) -> Tensor<B, D, Int> {
        self.floats(name).int()
    }

    /// None if the file has no such tensor.
    pub fn mask<B: Backend, const D: usize>(&self, name: &str) -> Option<Tensor<B, D, Bool>> {
        let given = self.0.contains_key(name);
        given.then(|| self.floats(name).equal_elem(1.0))
    }
}
