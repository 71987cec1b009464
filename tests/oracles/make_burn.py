"""Writes tests/data/burn and the records in deploy/models with the real Burn crates.

Then has Burn load what `kiln convert` writes, and fails unless it computes the same.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data/burn"
MODELS = ROOT / "deploy/models"

WITH_RECORDERS = ("0.13", "0.16", "0.21")
NEWEST = "0.22"
PRECISIONS = ("half", "full", "double")

Outputs = dict[str, NDArray[np.float32]]


@cache
def program(version: str) -> Path:
    """Builds tests/oracles/burn on one version of Burn, and lints it: CI has time for only one."""
    name = f"burn-v{version.replace('.', '-')}"
    subprocess.run(
        ["cargo", "rustc", "--bin", name, "--", "--deny", "warnings"],
        cwd=ROOT / "tests/oracles/burn" / f"v{version.replace('.', '_')}",
        env=os.environ | {"RUSTC_WORKSPACE_WRAPPER": "clippy-driver"},
        check=True,
    )
    return Path(os.environ["CARGO_TARGET_DIR"]) / "debug" / name


@cache
def outputs(version: str, module: str, *record: Path) -> Outputs:
    """What `module` computes with its own weights, or with those of a record."""
    printed = subprocess.check_output([program(version), module, *record])
    tensors: dict[str, Any] = json.loads(printed)
    return {
        name: np.array(tensor["values"], np.float32).reshape(tensor["shape"])
        for name, tensor in tensors.items()
    }


def write_records(version: str) -> None:
    folder, command = DATA / f"v{version}", program(version)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subprocess.run([command, "write", folder], check=True)
    save_file(outputs(version, "zoo"), folder / "outputs.safetensors")


def write_examples() -> None:
    zoo = DATA / "v0.21/zoo_full.mpk"
    shutil.copyfile(zoo, MODELS / "zoo/1/model.mpk")
    shutil.copyfile(DATA / "v0.21/layer_norm.mpk", MODELS / "layer_norm/1/model.mpk")
    quantized = MODELS / "quantized_batch_norm/1/model.safetensors"
    subprocess.run(["kiln", "quantize-batch-norm", zoo, quantized, "--force"], check=True)


@dataclass(frozen=True)
class Conversion:
    """`kiln convert` of the record `source`, which the Burn `loader` must then load."""

    source: Path
    extension: str
    loader: str
    # Of the result. The weights have been through `coarsest` on their way.
    precision: str = "full"
    coarsest: str = "full"
    like: Path | None = None


def conversions(module: str) -> Iterator[Conversion]:
    def saved(version: str, ending: str) -> Path:
        return DATA / f"v{version}/{module}{ending}"

    newest = saved(NEWEST, ".bpk")
    for version, precision in product(WITH_RECORDERS, PRECISIONS):
        # Forward: the stranded record opens in the versions that read burnpack and safetensors.
        for recorder, extension, loader in product(
            ("mpk", "json.gz"), ("bpk", "safetensors"), ("0.21", NEWEST)
        ):
            source = saved(version, f"_{precision}.{recorder}")
            yield Conversion(source, extension, loader, coarsest=precision)
        source = saved(version, f"_{precision}.bin")
        yield Conversion(source, "bpk", NEWEST, coarsest=precision, like=newest)

        # Back: a version opens its own record, and the newest one's, in each format and precision.
        own = saved(version, "_full.mpk")
        yield Conversion(own, "bpk", NEWEST, precision, precision)
        for extension in ("mpk", "mpk.gz", "json", "json.gz"):
            yield Conversion(own, extension, version, precision, precision)
            yield Conversion(newest, extension, version, precision, precision, like=own)
    for extension, loader in product(("bpk", "safetensors"), ("0.21", NEWEST)):
        yield Conversion(newest, extension, loader)


def prove(module: str, conversion: Conversion, folder: Path) -> None:
    """The loader must compute exactly what it does from a file of its own with those weights."""
    result = folder / f"{module}_{conversion.precision}.{conversion.extension}"
    command = ["kiln", "convert", conversion.source, result, "--precision", conversion.precision]
    like = [f"--like={conversion.like}"] if conversion.like else []
    converted = subprocess.run([*map(str, command), *like], stderr=subprocess.PIPE, text=True)
    assert converted.returncode == 0, converted.stderr

    own = f"{module}_{conversion.coarsest}.{'bpk' if conversion.loader == NEWEST else 'mpk'}"
    expected = outputs(conversion.loader, module, DATA / f"v{conversion.loader}" / own)
    np.testing.assert_equal(outputs(conversion.loader, module, result), expected)


def prove_training_resumes(version: str, folder: Path) -> None:
    """From an old checkpoint, the newest Burn must take the step that it takes from its own."""
    names = ("adagrad_model", "adagrad")
    for name in names:
        old = DATA / f"v{version}/{name}.mpk"
        subprocess.run(["kiln", "convert", old, folder / f"{name}.bpk"], check=True)
    resumed, expected = (
        outputs(NEWEST, "adagrad", *(parent / f"{name}.bpk" for name in names))
        for parent in (folder, DATA / f"v{NEWEST}")
    )
    for name, weights in expected.items():
        np.testing.assert_allclose(resumed[name], weights, rtol=1e-6)
    print(f"adagrad: Burn {NEWEST} resumed from the checkpoint of {version}")


def main() -> None:
    for version in (*WITH_RECORDERS, NEWEST):
        write_records(version)
    write_examples()
    for module in ("zoo", "buffers"):
        cases = list(conversions(module))
        for conversion in cases:
            with TemporaryDirectory() as folder:
                try:
                    prove(module, conversion, Path(folder))
                except Exception as error:
                    error.add_note(str(conversion))
                    raise
        print(f"{module}: Burn computed the same from all {len(cases)} conversions")
    for version in WITH_RECORDERS:
        with TemporaryDirectory() as folder:
            prove_training_resumes(version, Path(folder))


if __name__ == "__main__":
    main()
