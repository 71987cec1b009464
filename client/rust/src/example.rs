//! A version's example: the inputs, and the outputs that Burn computed from them.

use std::path::Path;

use burn::tensor::{BoolStore, DType, TensorData};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::element::Element;
use crate::error::{Error, Result};

pub(crate) struct Entry {
    pub name: String,
    pub element: Element,
    pub data: TensorData,
}

const TYPES: [(Dtype, DType); 5] = [
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::BOOL, DType::Bool(BoolStore::Native)),
];

/// Replaces each entry's data with the tensor of its name in a safetensors file.
pub(crate) fn read_into(entries: &mut [Entry], file: &Path) -> Result<()> {
    let bytes = std::fs::read(file).map_err(Error::at(file))?;
    let tensors = SafeTensors::deserialize(&bytes).map_err(Error::at(file))?;
    for Entry { name, data, .. } in entries {
        let Ok(view) = tensors.tensor(name) else {
            let mut names = tensors.names();
            names.sort_unstable();
            return Err(Error::at(file)(format!(
                "it has no tensor {name:?}, only {names:?}"
            )));
        };
        let is_alike = |dtype: DType| {
            (dtype.is_float(), dtype.is_bool()) == (data.dtype().is_float(), data.dtype().is_bool())
        };
        let found = TYPES
            .iter()
            .find(|&&(theirs, ours)| theirs == view.dtype() && is_alike(ours));
        let Some(&(_, dtype)) = found.filter(|_| view.shape().len() == data.rank()) else {
            let (expected, found) = (
                (data.dtype(), data.rank()),
                (view.dtype(), view.shape().len()),
            );
            return Err(Error::at(file)(format!(
                "expected the type and rank of {name:?} to be {expected:?}, not {found:?}"
            )));
        };
        *data = TensorData::from_bytes_vec(view.data().to_vec(), view.shape().to_vec(), dtype);
    }
    Ok(())
}

/// As a safetensors file.
pub(crate) fn encode(
    entries: &[Entry],
) -> std::result::Result<Vec<u8>, safetensors::SafeTensorError> {
    let stored: Vec<_> = entries
        .iter()
        .map(|entry| entry.element.convert(entry.data.clone()))
        .collect();
    let views = entries.iter().zip(&stored).map(|(entry, data)| {
        let found = TYPES.iter().find(|(_, ours)| *ours == data.dtype());
        let (dtype, _) = found.expect("each element has a type");
        TensorView::new(*dtype, data.shape().to_vec(), data.as_bytes())
            .map(|view| (&entry.name, view))
    });
    safetensors::serialize(views.collect::<std::result::Result<Vec<_>, _>>()?, None)
}
