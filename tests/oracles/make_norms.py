"""Writes tests/data/norms/pytorch.txt: the norms and their gradients, by PyTorch in float64.

A case is a line with the op, then its inputs, then its outputs. Each of those lists is a count and
that many lines of `NAME RANK SIZES... VALUES...`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Tensors = dict[str, Any]

OUTPUT = Path(__file__).resolve().parents[1] / "data/norms/pytorch.txt"
# Large enough that misplacing it shows, and exact in FP32.
EPSILON = 0.125
AFFINE = ("gamma", "beta")
RUNNING = ("running_mean", "running_var")


@dataclass(frozen=True)
class Norm:
    # All but the closing brace.
    op: str
    shape: tuple[int, ...]
    channel_axis: int
    weights: tuple[str, ...]
    # y, of x and the weights by name.
    forward: Callable[..., Any]
    # What FORWARD_TRAINING returns besides y, of the same.
    statistics: Callable[..., Tensors]


def moments(x: Any, *axes: int) -> Tensors:
    return {"mean": x.mean(axes), "variance": x.var(axes, correction=0)}


def layer_norm(x: Any, gamma: Any = None, beta: Any = None, scale_shift: Any = None) -> Any:
    if scale_shift is not None:
        gamma, beta = scale_shift
    return functional.layer_norm(x, x.shape[-1:], gamma, beta, EPSILON)


def batch_norm(
    x: Any, gamma: Any, beta: Any, running_mean: Any = None, running_var: Any = None
) -> Any:
    training = running_mean is None
    return functional.batch_norm(x, running_mean, running_var, gamma, beta, training, eps=EPSILON)


NORMS = [
    *(
        Norm("layer_norm {", shape, -1, weights, layer_norm, lambda x, **_: moments(x, -1))
        for shape, weights in [
            ((2, 2, 9), AFFINE),
            ((2, 7), ("scale_shift",)),
            ((2, 5), ("gamma",)),
            ((6,), ()),
        ]
    ),
    Norm(
        "rms_norm {",
        (3, 9),
        -1,
        ("gamma",),
        lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, EPSILON),
        lambda x, **_: {"variance": x.square().mean(-1)},
    ),
    Norm(
        "group_norm { num_groups: 2",
        (2, 6, 3),
        1,
        AFFINE,
        lambda x, gamma, beta: functional.group_norm(x, 2, gamma, beta, EPSILON),
        lambda x, **_: moments(x.reshape(2, 2, -1), 2),
    ),
    Norm(
        "instance_norm {",
        (2, 3, 2, 3),
        1,
        AFFINE,
        lambda x, gamma, beta: functional.instance_norm(x, weight=gamma, bias=beta, eps=EPSILON),
        lambda x, **_: moments(x, 2, 3),
    ),
    Norm(
        "batch_norm { use_global_stats: false",
        (2, 3, 5),
        1,
        AFFINE,
        batch_norm,
        lambda x, **_: moments(x, 0, 2),
    ),
    Norm(
        "batch_norm { use_global_stats: false channels_last: true",
        (2, 4, 3),
        -1,
        AFFINE,
        lambda x, **weights: batch_norm(x.movedim(-1, 1), **weights).movedim(1, -1),
        lambda x, **_: moments(x, 0, 1),
    ),
    Norm(
        "batch_norm { use_global_stats: true",
        (2, 3, 2, 2),
        1,
        AFFINE + RUNNING,
        batch_norm,
        lambda running_mean, running_var, **_: {"mean": running_mean, "variance": running_var},
    ),
]


def draw(*shape: int) -> Any:
    """Multiples of 1/64, which are short in print and exact in FP32."""
    return (torch.randn(shape, dtype=torch.float64) * 64).round() / 64


def format_tensors(tensors: Tensors) -> Iterator[str]:
    yield str(len(tensors))
    for name, tensor in tensors.items():
        values = (f"{value:.9g}" for value in tensor.flatten().tolist())
        yield " ".join(map(str, [name, tensor.dim(), *tensor.shape, *values]))


def cases(norm: Norm) -> Iterator[tuple[str, Tensors, Tensors]]:
    channels = norm.shape[norm.channel_axis]
    inputs = {"x": draw(*norm.shape) + 1}
    for name in norm.weights:
        values = draw(2, channels) if name == "scale_shift" else draw(channels)
        inputs[name] = values.abs() if name == "running_var" else values
    learned = {name: t.requires_grad_() for name, t in inputs.items() if name not in RUNNING}
    y, diff_y = norm.forward(**inputs), draw(*norm.shape)
    gradients = torch.autograd.grad(y, list(learned.values()), diff_y)
    diffs = {f"diff_{name}": gradient for name, gradient in zip(learned, gradients, strict=True)}
    yield "FORWARD_INFERENCE", inputs, {"y": y}
    yield "FORWARD_TRAINING", inputs, {"y": y, **norm.statistics(**inputs)}
    yield "BACKWARD", {**inputs, "diff_y": diff_y}, diffs
    yield "BACKWARD_DATA", {**inputs, "diff_y": diff_y}, {"diff_x": diffs["diff_x"]}


def main() -> None:
    torch.manual_seed(0)
    lines = []
    for norm in NORMS:
        for kind, inputs, outputs in cases(norm):
            lines.append(f"{norm.op} epsilon: {EPSILON} prop_kind: {kind} }}")
            lines += [*format_tensors(inputs), *format_tensors(outputs), ""]
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
