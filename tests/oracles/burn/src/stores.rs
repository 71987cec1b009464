//! Burn from 0.19: burnpack and safetensors through burn-store.

use crate::Kept;
use crate::program::Outcome;
use burn_store::{BurnpackStore, HalfPrecisionAdapter, ModuleSnapshot, SafetensorsStore};
use std::path::Path;

/// Writes STEM_PRECISION.EXTENSION. The `mixed` file is half precision where Burn thinks it safe.
pub fn save_stores(module: &impl Kept, stem: &Path) -> Outcome {
    let at = |ending| format!("{}_{ending}", stem.display());
    module.save_into(&mut BurnpackStore::from_file(at("full.bpk")))?;
    module.save_into(&mut SafetensorsStore::from_file(at("full.safetensors")))?;
    let mixed = BurnpackStore::from_file(at("mixed.bpk"));
    Ok(module.save_into(&mut mixed.with_to_adapter(HalfPrecisionAdapter::new()))?)
}

pub fn open_store<M: Kept>(mut module: M, file: &str) -> Outcome<M> {
    let result = if file.ends_with(".bpk") {
        module.load_from(&mut BurnpackStore::from_file(file))?
    } else {
        module.load_from(&mut SafetensorsStore::from_file(file))?
    };
    if !result.unused.is_empty() {
        Err(format!("unused tensors: {:?}", result.unused))?;
    }
    Ok(module)
}
