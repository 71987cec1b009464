"""The array ops at the sizes of real models, beside PyTorch and a copy of their input."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import peers
from harness import Case, Figure, normal, race, require_close, timed
from runner import Kiln

Shapes = Mapping[str, tuple[int, ...]]
Formula = Callable[..., Any]

HIDDEN: Shapes = {"x": (128, 1536)}
WORK: list[tuple[str, Shapes, Formula]] = [
    ("relu {}", HIDDEN, lambda x: x.relu()),
    ("gelu {}", HIDDEN, lambda x: peers.pytorch().nn.functional.gelu(x)),
    ("tanh {}", HIDDEN, lambda x: x.tanh()),
    ("softmax {}", {"x": (12, 128, 128)}, lambda x: x.softmax(-1)),
    ("add {}", {"x": (128, 1536), "other": (1536,)}, lambda x, other: x + other),
    ("mean_dim { dim: 1 }", {"x": (32, 64, 384)}, lambda x: x.mean(1, keepdim=True)),
    ("permute { axes: [0, 2, 3, 1] }", {"x": (1, 64, 56, 56)}, lambda x: x.permute(0, 2, 3, 1)),
    ("permute { axes: [0, 3, 1, 2] }", {"x": (1, 56, 56, 64)}, lambda x: x.permute(0, 3, 1, 2)),
    ("permute { axes: [0, 2, 3, 1] }", {"x": (1, 3, 224, 224)}, lambda x: x.permute(0, 2, 3, 1)),
    ("transpose {}", {"x": (1, 128, 8192)}, lambda x: x.mT),
]


def cases() -> Iterator[Case]:
    for op, shapes, formula in WORK:
        yield Case(f"array: {op} {list(shapes['x'])}", partial(compare, op, shapes, formula))


def compare(op: str, shapes: Shapes, formula: Formula) -> Iterator[Figure]:
    inputs = {name: normal(*shape) for name, shape in shapes.items()}
    tensors = [peers.pytorch().from_numpy(array) for array in inputs.values()]

    def pytorch() -> Any:
        return formula(*tensors).contiguous()

    with Kiln(op, inputs) as kiln:
        require_close("PyTorch", pytorch(), kiln.outputs()["y"])
        contenders = {"Kiln": kiln.run, "memcpy": kiln.memcpy, "PyTorch": timed(pytorch)}
        times = race(contenders, rounds=5, seconds=0.01)
    yield times.speedup("PyTorch")
    yield times.cost("memcpy")
