"""Linear layers, matmul and attention, beside the primitives of oneDNN that would do their work."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
from harness import Case, Figure, normal, race, require_close
from onednn import OneDnn
from runner import Kiln


def linear(rows: int, inputs: int, outputs: int, gelu: bool = False) -> Iterator[Figure]:
    """oneDNN has one matmul for the whole layer, which it compiles for this number of rows."""
    x, bias = normal(rows, inputs), normal(outputs, seed=2)
    weight = (normal(inputs, outputs, seed=1) / inputs**0.5).astype(np.float16)
    wide = weight.astype(np.float32)
    after = "after { kind: GELU }" if gelu else ""
    ways = {"Kiln": (wide, ""), "FP16 weights": (weight, ""), "int8": (wide, "precision: INT8")}
    with ExitStack() as stack:
        weights = {"weights": wide, "bias": bias[None]}
        options = {"activation": "gelu"} if gelu else {}
        dnnl = stack.enter_context(OneDnn("matmul", {"src": x}, weights, **options))
        contenders = {"oneDNN": dnnl.run}
        for name, (stored, precision) in ways.items():
            op = f"linear {{ fusion {{ {after} {precision} }} }}"
            kiln = stack.enter_context(Kiln(op, {"x": x}, {"weight": stored, "bias": bias}))
            tolerance = 0.1 if precision else 1e-5
            require_close("oneDNN", dnnl.outputs()["dst"], kiln.outputs()["y"], tolerance)
            contenders[name] = kiln.run
        times = race(contenders)
    yield times.speedup("oneDNN", at_least=1)
    for name in "FP16 weights", "int8":
        yield replace(times.speedup("Kiln", of=name), name=f"speed with {name} / FP32")


def matmul(batch: int, rows: int, depth: int, columns: int) -> Iterator[Figure]:
    x, other = normal(batch, rows, depth), normal(batch, depth, columns, seed=1)
    with (
        Kiln("matmul {}", {"x": x, "other": other}) as kiln,
        OneDnn("matmul", {"src": x, "weights": other}) as dnnl,
    ):
        require_close("oneDNN", dnnl.outputs()["dst"], kiln.outputs()["y"])
        yield race({"Kiln": kiln.run, "oneDNN": dnnl.run}).speedup("oneDNN", at_least=1)


def attention(heads: int, length: int, size: int) -> Iterator[Figure]:
    """oneDNN's time is that of two matmuls and a softmax, on heads that are already apart."""
    query, key, value = (normal(heads, length, size, seed=seed) for seed in range(3))
    joined = {
        name: array.swapaxes(0, 1).reshape(1, length, -1)
        for name, array in (("query", query), ("key", key), ("value", value))
    }
    with ExitStack() as stack:
        enter = stack.enter_context
        kiln = enter(Kiln(f"attention {{ n_heads: {heads} }}", joined))
        scores = enter(OneDnn("matmul", {"src": query / size**0.5, "weights": key}, transposed=1))
        softmax = enter(OneDnn("softmax", {"src": scores.outputs()["dst"]}, axis=2))
        sums = enter(OneDnn("matmul", {"src": softmax.outputs()["dst"], "weights": value}))
        theirs = sums.outputs()["dst"].swapaxes(0, 1).reshape(1, length, -1)
        require_close("oneDNN", theirs, kiln.outputs()["y"])
        parts = {"scores": scores.run, "softmax": softmax.run, "sums": sums.run}
        times = race({"Kiln": kiln.run, **parts})
    times["oneDNN"] = sum(times[part] for part in parts)
    yield times.speedup("oneDNN", at_least=1)


def cases() -> Iterator[Case]:
    for inputs, outputs in (384, 1152), (3072, 768):
        for rows in 1, 14, 128, 1024:
            name = f"linear {inputs} to {outputs}, [{rows}, {inputs}]"
            yield Case(name, partial(linear, rows, inputs, outputs))
    yield Case("linear 384 to 1536 and GELU, [128, 384]", partial(linear, 128, 384, 1536, True))
    for sizes in (12, 128, 64, 128), (1, 512, 512, 512):
        yield Case(f"matmul of batch, M, K, N {sizes}", partial(matmul, *sizes))
    for shape in (12, 14, 32), (12, 128, 32), (12, 512, 64):
        yield Case(f"attention of heads, length, size {shape}", partial(attention, *shape))
