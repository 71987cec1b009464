"""The norms, beside a memcpy, PyTorch, ONNX Runtime and oneDNN's own primitives."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import peers
from harness import MIB, Array, Case, Figure, normal, race, require_close, timed
from onednn import OneDnn
from runner import Kiln

Shape = tuple[int, ...]

GROUPS = 32
# Its FP32 sums drift over a large group.
ONEDNN_TOLERANCE = 1e-4
# Layer norm has higher targets on these.
HEADLINE_ROWS = [(128, 768), (512, 1024)]
# MiniLM's, for a query and for a passage. The call's fixed cost outweighs a memcpy of the first.
QUERY_ROWS, PASSAGE_ROWS = (14, 384), (128, 384)
# From 0.4 to 64 MiB.
ROWS = sorted([*HEADLINE_ROWS, (1024, 96), (256, 768), (1999, 1024), (4096, 4096)], key=math.prod)
IMAGES = [(1, 128, 28, 28), (4, 512, 14, 14), (8, 64, 56, 56), (16, 256, 64, 64)]
# Stable Diffusion's U-Net and decoder, and a style-transfer network.
GROUPED = [(2, 1280, 8, 8), (2, 320, 64, 64), (1, 128, 256, 256)]
INSTANCES = [(1, 512, 14, 14), (1, 128, 64, 64), (4, 32, 256, 256)]


@dataclass(frozen=True)
class Norm:
    """One op, as each contender spells it. All take the weights in the same order."""

    op: str
    channel_axis: int
    weight_names: tuple[str, ...]
    pytorch: Callable[..., Any]  # Of torch.nn.functional, x and the weights.
    onnx: str | None = None

    def onednn(self, x: Array, weights: dict[str, Array]) -> OneDnn:
        primitive = self.op.split()[0]
        named = dict(zip(("scale", "shift", "mean", "variance"), weights.values(), strict=False))
        if primitive in ("group_norm", "instance_norm"):
            groups = GROUPS if primitive == "group_norm" else x.shape[1]
            return OneDnn("group_norm", {"src": x}, named, groups=groups)
        return OneDnn(primitive, {"src": x}, named)

    def weights(self, shape: Shape) -> dict[str, Array]:
        channels = shape[self.channel_axis]
        return {
            name: np.exp(normal(channels, seed=seed) / 4)
            for seed, name in enumerate(self.weight_names, start=1)
        }


AFFINE = ("gamma", "beta")
RUNNING = (*AFFINE, "running_mean", "running_var")
NORMS = {
    "layer_norm": Norm(
        "layer_norm {}",
        -1,
        AFFINE,
        lambda f, x, g, b: f.layer_norm(x, g.shape, g, b),
        "LayerNormalization",
    ),
    "rms_norm": Norm(
        "rms_norm {}",
        -1,
        ("gamma",),
        lambda f, x, g: f.rms_norm(x, g.shape, g, 1e-5),
        "RMSNormalization",
    ),
    "batch_norm": Norm(
        "batch_norm {}",
        1,
        RUNNING,
        lambda f, x, g, b, m, v: f.batch_norm(x, m, v, g, b),
        "BatchNormalization",
    ),
    # As [N * H * W, C], which is the same bytes and which both peers take as it is.
    "batch_norm channels-last": Norm(
        "batch_norm { channels_last: true }",
        -1,
        RUNNING,
        lambda f, x, g, b, m, v: f.batch_norm(x, m, v, g, b),
        "BatchNormalization",
    ),
    "group_norm": Norm(
        f"group_norm {{ num_groups: {GROUPS} }}",
        1,
        AFFINE,
        lambda f, x, g, b: f.group_norm(x, GROUPS, g, b),
    ),
    "instance_norm": Norm(
        "instance_norm {}", 1, AFFINE, lambda f, x, g, b: f.instance_norm(x, weight=g, bias=b)
    ),
}


def cases() -> Iterator[Case]:
    shapes: dict[str, Sequence[Shape]] = {
        "layer_norm": [QUERY_ROWS, PASSAGE_ROWS, *ROWS],
        "rms_norm": ROWS,
        "batch_norm": IMAGES,
        "batch_norm channels-last": [(n * h * w, c) for n, c, h, w in IMAGES],
        "group_norm": GROUPED,
        "instance_norm": INSTANCES,
    }
    for name, norm in NORMS.items():
        for shape in shapes[name]:
            yield Case(f"{name} forward {list(shape)}", partial(forward, norm, shape))
    for shape in ROWS:
        yield Case(f"layer_norm backward {list(shape)}", partial(backward, shape))
    for name, norm in NORMS.items():
        yield Case(f"{name}, a new size each call", partial(new_sizes, norm))
    # Each takes over a millisecond, on data that the last-level cache holds.
    for op, shape in [
        ("layer_norm { prop_kind: BACKWARD }", (3072, 768)),
        (f"group_norm {{ num_groups: {GROUPS} prop_kind: BACKWARD }}", (2, 320, 64, 64)),
    ]:
        yield Case(f"{op.split()[0]} on two threads", partial(two_threads, op, shape))
    for name in ("layer_norm", "batch_norm", "instance_norm"):
        yield Case(f"{name} after 20,000 shapes", partial(random_shapes, name))


def forward(norm: Norm, shape: Shape) -> Iterator[Figure]:
    torch = peers.pytorch()
    x, weights = normal(*shape), norm.weights(shape)
    tensors = map(torch.from_numpy, [x, *weights.values()])
    pytorch = partial(norm.pytorch, torch.nn.functional, *tensors)
    with Kiln(norm.op, {"x": x}, weights) as kiln, norm.onednn(x, weights) as onednn:
        y = kiln.outputs()["y"]
        require_close("PyTorch", pytorch(), y)
        require_close("oneDNN", onednn.outputs()["dst"], y, ONEDNN_TOLERANCE)
        contenders = {
            "Kiln": kiln.run,
            "memcpy": kiln.memcpy,
            "PyTorch": timed(pytorch),
            "oneDNN": onednn.run,
        }
        if norm.onnx:
            onnx = peers.onnx_runtime(norm.onnx, {"x": x}, weights)
            require_close("ONNX Runtime", onnx()[0], y)
            contenders["ONNX Runtime"] = timed(onnx)
        times = race(contenders)
    yield times.speedup("oneDNN", at_least=1)
    if not norm.onnx:
        yield times.cost("memcpy")
        yield times.speedup("PyTorch", at_least=1.3)
        return
    headline = norm is NORMS["layer_norm"] and shape in HEADLINE_ROWS
    yield times.cost("memcpy", at_most=None if shape == QUERY_ROWS else 2.2)
    yield times.speedup("PyTorch", at_least=2 if headline else 1)
    yield times.speedup("ONNX Runtime", at_least=2 if headline else 1)


def backward(shape: Shape) -> Iterator[Figure]:
    """Each side has the forward pass's statistics, and returns all three gradients."""
    torch = peers.pytorch()
    x, diff_y, weights = normal(*shape), normal(*shape, seed=9), NORMS["layer_norm"].weights(shape)
    tx, tdy, gamma, beta = map(torch.from_numpy, [x, diff_y, *weights.values()])
    _, mean, rstd = torch.native_layer_norm(tx, gamma.shape, gamma, beta, 1e-5)
    gradients = torch.ops.aten.native_layer_norm_backward.default
    pytorch = partial(gradients, tdy, tx, gamma.shape, mean, rstd, gamma, beta, [True] * 3)
    inputs = {"x": x, "diff_y": diff_y, "mean": x.mean(-1), "variance": x.var(-1)}
    with (
        Kiln("layer_norm { prop_kind: BACKWARD }", inputs, weights) as kiln,
        OneDnn(
            "layer_norm_backward",
            dict(zip(("src", "diff_dst", "mean", "variance"), inputs.values(), strict=True)),
            {"scale": weights["gamma"], "shift": weights["beta"]},
        ) as onednn,
    ):
        for peer, results in (("PyTorch", pytorch()), ("oneDNN", onednn.outputs().values())):
            for theirs, ours in zip(results, kiln.outputs().values(), strict=True):
                require_close(peer, theirs, ours)
        times = race({"Kiln": kiln.run, "PyTorch": timed(pytorch), "oneDNN": onednn.run})
    yield times.speedup("oneDNN", at_least=1)
    yield times.speedup("PyTorch", at_least=1.3)


def new_sizes(norm: Norm) -> Iterator[Figure]:
    """Sequences of 1 to 512 positions with 768 channels, in a random order."""

    def shape(length: int) -> Shape:
        return (1, length, 768) if norm.channel_axis == -1 else (1, 768, length)

    lengths = np.random.default_rng(0).permutation(512) + 1
    with Kiln(norm.op, {"x": normal(*shape(512))}, norm.weights(shape(512))) as kiln:
        times = kiln.new_and_repeated([{"x": shape(length)} for length in lengths])
    yield times.cost("repeated", at_most=1.25, of="new")


def two_threads(op: str, shape: Shape) -> Iterator[Figure]:
    inputs = {"x": normal(*shape), "diff_y": normal(*shape, seed=9)}
    weights = {"gamma": normal(shape[1], seed=1), "beta": normal(shape[1], seed=2)}
    with Kiln(op, inputs, weights) as one, Kiln(op, inputs, weights, threads=2) as two:
        require_close("one thread", one.outputs()["diff_x"], two.outputs()["diff_x"])
        times = race({"one thread": one.run, "two": two.run})
    yield times.speedup("one thread", at_least=1.7, of="two")


def random_shapes(name: str) -> Iterator[Figure]:
    """Without weights, so that the channels vary too and the cache keeps on evicting."""
    last = " channels_last: true use_global_stats: false" if name == "batch_norm" else ""
    sizes = np.random.default_rng(0).integers(1, [4, 32, 2048], (20_000, 3), endpoint=True)
    resident = []
    with Kiln(f"{name} {{ affine: false{last} }}", {"x": normal(4, 32, 2048)}) as kiln:
        kiln.outputs()
        start = kiln.resident_bytes()
        for calls in np.split(sizes, 20):
            kiln.sweep([{"x": shape} for shape in calls.tolist()])
            resident.append((kiln.resident_bytes() - start) / MIB)
        cache = f"the cache counts {kiln.cache_bytes() / MIB:.0f} MiB"
    yield Figure("resident growth", resident[-1], "MiB", at_most=64, detail=cache)
    yield Figure("of that, in the second half", resident[-1] - resident[9], "MiB", at_most=4)
