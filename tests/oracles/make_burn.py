"""Writes tests/data/burn and the examples' records with the real Burn crates. Needs cargo."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data/burn"
MODELS = ROOT / "deploy/models"
VERSIONS = ("0.13", "0.16", "0.21", "0.22")

Outputs = dict[str, NDArray[np.float32]]


class Burn:
    """The program in tests/oracles/burn, built on one version of Burn."""

    def __init__(self, version: str) -> None:
        package = ROOT / "tests/oracles/burn" / f"v{version.replace('.', '_')}"
        target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "build/cargo")).resolve()
        subprocess.run(["cargo", "build", "--target-dir", target], cwd=package, check=True)
        self.version = version
        self.folder = DATA / f"v{version}"
        self.program = target / "debug" / f"burn-v{version.replace('.', '-')}"

    def outputs(self, module: str, *record: Path) -> Outputs:
        """What `module` computes with its own weights, or with those of a record."""
        printed = subprocess.check_output([self.program, module, *record])
        tensors: dict[str, Any] = json.loads(printed)
        return {
            name: np.array(tensor["values"], np.float32).reshape(tensor["shape"])
            for name, tensor in tensors.items()
        }

    def write_records(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        subprocess.run([self.program, "write", self.folder], check=True)
        save_file(self.outputs("zoo"), self.folder / "outputs.safetensors")


def write_examples() -> None:
    shutil.copyfile(DATA / "v0.21/layer_norm.mpk", MODELS / "layer_norm/1/model.mpk")
    shutil.copyfile(DATA / "v0.21/zoo_full.mpk", MODELS / "zoo/1/model.mpk")


def main() -> None:
    for version in VERSIONS:
        Burn(version).write_records()
    write_examples()


if __name__ == "__main__":
    main()
