"""The models of tests/oracles/burn/v0_21/models: running them on Burn, and their manifests."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln_testing.models.cache import ROOT

Arrays = Mapping[str, NDArray[Any]]

BACKENDS = ("Flex", "NdArray")


@cache
def program() -> Path:
    build = ["cargo", "build", "--quiet", "--release", "--features", "fast", "--bin", "burn-models"]
    subprocess.run(build, cwd=ROOT / "tests/oracles/burn/v0_21", check=True)
    return Path(os.environ["CARGO_TARGET_DIR"]) / "release/burn-models"


@contextmanager
def as_json(arrays: Arrays) -> Iterator[Path]:
    content = {
        name: {"shape": array.shape, "values": array.astype(float).ravel().tolist()}
        for name, array in arrays.items()
    }
    with TemporaryDirectory() as folder:
        file = Path(folder, "inputs.json")
        file.write_text(json.dumps(content))
        yield file


class Running:
    """A model that Burn has loaded and run once."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        printed = self._answer()
        self.output = np.array(printed["values"], np.float32).reshape(printed["shape"])

    def repeat(self, seconds: float) -> list[float]:
        """Runs it for about this long, and returns the time of each run."""
        print(seconds, file=self._process.stdin, flush=True)
        return list(self._answer())

    def _answer(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"burn-models exited with status {self._process.wait()}")
        return json.loads(line)


@dataclass(frozen=True)
class BurnModel:
    kind: str
    # The fields of its struct of sizes in the Rust program.
    sizes: dict[str, Any]

    @property
    def argument(self) -> str:
        return json.dumps({self.kind: self.sizes})

    def write(self, folder: Path) -> None:
        """Saves it with random weights, as model.bpk, .safetensors, .mpk and .bin."""
        subprocess.run([program(), "write", self.argument, folder / "model"], check=True)

    @contextmanager
    def run(self, record: Path, inputs: Arrays, backend: str = "NdArray") -> Iterator[Running]:
        with (
            as_json(inputs) as file,
            subprocess.Popen(
                [program(), "run", backend, self.argument, record, file],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as process,
        ):
            yield Running(process)

    def output(self, record: Path, inputs: Arrays) -> NDArray[np.float32]:
        with self.run(record, inputs) as running:
            return running.output

    def manifest(self, **options: Any) -> str:
        """For model.bpk. The output is called y."""
        lines = MANIFESTS[self.kind](**self.sizes, **options)
        return "\n".join(["format: 1", 'record: "model.bpk"', 'output { name: "y" }', *lines, ""])


def declare(name: str, dtype: str, *axes: int | str) -> str:
    """An input. An axis is its size, or the name of one that each request chooses."""
    shape = [axis if isinstance(axis, int) else -1 for axis in axes]
    names = json.dumps([axis if isinstance(axis, str) else "" for axis in axes])
    return f'input {{ name: "{name}" dtype: {dtype} shape: {shape} axes: {names} }}'


def node(op: str, weights: str = "", name: str = "", **inputs: str) -> str:
    fields = [f'name: "{name}"' * bool(name), f'weights: "{weights}"' * bool(weights)]
    wires = [f'inputs {{ key: "{key}" value: "{value}" }}' for key, value in inputs.items()]
    return " ".join(filter(None, ["node {", *fields, f"op {{ {op} }}", *wires, "}"]))


def encoder_op(n_heads: int, norm_first: bool, quiet_softmax: bool, **rest: Any) -> str:
    flags = {"norm_first": norm_first, "quiet_softmax": quiet_softmax, "causal": rest.get("causal")}
    chosen = "".join(f" {name}: true" for name, value in flags.items() if value)
    return f"transformer_encoder {{ n_heads: {n_heads}{chosen} }}"


def encoder(masks: tuple[str, ...] = (), **sizes: Any) -> Iterator[str]:
    yield declare("x", "FP32", "batch", "length", sizes["d_model"])
    for mask in masks:
        yield declare(mask, "BOOL", "batch", *["length"] * (2 if mask == "mask_attn" else 1))
    yield node(encoder_op(**sizes), ".", "y", **{mask: mask for mask in masks})


def topics(encoder: dict[str, Any], **_: int) -> Iterator[str]:
    yield declare("tokens", "INT64", "batch", "length")
    yield declare("mask_pad", "BOOL", "batch", "length")
    yield node("embedding {}", "embedding_token", "words")
    yield node("positions {}", x="tokens")
    yield node("embedding {}", "embedding_pos")
    yield node("add {}", other="words")
    yield node("div { scalar: 2 }")
    yield node(encoder_op(**encoder), "transformer", mask_pad="mask_pad")
    yield node("slice { dim: 1 end: 1 }")
    yield node("squeeze { dim: 1 }")
    yield node("linear {}", "output")
    yield node("softmax {}", name="y")


def tagger(**_: int) -> Iterator[str]:
    yield declare("tokens", "INT64", "batch", "length")
    yield node("embedding {}", "embedding")
    yield node("bi_lstm {}", "lstm")
    yield node("linear {}", "output")
    yield node("log_softmax {}", name="y")


def vocoder(
    mels: int, rates: list[int], kernels: list[int], dilations: list[int], **_: int
) -> Iterator[str]:
    leak = "leaky_relu { negative_slope: 0.1 }"

    def conv(kernel: int, dilation: int = 1) -> str:
        return f"conv1d {{ dilation: {dilation} padding: {dilation * (kernel - 1) // 2} }}"

    yield declare("mel", "FP32", "batch", mels, "frames")
    yield node(conv(7), "pre")
    for stage, rate in enumerate(rates):
        up, total = f"stages.{stage}.up", ""
        yield node(leak)
        yield node(f"conv_transpose1d {{ stride: {rate} padding: {rate // 2} }}", up, up)
        for branch, kernel in enumerate(kernels):
            x = up
            for index, dilation in enumerate(dilations):
                step = f"stages.{stage}.branches.{branch}.{index}"
                yield node(leak, x=x)
                yield node(conv(kernel, dilation), f"{step}.dilated")
                yield node(leak)
                yield node(conv(kernel), f"{step}.plain")
                yield node("add {}", name=step, other=x)
                x = step
            if total:
                yield node("add {}", name=f"{x}.total", other=total)
            total = f"{x}.total" if total else x
        yield node(f"div {{ scalar: {len(kernels)} }}")
    yield node("leaky_relu {}")
    yield node(conv(7), "post")
    yield node("tanh {}", name="y")


def mnist(channels: list[int], widths: list[int], pooled: bool) -> Iterator[str]:
    yield declare("image", "FP32", "batch", 1, 28, 28)
    for block in range(len(channels) - 1):
        yield node("conv2d {}", f"blocks.{block}.conv")
        yield node("batch_norm {}", f"blocks.{block}.norm")
        yield node("relu {}" if pooled else "gelu {}")
        if pooled:
            yield node("max_pool2d { kernel_size: 2 }")
    yield node("flatten {}")
    for layer in range(len(widths) - 2):
        yield node("linear {}", f"layers.{layer}")
        yield node("gelu {}")
    yield node("linear {}", f"layers.{len(widths) - 2}", "y")


MANIFESTS: dict[str, Any] = {f.__name__: f for f in (encoder, topics, tagger, vocoder, mnist)}
