//! A module's parameters and running statistics, under Burn's paths.

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{Bool, Int, Tensor, TensorData};

use crate::element::Element;
use crate::error::Result;
use crate::tensors;

pub(crate) struct Weight {
    pub path: String,
    pub id: ParamId,
    pub element: Element,
    pub data: TensorData,
}

/// Takes a tensor with its path and its id, and returns the tensor to put in its place.
pub(crate) type Replace<'a> = dyn FnMut(&str, ParamId, DispatchTensor) -> DispatchTensor + 'a;

/// A copy of `module` for inference, with each tensor replaced, in the order of its fields.
pub(crate) fn replace<M: Module>(module: &M, replace: &mut Replace) -> M {
    // valid() turns dropout off, and applies the latest update of the running statistics. Unlike
    // clone(), it also gives those a cell of their own, so mapping them leaves `module` alone.
    module.valid().map(&mut Walk {
        path: Vec::new(),
        replace,
    })
}

pub(crate) fn collect(module: &impl Module) -> Result<Vec<Weight>> {
    let mut weights = Vec::new();
    replace(module, &mut |path, id, tensor| {
        let element = Element::of(tensor.dtype(), || format!("the weight {path}"));
        weights.push(element.map(|element| Weight {
            path: path.to_owned(),
            id,
            element,
            data: tensors::read(tensor.clone()),
        }));
        tensor
    });
    weights.into_iter().collect()
}

struct Walk<'a, 'b> {
    path: Vec<String>,
    replace: &'a mut Replace<'b>,
}

macro_rules! map_kind {
    ($method:ident, $tensor:ty) => {
        fn $method<const D: usize>(&mut self, param: Param<$tensor>) -> Param<$tensor> {
            let (path, id) = (self.path.join("."), param.id);
            param.map(|old| Tensor::from_dispatch((self.replace)(&path, id, old.into_dispatch())))
        }
    };
}

impl ModuleMapper for Walk<'_, '_> {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    map_kind!(map_float, Tensor<D>);
    map_kind!(map_int, Tensor<D, Int>);
    map_kind!(map_bool, Tensor<D, Bool>);
}
