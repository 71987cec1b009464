//! The element types that an exported graph computes in.

use burn::tensor::{BoolStore, DType, TensorData};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F32,
    I32,
    I64,
    Bool,
}

impl Element {
    /// `what` names the tensor in the error.
    pub fn of(dtype: DType, what: impl FnOnce() -> String) -> Result<Self> {
        match dtype {
            DType::F32 => Ok(Self::F32),
            DType::I32 => Ok(Self::I32),
            DType::I64 => Ok(Self::I64),
            DType::Bool(_) => Ok(Self::Bool),
            _ => Err(Error::Unsupported(format!(
                "{}: its type is {dtype:?}, not F32, I32, I64 or Bool",
                what()
            ))),
        }
    }

    /// Its name in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "FP32",
            Self::I32 => "INT32",
            Self::I64 => "INT64",
            Self::Bool => "BOOL",
        }
    }

    /// Its type in a file. Back ends keep a bool in one byte or in four, and Kiln in one.
    pub fn stored(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::Bool => DType::Bool(BoolStore::Native),
        }
    }

    pub fn convert(self, data: TensorData) -> TensorData {
        match self {
            Self::Bool => TensorData::new(data.iter::<bool>().collect(), data.shape().clone()),
            _ => data.convert_dtype(self.stored()),
        }
    }
}
