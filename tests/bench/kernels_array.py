"""The array ops at the sizes of real models, beside PyTorch, oneDNN and a copy of their input."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import peers
from harness import Case, Figure, normal, race, require_close, timed
from onednn import OneDnn
from runner import Kiln

Shape = tuple[int, ...]
Formula = Callable[..., Any]


@dataclass(frozen=True)
class Work:
    op: str
    shapes: Mapping[str, Shape]
    pytorch: Formula
    # oneDNN's primitive for the same work, with its options.
    primitive: str
    options: Mapping[str, Any]
    # As a multiple of PyTorch's speed.
    at_least: float | None = None


def activation(name: str, formula: Formula) -> Work:
    return Work(f"{name} {{}}", {"x": (128, 1536)}, formula, "eltwise", {"algorithm": name})


def add(x: Shape, other: Shape) -> Work:
    return Work("add {}", {"x": x, "other": other}, operator.add, "binary", {"algorithm": "add"}, 1)


def mean(shape: Shape, dim: int) -> Work:
    options = {"algorithm": "mean", "shape": (*shape[:dim], 1, *shape[dim + 1 :])}
    op = f"mean_dim {{ dim: {dim} }}"
    return Work(op, {"x": shape}, lambda x: x.mean(dim, keepdim=True), "reduction", options, 1)


def permute(shape: Shape, *axes: int) -> Work:
    op = f"permute {{ axes: {list(axes)} }}"
    return Work(op, {"x": shape}, lambda x: x.permute(axes), "reorder", {"axes": axes})


WORK = [
    activation("relu", lambda x: x.relu()),
    activation("gelu", lambda x: peers.pytorch().nn.functional.gelu(x)),
    activation("tanh", lambda x: x.tanh()),
    Work("softmax {}", {"x": (12, 128, 128)}, lambda x: x.softmax(-1), "softmax", {"axis": 2}),
    add((128, 1536), (1, 1536)),
    add((128, 384), (128, 384)),
    mean((32, 64, 384), 1),
    mean((32, 64, 384), 2),
    permute((1, 64, 56, 56), 0, 2, 3, 1),
    permute((1, 56, 56, 64), 0, 3, 1, 2),
    permute((1, 3, 224, 224), 0, 2, 3, 1),
    permute((1, 224, 224, 3), 0, 3, 1, 2),
    Work("transpose {}", {"x": (1, 128, 8192)}, lambda x: x.mT, "reorder", {"axes": (0, 2, 1)}),
]


def cases() -> Iterator[Case]:
    for work in WORK:
        yield Case(f"array: {work.op} {list(work.shapes['x'])}", partial(compare, work))


def compare(work: Work) -> Iterator[Figure]:
    inputs = {name: normal(*shape, seed=i) for i, (name, shape) in enumerate(work.shapes.items())}
    tensors = [peers.pytorch().from_numpy(array) for array in inputs.values()]

    def pytorch() -> Any:
        return work.pytorch(*tensors).contiguous()

    sources = dict(zip(("src", "src_1"), inputs.values(), strict=False))
    with Kiln(work.op, inputs) as kiln, OneDnn(work.primitive, sources, **work.options) as onednn:
        y = kiln.outputs()["y"]
        require_close("PyTorch", pytorch(), y)
        require_close("oneDNN", onednn.outputs()["dst"], y)
        contenders = {
            "Kiln": kiln.run,
            "memcpy": kiln.memcpy,
            "PyTorch": timed(pytorch),
            "oneDNN": onednn.run,
        }
        times = race(contenders, rounds=5, seconds=0.01)
    yield times.speedup("PyTorch", work.at_least)
    yield times.speedup("oneDNN", at_least=1)
    yield times.cost("memcpy")
