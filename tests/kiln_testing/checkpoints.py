"""What Burn's checkpoints hold, as the kiln command reads them."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import json_format

from kiln_testing.operating import Admin
from kiln_testing.programs import kiln, succeeded
from kiln_testing.protocol import training_pb2
from kiln_testing.reference import read_safetensors
from kiln_testing.tuning import Run

# By the version of Burn.
EXTENSIONS = {"0.21": "mpk", "0.22": "bpk"}


def read_config(file: Path) -> Any:
    return json_format.Parse(file.read_text(), training_pb2.AdaGradConfig())


def resume_from_burn(admin: Admin, models: Path, folder: Path, config: Path) -> Run:
    """Hosts the model of Burn's checkpoint as "net", and sends its optimizer record."""
    (record,), (optimizer,) = folder.glob("model.*"), folder.glob("optimizer.*")
    (models / "net/1").mkdir(parents=True)
    shutil.copy(record, models / "net/1")
    admin.load("net")
    return Run(admin, "net", config=read_config(config), optimizer_record=optimizer.read_bytes())


def tensors_of(record: Path, scratch: Path) -> dict[str, np.ndarray]:
    copy = scratch / "copy.safetensors"
    succeeded(kiln("convert", record, copy, "--force"))
    return read_safetensors(copy)


def ids_of(record: Path) -> dict[str, str]:
    tensors = json.loads(succeeded(kiln("inspect", record, "--json")))["tensors"]
    return {tensor["path"]: tensor["id"] for tensor in tensors}


def distance(ours: Path, theirs: Path, scratch: Path) -> float:
    """Between two checkpoints of one model: the most by which a weight differs, or a sum by its
    share of the largest."""
    worst = 0.0
    for name in ("model", "optimizer"):
        a, b = (tensors_of(next(each.glob(f"{name}.?pk")), scratch) for each in (ours, theirs))
        assert a.keys() == b.keys()
        for path, expected in b.items():
            assert (a[path].dtype, a[path].shape) == (expected.dtype, expected.shape)
            scale = 1 if name == "model" else expected.max()
            worst = np.maximum(worst, np.abs(a[path] - expected).max() / scale)
    return float(worst)
