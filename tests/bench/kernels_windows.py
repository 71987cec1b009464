"""Each of Kiln's own convolutions and pools, beside oneDNN's primitive for the same layer.

Kiln is channels-last, as in a model. oneDNN is judged by the quicker of that layout and the one
that it prefers, without the reorders that the second would need.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from harness import Array, Case, Figure, Times, normal, race, require_close
from onednn import OneDnn
from runner import Kiln


@dataclass(frozen=True)
class Layer:
    # "conv", "conv_transpose", "max_pool" or "avg_pool".
    kind: str
    cells: tuple[int, ...]
    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    @property
    def pools(self) -> bool:
        return self.kind.endswith("pool")

    def op(self) -> str:
        name = f"{self.kind}{len(self.cells)}d"
        if self.pools:
            options = f"kernel_size: {self.taps} strides: {self.stride}"
        else:
            options = f"stride: {self.stride} dilation: {self.dilation} groups: {self.groups}"
        return f"{name} {{ {options} padding: {self.padding} channels_last: true }}"

    def weights(self) -> dict[str, Array]:
        if self.pools:
            return {}
        taps = [self.taps] * len(self.cells)
        channels = (self.outputs, self.inputs // self.groups)
        if self.kind == "conv_transpose":
            channels = (self.inputs, self.outputs)
        return {"weight": normal(*channels, *taps, seed=1), "bias": normal(self.outputs, seed=2)}

    def onednn(self, x: Array, shape: tuple[int, ...], layout: str) -> OneDnn:
        axes = len(self.cells)
        options: dict[str, Any] = {"shape": shape, "layout": layout}
        options |= {"stride": [self.stride] * axes, "padding": [self.padding] * axes}
        if self.pools:
            kernel = [self.taps] * axes
            return OneDnn("pooling", {"src": x}, algorithm=self.kind, kernel=kernel, **options)
        weight, bias = self.weights().values()
        if self.kind == "conv_transpose":
            weight = weight.swapaxes(0, 1)
        if self.groups > 1:
            weight = weight.reshape(self.groups, -1, *weight.shape[1:])
        primitive = "convolution" if self.kind == "conv" else "deconvolution"
        weights = {"weights": weight, "bias": bias}
        return OneDnn(primitive, {"src": x}, weights, dilation=[self.dilation] * axes, **options)


METHODS = {
    "Winograd's F(2x2, 3x3)": (
        Layer("conv", (56, 56), 64, 64, 3, padding=1),
        Layer("conv", (14, 14), 256, 256, 3, padding=1),
        Layer("conv", (7, 7), 512, 512, 3, padding=1),
        Layer("conv", (13, 13), 64, 64, 3),
        Layer("conv", (24, 24), 16, 24, 3),
    ),
    "Winograd's F(2, 2)": (
        Layer("conv", (800,), 64, 64, 11, padding=25, dilation=5),
        Layer("conv", (6400,), 32, 32, 3, padding=1),
        Layer("conv", (25600,), 8, 8, 7, padding=3),
        Layer("conv", (500,), 384, 384, 3, padding=1),
        Layer("conv_transpose", (800,), 64, 32, 16, stride=8, padding=4),
    ),
    "narrow": (
        Layer("conv", (28, 28), 1, 64, 3),
        Layer("conv", (26, 26), 8, 16, 3),
        Layer("conv", (224, 224), 3, 64, 7, stride=2, padding=3),
        Layer("conv", (56, 56), 64, 128, 3, stride=2, padding=1),
        Layer("conv", (64, 64), 64, 3, 3, padding=1),
    ),
    "depthwise": (
        Layer("conv", (56, 56), 144, 144, 3, padding=1, groups=144),
        Layer("conv", (14, 14), 384, 384, 7, padding=3, groups=384),
    ),
    "pools": (
        Layer("max_pool", (112, 112), 64, 64, 3, stride=2, padding=1),
        Layer("max_pool", (26, 26), 64, 64, 2, stride=2),
        Layer("avg_pool", (28, 28), 128, 128, 2, stride=2),
    ),
    "gathered for oneDNN": (
        Layer("conv", (28, 28), 128, 256, 3, stride=2, padding=1),
        Layer("conv", (8, 14, 14), 32, 64, 3, padding=1),
        Layer("conv_transpose", (32, 32), 64, 32, 4, stride=2, padding=1),
    ),
}


def cases() -> Iterator[Case]:
    for method, layers in METHODS.items():
        yield Case(f"windows beside oneDNN: {method}", partial(map, against_onednn, layers))


def against_onednn(layer: Layer) -> Figure:
    x = normal(1, layer.inputs, *layer.cells)
    with ExitStack() as stack:
        kiln = stack.enter_context(Kiln(layer.op(), {"x": np.moveaxis(x, 1, -1)}, layer.weights()))
        y = np.moveaxis(kiln.outputs()["y"], -1, 1)
        contenders = {}
        for layout in ("channels_last",) if layer.pools else ("channels_last", "any"):
            onednn = stack.enter_context(layer.onednn(x, y.shape, layout))
            require_close("oneDNN", onednn.outputs()["dst"], y)
            contenders[f"{onednn.implementation()} ({layout})"] = onednn.run
        times = race({"Kiln": kiln.run} | contenders)
    quickest = min(times[name] for name in contenders)
    figure = Times(Kiln=times["Kiln"], oneDNN=quickest).speedup("oneDNN", at_least=1)
    name = f"{layer.kind} {list(layer.cells)}, {layer.inputs} to {layer.outputs}, {layer.taps} taps"
    return replace(figure, name=name, detail=times.describe(*times))
