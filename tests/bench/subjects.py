"""The models that `./dev bench models` runs, each in the form that every contender needs."""

import subprocess
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import ROOT, Array, normal
from kiln_testing.models import exports, hub
from kiln_testing.models.burn_models import BurnModel
from kiln_testing.models.cache import cached

# The sizes of Burn's example of text classification.
ENCODER = {"d_model": 256, "d_ff": 1024, "n_heads": 8, "n_layers": 4}
TOPICS = BurnModel(
    "topics",
    {
        "encoder": ENCODER | {"norm_first": True, "quiet_softmax": False},
        "words": 28996,
        "positions": 256,
        "classes": 4,
    },
)
TAGGER = BurnModel("tagger", {"words": 20000, "d_model": 128, "d_hidden": 256, "tags": 17})
# HiFi-GAN V2.
VOCODER = BurnModel(
    "vocoder",
    {
        "mels": 80,
        "channels": 128,
        "rates": [8, 8, 2, 2],
        "kernels": [3, 7, 11],
        "dilations": [1, 3, 5],
    },
)
# The shapes of Burn's MNIST example, in 0.22 and in 0.14.
MNIST = BurnModel(
    "mnist", {"channels": [1, 64, 64], "widths": [1600, 128, 128, 10], "pooled": True}
)
OLD_MNIST = BurnModel(
    "mnist", {"channels": [1, 8, 16, 24], "widths": [11616, 32, 10], "pooled": False}
)


@dataclass(frozen=True)
class Subject:
    inputs: dict[str, Array]
    record: Path
    manifest: str
    # A folder of ONNX files, and the forward function in PyTorch. They are made on demand.
    onnx: Callable[[], Path] = field(default=Path)
    pytorch: Callable[[], Any] = field(default=object)
    burn: BurnModel | None = None
    # The ONNX files that ONNX Runtime tries, and sizes for the axes that they leave open.
    onnx_forms: str = "*.onnx"
    onnx_sizes: dict[str, int] = field(default_factory=dict)

    def place(self, folder: Path) -> None:
        """Makes `folder` the model's, as Kiln serves it."""
        folder.mkdir()
        (folder / self.record.name).symlink_to(self.record)
        (folder / "model.pbtxt").write_text(self.manifest)


def imported(
    folder: Path, inputs: dict[str, Array], precision: str = "f32", **peers: Any
) -> Subject:
    init = [ROOT / "build/release/bin/kiln", "init", folder, "--print", "--precision", precision]
    manifest = subprocess.check_output(init, text=True)
    return Subject(inputs, folder / "model.safetensors", manifest, **peers)


def published(name: str, inputs: dict[str, Array], precision: str = "f32", **peers: Any) -> Subject:
    return imported(hub.download(name), inputs, precision, **peers)


def one_text(length: int = 128) -> dict[str, Array]:
    """So many tokens, with no padding."""
    return dict(hub.tokenize(hub.MINILM, [" ".join(hub.sentences()[:20])], length))


def minilm(precision: str = "f32", inputs: Callable[[], dict[str, Array]] = one_text) -> Subject:
    return published(
        hub.MINILM, inputs(), precision, onnx=exports.minilm, pytorch=hub.minilm_forward
    )


def distilbert() -> Subject:
    inputs = one_text()
    del inputs["token_type_ids"]
    return published(hub.SENTIMENT, inputs)


def encoder(name: str, inputs: dict[str, Array], **rest: Any) -> Subject:
    """One of encoders.py's."""

    def onnx() -> Path:
        from kiln_testing.models import encoders

        if "input_ids" not in inputs:
            return encoders.exported(name, inputs)
        # One export serves every length, and a short text is the quickest to trace.
        short = {key: array[:, :128] for key, array in inputs.items()}
        return encoders.exported(name, short, {1: "length"})

    def pytorch() -> Any:
        from kiln_testing.models import encoders

        return encoders.Forward(name)

    return published(name, inputs, onnx=onnx, pytorch=pytorch, **rest)


def text_encoder(name: str, length: int, **rest: Any) -> Subject:
    inputs = hub.tokenize(name, [" ".join(hub.sentences()[:200])], length)
    del inputs["token_type_ids"]
    assert inputs["input_ids"].shape == (1, length)
    return encoder(name, inputs, onnx_sizes={"length": length}, **rest)


def vit() -> Subject:
    return encoder(hub.VIT, {"pixel_values": normal(1, 3, 224, 224)})


def resnet18(precision: str = "f32") -> Subject:
    inputs = {"pixel_values": normal(1, 3, 224, 224)}
    onnx = partial(exports.exported, "resnet18", hub.resnet18_forward, inputs)
    return published(hub.RESNET18, inputs, precision, onnx=onnx, pytorch=hub.resnet18_forward)


def resnet50() -> Subject:
    return published(hub.RESNET50, {"pixel_values": normal(1, 3, 224, 224)})


def from_burn(model: BurnModel, **inputs: Array) -> Subject:
    shapes = [array.shape for array in inputs.values()]
    name = f"{model.kind}-{zlib.crc32(f'{model.argument}{shapes}'.encode()):08x}"
    folder = cached(name, model.write)

    def pytorch() -> Any:
        from kiln_testing.models.twins import twin

        return twin(model, folder)

    onnx = partial(exports.exported, name, pytorch, inputs)
    return Subject(inputs, folder / "model.bpk", model.manifest(), onnx, pytorch, model)


def tokens(length: int) -> Array:
    return np.random.default_rng(0).integers(20000, size=(1, length))


def topics() -> Subject:
    return from_burn(TOPICS, tokens=tokens(128), mask_pad=np.zeros((1, 128), bool))


def tagger() -> Subject:
    return from_burn(TAGGER, tokens=tokens(64))


def vocoder() -> Subject:
    return from_burn(VOCODER, mel=normal(1, 80, 100))


def mnist(model: BurnModel) -> Subject:
    return from_burn(model, image=normal(1, 1, 28, 28))
