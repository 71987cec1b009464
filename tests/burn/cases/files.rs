//! Named tensors in safetensors files.

use burn::tensor::{BoolStore, DType, TensorData};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Outcome;

const TYPES: [(Dtype, DType); 4] = [
    (Dtype::F32, DType::F32),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::BOOL, DType::Bool(BoolStore::Native)),
];

pub fn read(file: &str) -> Outcome<Vec<(String, TensorData)>> {
    let bytes = std::fs::read(file)?;
    let tensors = SafeTensors::deserialize(&bytes)?
        .tensors()
        .into_iter()
        .map(|(name, view)| {
            let (_, dtype) = TYPES
                .iter()
                .find(|types| types.0 == view.dtype())
                .ok_or("an unknown type")?;
            Ok((
                name,
                TensorData::from_bytes_vec(view.data().to_vec(), view.shape(), *dtype),
            ))
        });
    tensors.collect()
}

pub fn write(file: &str, tensors: &[(String, TensorData)]) -> Outcome {
    let views = tensors.iter().map(|(name, data)| {
        let (dtype, _) = TYPES
            .iter()
            .find(|types| types.1 == data.dtype())
            .ok_or("an unknown type")?;
        Ok((
            name,
            TensorView::new(*dtype, data.shape().to_vec(), data.as_bytes())?,
        ))
    });
    Ok(std::fs::write(
        file,
        safetensors::serialize(views.collect::<Outcome<Vec<_>>>()?, None)?,
    )?)
}
