//! Tensors of any rank and kind, as `forward` takes and returns them.

use burn::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::kind::Basic;
use burn::tensor::{DType, Device, Shape, Tensor, TensorData, read_sync};

/// The inputs of one run of `forward`.
pub struct Inputs(pub(crate) Vec<(String, DispatchTensor)>);

impl Inputs {
    /// The input of this name.
    ///
    /// # Panics
    ///
    /// If there is none, or it has another rank or kind. The export then fails with that message.
    pub fn get<const D: usize, K: Basic>(&self, name: &str) -> Tensor<D, K> {
        let Some((_, tensor)) = self.0.iter().find(|(given, _)| given == name) else {
            panic!("there is no input {name:?}");
        };
        let rank = tensor.rank();
        assert!(rank == D, "the input {name:?} has {rank} axes, not {D}");
        Tensor::from_dispatch(tensor.clone())
    }
}

/// One result of `forward`. See [`output`].
pub struct Output {
    pub(crate) name: String,
    pub(crate) tensor: DispatchTensor,
}

/// Names a result of `forward`.
pub fn output<const D: usize, K: Basic>(name: &str, tensor: Tensor<D, K>) -> Output {
    Output {
        name: name.to_owned(),
        tensor: tensor.into_dispatch(),
    }
}

/// Reads a tensor into bytes that its clones share.
pub(crate) fn read(tensor: DispatchTensor) -> TensorData {
    let data = match tensor.dtype() {
        DType::Bool(_) => read_sync(Dispatch::bool_into_data(tensor)),
        dtype if dtype.is_float() => read_sync(Dispatch::float_into_data(tensor)),
        _ => read_sync(Dispatch::int_into_data(tensor)),
    };
    let (bytes, shape, dtype) = data.expect("the device can be read").into_parts();
    TensorData::from_bytes(bytes.shared(), shape, dtype)
}

pub(crate) fn create(data: TensorData, device: &Device) -> DispatchTensor {
    let device = device.as_dispatch();
    match data.dtype() {
        DType::Bool(_) => Dispatch::bool_from_data(data, device),
        dtype if dtype.is_float() => Dispatch::float_from_data(data, device),
        _ => Dispatch::int_from_data(data, device),
    }
}

/// On a capture device, a tensor that takes no memory and cannot be read.
pub(crate) fn placeholder(shape: Shape, dtype: DType, device: &Device) -> DispatchTensor {
    let device = device.as_dispatch();
    match dtype {
        DType::Bool(_) => Dispatch::bool_empty(shape, device, dtype.into()),
        _ if dtype.is_float() => Dispatch::float_empty(shape, device, dtype.into()),
        _ => Dispatch::int_empty(shape, device, dtype.into()),
    }
}
