"""What batching gains on a small model under load, and what it costs a lone caller."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from harness import Array, Case, Figure
from hosted import INFER
from kiln_testing import protocol, reference
from servers import Callers, load, serve_kiln

WIDTHS = (784, 1024, 1024, 10)
ROUNDS, SECONDS = 7, 0.3


def cases() -> Iterator[Case]:
    yield Case("serving: batching, 64 callers", partial(compare, 64, at_least=2))
    yield Case("serving: batching, one caller", partial(compare, 1, at_least=0.95))


def write_perceptron(folder: Path) -> tuple[Array, Array]:
    """Returns an input and its answer. Small integers add up exactly, so all replies are equal."""
    rng = np.random.default_rng(0)
    manifest = f"""format: 1 record: "model.safetensors" layout: BURN output {{ name: "y" }}
        input {{ name: "x" dtype: FP32 shape: [-1, {WIDTHS[0]}] axes: ["batch", ""] }}"""
    weights = {}
    y = x = rng.integers(0, 2, (1, WIDTHS[0])).astype(np.float32)
    for i, shape in enumerate(pairwise(WIDTHS)):
        weight = weights[f"fc{i}.weight"] = rng.integers(-1, 2, shape).astype(np.float32)
        manifest += (
            f'\nnode {{ weights: "fc{i}" op {{ linear {{}} }} }} node {{ op {{ relu {{}} }} }}'
        )
        y = np.maximum(y @ weight, 0)
    reference.write_safetensors(folder / "model.safetensors", weights)
    (folder / "model.pbtxt").write_text(manifest)
    return x, y


def compare(callers: int, at_least: float) -> Iterator[Figure]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        x, y = write_perceptron(Path(folder, "mlp"))
        request = protocol.infer_request("mlp", {"x": x}).SerializeToString()
        loads = []
        for flags in ((), ("--max-batch-size", 1)):
            server = stack.enter_context(serve_kiln(Path(folder), *flags))
            loads.append(stack.enter_context(load(server, request, Callers(INFER, callers))))
        # The first round warms them up.
        rounds = [[each.run(SECONDS) for each in loads] for _ in range(ROUNDS + 1)][1:]
        for each in loads:
            reply = protocol.inference_pb2.InferResponse.FromString(each.reply())
            np.testing.assert_array_equal(protocol.outputs_of(reply)["y"], y)
    on, off = (median(r.requests / r.seconds for r in side) for side in zip(*rounds, strict=True))
    detail = f"{on:.0f} and {off:.0f} a second"
    yield Figure("throughput / without batching", on / off, at_least=at_least, detail=detail)
