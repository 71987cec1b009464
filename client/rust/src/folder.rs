//! Writes a version's folder.

use std::fs;
use std::path::Path;

use burn::module::ParamId;
use burn::tensor::TensorData;

use crate::error::{Error, Result};
use crate::example::{self, Entry};
use crate::lower::Lowered;
use crate::weights::Weight;

pub(crate) const MANIFEST: &str = "model.pbtxt";
pub(crate) const RECORD: &str = "model.bpk";
pub(crate) const EXAMPLE: &str = "example.safetensors";

/// A version never changes, so the folder must be new or empty.
pub(crate) fn check_free(folder: &Path) -> Result<()> {
    match fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        true => Err(Error::at(folder)(
            "it is not empty: remove it, or export the next version",
        )),
        false => Ok(()),
    }
}

/// The folder appears whole or not at all, so a server may be polling its repository.
pub(crate) fn write(
    folder: &Path,
    lowered: Lowered,
    weights: Vec<Weight>,
    example: &[Entry],
) -> Result<()> {
    let folder = std::path::absolute(folder).map_err(Error::at(folder))?;
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent).map_err(Error::at(parent))?;
    // The server ignores its name, which begins with a dot. Only its owner may enter it, so the
    // version is made inside it.
    let hidden = tempfile::tempdir_in(parent).map_err(Error::at(parent))?;
    let staged = hidden.path().join("version");
    fs::create_dir(&staged).map_err(Error::at(&folder))?;

    let weights = weights
        .into_iter()
        .map(|w| packed(w.path, w.id, w.element.convert(w.data)));
    let constants = lowered
        .constants
        .into_iter()
        .map(|(path, data)| packed(path, ParamId::new(), data));
    let record = burn_pack::Writer::new(weights.chain(constants).collect());
    record
        .write_to_file(staged.join(RECORD))
        .map_err(Error::at(folder.join(RECORD)))?;
    let example = example::encode(example).map_err(Error::at(folder.join(EXAMPLE)))?;
    for (name, bytes) in [
        (EXAMPLE, example),
        (MANIFEST, lowered.manifest.into_bytes()),
    ] {
        fs::write(staged.join(name), bytes).map_err(Error::at(folder.join(name)))?;
    }
    fs::rename(staged, &folder).map_err(Error::at(&folder))
}

fn packed(path: String, id: ParamId, data: TensorData) -> burn_pack::Tensor {
    let (bytes, shape, dtype) = data.into_parts();
    burn_pack::Tensor::new(path, dtype, shape, Some(id.val()), bytes)
}
