//! Burn's tensors on the wire. Both sides are dense, row-major and little-endian.

use burn::tensor::{BoolStore, DType, TensorData};

use super::Error;
use super::proto::{DataType, Tensor};
use crate::element::Element;

const TYPES: [(DType, DataType); 13] = [
    (DType::F32, DataType::Fp32),
    (DType::F16, DataType::Fp16),
    (DType::BF16, DataType::Bf16),
    (DType::F64, DataType::Fp64),
    (DType::I8, DataType::Int8),
    (DType::I16, DataType::Int16),
    (DType::I32, DataType::Int32),
    (DType::I64, DataType::Int64),
    (DType::U8, DataType::Uint8),
    (DType::U16, DataType::Uint16),
    (DType::U32, DataType::Uint32),
    (DType::U64, DataType::Uint64),
    (DType::Bool(BoolStore::Native), DataType::Bool),
];

pub(super) fn encode((name, data): (&str, TensorData)) -> Result<Tensor, Error> {
    let data = if data.dtype().is_bool() {
        Element::Bool.convert(data)
    } else {
        data
    };
    let (bytes, shape, dtype) = data.into_parts();
    let Some(&(_, wire)) = TYPES.iter().find(|(ours, _)| *ours == dtype) else {
        return Err(Error::Value(format!(
            "the input {name:?} is {dtype:?}, for which Kiln has no type"
        )));
    };
    Ok(Tensor {
        name: name.to_owned(),
        dtype: wire.into(),
        shape: shape.iter().map(|&size| size as i64).collect(),
        data: bytes.to_vec().into(),
    })
}

pub(super) fn decode(tensor: Tensor) -> Result<(String, TensorData), Error> {
    let malformed =
        |why: String| Error::Value(format!("the output {:?} is malformed: {why}", tensor.name));
    let Some(&(dtype, _)) = TYPES.iter().find(|(_, wire)| *wire == tensor.dtype()) else {
        return Err(malformed(format!("its type is {}", tensor.dtype)));
    };
    let shape: Result<Vec<usize>, _> = tensor.shape.iter().map(|&size| size.try_into()).collect();
    let shape = shape.map_err(|_| malformed(format!("its shape is {:?}", tensor.shape)))?;
    let data = TensorData::try_from_bytes_vec(tensor.data.to_vec(), shape, dtype);
    let data = data.map_err(|error| malformed(error.to_string()))?;
    Ok((tensor.name, data))
}
