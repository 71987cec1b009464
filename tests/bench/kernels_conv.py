"""conv_transpose1d, channels-first in and out, on the upsampling layers of HiFi-GAN V1."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import peers
from harness import MIB, Array, Case, Figure, Times, normal, race, require_close, timed
from onednn import OneDnn
from runner import Kiln


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    taps: int
    stride: int
    # The frames that reach this layer for each frame of the spectrogram.
    upsampled: int = 1
    groups: int = 1

    def __str__(self) -> str:
        return f"{self.inputs} to {self.outputs}"

    @property
    def padding(self) -> int:
        return (self.taps - self.stride) // 2

    def weights(self) -> dict[str, Array]:
        return {
            "weight": normal(self.inputs, self.outputs // self.groups, self.taps, seed=1),
            "bias": normal(self.outputs, seed=2),
        }

    def kiln(self, x: Array, threads: int = 1) -> Kiln:
        options = f"stride: {self.stride} padding: {self.padding} groups: {self.groups}"
        return Kiln(f"conv_transpose1d {{ {options} }}", {"x": x}, self.weights(), threads)


HIFI_GAN = (
    Layer(512, 256, taps=16, stride=8),
    Layer(256, 128, taps=16, stride=8, upsampled=8),
    Layer(128, 64, taps=4, stride=2, upsampled=64),
    Layer(64, 32, taps=4, stride=2, upsampled=128),
)

# Other layers, each with its length.
OTHERS = {
    "HiFi-GAN's first, short": (HIFI_GAN[0], 32),
    "EnCodec, stride 5": (Layer(256, 128, taps=10, stride=5), 600),
    "BigVGAN, depthwise": (Layer(192, 192, taps=12, stride=2, groups=192), 4096),
    "Conv-TasNet, one output": (Layer(512, 1, taps=16, stride=8), 4000),
    "inverse STFT": (Layer(1026, 1, taps=1024, stride=256), 128),
}


def cases() -> Iterator[Case]:
    for frames in (128, 256):
        yield Case(f"conv_transpose1d HiFi-GAN V1, {frames} frames", partial(hifi_gan, frames))
    yield Case("conv_transpose1d other layers", other_layers)
    yield Case("conv_transpose1d beside oneDNN", beside_onednn)
    yield Case("conv_transpose1d new shapes", new_shapes)
    yield Case("conv_transpose1d two threads", two_threads)
    yield Case("conv_transpose1d 20,000 random shapes", random_shapes)


def against_peers(name: str, layer: Layer, length: int, at_least: float) -> Figure:
    """Kiln's speed as a multiple of the faster peer's."""
    x, weights = normal(1, layer.inputs, length), layer.weights()
    torch = peers.pytorch()
    pytorch = partial(
        torch.nn.functional.conv_transpose1d,
        *map(torch.from_numpy, (x, *weights.values())),
        stride=layer.stride,
        padding=layer.padding,
        groups=layer.groups,
    )
    onnx = peers.onnx_runtime(
        "ConvTranspose",
        {"x": x},
        weights,
        strides=[layer.stride],
        pads=[layer.padding] * 2,
        group=layer.groups,
    )
    with layer.kiln(x) as kiln:
        y = kiln.outputs()["y"]
        require_close("PyTorch", pytorch(), y)
        require_close("ONNX Runtime", onnx()[0], y)
        times = race({"Kiln": kiln.run, "PyTorch": timed(pytorch), "ONNX Runtime": timed(onnx)})
    ratio = min(times["PyTorch"], times["ONNX Runtime"]) / times["Kiln"]
    return Figure(f"{name} / peer", ratio, at_least=at_least, detail=times.describe(*times))


def hifi_gan(frames: int) -> Iterator[Figure]:
    figures = [against_peers(str(one), one, frames * one.upsampled, 1.1) for one in HIFI_GAN]
    yield from figures
    mean = statistics.geometric_mean(figure.value for figure in figures)
    yield Figure("geometric mean", mean, at_least=1.3)


def other_layers() -> Iterator[Figure]:
    for name, (layer, length) in OTHERS.items():
        yield against_peers(name, layer, length, 1)


def against_onednn(name: str, layer: Layer, length: int) -> Figure:
    """oneDNN's deconvolution in the layout that it prefers, with the reorders to and from it."""
    x = normal(1, layer.inputs, length)
    weight, bias = layer.weights().values()
    weight = weight.reshape(layer.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    weights = {"weights": weight if layer.groups > 1 else weight[0], "bias": bias}
    with layer.kiln(x) as kiln:
        y = kiln.outputs()["y"]
        options: dict[str, Any] = {"stride": layer.stride, "padding": layer.padding}
        with OneDnn(
            "deconvolution", {"src": x}, weights, shape=y.shape, layout="any", **options
        ) as onednn:
            require_close("oneDNN", onednn.outputs()["dst"], y)
            times = race({"Kiln": kiln.run, "oneDNN": onednn.run_with_reorders}, rounds=5)
    return replace(times.speedup("oneDNN", at_least=1), name=f"{name} / oneDNN")


def beside_onednn() -> Iterator[Figure]:
    for layer in HIFI_GAN:
        yield against_onednn(str(layer), layer, 128 * layer.upsampled)
    for name, (layer, length) in OTHERS.items():
        yield against_onednn(name, layer, length)


def ratio_of(name: str, times: Times, over: str, under: str, **target: float) -> Figure:
    ratio = times[over] / times[under]
    return Figure(name, ratio, "x", detail=times.describe(over, under), **target)


def new_shapes() -> Iterator[Figure]:
    random = np.random.default_rng(0)
    for layer in HIFI_GAN:
        longest = 160 * layer.upsampled
        lengths = random.choice(np.arange(longest // 8, longest), 96, replace=False)
        with layer.kiln(normal(1, layer.inputs, longest)) as kiln:
            times = kiln.new_and_repeated([{"x": (1, layer.inputs, n)} for n in lengths])
        yield ratio_of(f"{layer}, new / repeated", times, "new", "repeated", at_most=1.25)

    layer = HIFI_GAN[-1]
    with layer.kiln(normal(96, layer.inputs, 200)) as kiln:
        batches = random.permutation(96) + 1
        times = kiln.new_and_repeated([{"x": (n, layer.inputs, 200)} for n in batches])
    yield ratio_of("batches, new / repeated", times, "new", "repeated", at_most=1.25)


def two_threads() -> Iterator[Figure]:
    for layer in HIFI_GAN:
        x = normal(1, layer.inputs, 256 * layer.upsampled)
        with layer.kiln(x) as one, layer.kiln(x, threads=2) as two:
            require_close("one thread", one.outputs()["y"], two.outputs()["y"])
            # A shared machine's cores change speed one by one, so the best times of one thread
            # and of two come from different moments. Neighbouring turns are compared instead.
            turns = [
                Times(one=statistics.median(one.run(0.03)), two=statistics.median(two.run(0.03)))
                for _ in range(15)
            ]
        times = sorted(turns, key=lambda turn: turn["one"] / turn["two"])[len(turns) // 2]
        yield ratio_of(f"{layer}, speed / one thread", times, "one", "two", at_least=1.7)


def random_shapes() -> Iterator[Figure]:
    """The weight is sent with each call, so that its sizes vary too."""
    random = np.random.default_rng(0)
    calls = [
        {"x": (batch, inputs, length), "weight": (inputs, outputs, taps)}
        for batch, inputs, outputs, taps, length in random.integers(
            1, (4, 65, 33, 9, 513), (20_000, 5)
        )
    ]
    largest = {"x": normal(3, 64, 512), "weight": normal(64, 32, 8)}
    with Kiln("conv_transpose1d { stride: 2 }", largest) as kiln:
        kiln.sweep([{}])
        start = kiln.resident_bytes() / MIB
        resident = []
        for first in range(0, len(calls), 1000):
            kiln.sweep(calls[first : first + 1000])
            resident.append(kiln.resident_bytes() / MIB)
    half, end = resident[len(resident) // 2 - 1], resident[-1]
    detail = f"{start:.1f} MiB at first, {half:.1f} halfway, {end:.1f} at the end"
    yield Figure("growth in all", end - start, "MiB", at_most=64, detail=detail)
    yield Figure("growth in the second half", end - half, "MiB", at_most=2)
