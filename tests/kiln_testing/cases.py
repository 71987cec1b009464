"""Models with the outputs that their own libraries gave: see tests/oracles/make_models.py."""

from pathlib import Path
from typing import Any

import numpy as np

from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close

MODELS = ROOT / "tests/data/models"
# A repository of tiny models with tokenizers: embedder, reranker, classifier, tagger and answerer.
TEXT_MODELS = MODELS / "text"
# A repository of the models of tests/oracles/make_architectures.py.
ARCHITECTURES = ROOT / "tests/data/architectures"
# Other people's records in KILN_EXTERNAL_DATA, and the manifest of each.
MNIST = {
    "v0.8_mnist_bn.bin": "0.8",
    "v0.14dev_labelled0.15_mnist_bn.bin": "0.8",
    "v0.14_mnist_bn.bin": "0.8",
    "v0.19dev_mnist_bn.bin": "0.19",
    "v0.21_mnist_bn.bin": "0.19",
    "v0.22dev_mnist_bn.bpk": "0.22",
}

Arrays = dict[str, np.ndarray]


def read_case(folder: Path) -> tuple[Arrays, Arrays]:
    """The inputs, and the expected outputs."""
    inputs, expected = {}, {}
    with np.load(folder / "case.npz") as case:
        for key, array in case.items():
            name = key.removeprefix("expected ")
            (inputs if name == key else expected)[name] = array
    return inputs, expected


def assert_matches(server: Any, model: str, folder: Path) -> None:
    """Every output is within 1e-4 of its largest value, and there is no other."""
    inputs, expected = read_case(folder)
    outputs = server.infer(model, inputs)
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        assert_close(output, expected[name], 1e-4)


def place(folder: Path, record: Path, manifest: str) -> Path:
    """A model's folder, with a link to `record` as model.EXTENSION."""
    folder.mkdir(parents=True)
    (folder / f"model{record.suffix}").symlink_to(record)
    (folder / "model.pbtxt").write_text(manifest)
    return folder


def place_mnist(folder: Path, record: Path) -> Path:
    manifest = ROOT / f"tests/data/manifests/mnist_{MNIST[record.name]}.pbtxt"
    return place(folder, record, manifest.read_text())
