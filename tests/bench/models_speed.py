"""Whole models, beside ONNX Runtime, OpenVINO, PyTorch and Burn.

The first run downloads and exports the models, and builds Burn. These variables change a run:

    BENCH_PEERS="ONNX Runtime"  only these peers, with commas between them; if empty, none
    BENCH_ROUNDS=3              so many turns for each contender
    BENCH_THREADS=2             for each contender; the default is 1. Burn runs only on 1.
    BENCH_PLAN=1                also prints Kiln's steps, with their shares of the time
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import peers
import served
import subjects
from harness import Array, Case, Contender, Figure, Skipped, race, require_close, timed
from kiln_testing.models import exports, hub
from kiln_testing.models.burn_models import BACKENDS
from kiln_testing.protocol import models_pb2, tensor_pb2
from subjects import Subject

THREADS = int(os.environ.get("BENCH_THREADS", 1))
ONNX_RUNTIME, IN_INT8, OPENVINO = "ONNX Runtime", "ONNX Runtime in int8", "OpenVINO"


@dataclass(frozen=True)
class Entrant:
    """One way in which a peer runs the model. A peer is judged by its quickest."""

    way: str
    output: Any
    contender: Contender


def in_process(way: str, call: Callable[[], Any]) -> Entrant:
    return Entrant(way, np.array(call()), timed(call))


def sessions(folder: Path, subject: Subject) -> Iterator[Entrant]:
    for file in sorted(folder.glob(subject.onnx_forms)):
        session = exports.session(file, THREADS, subject.onnx_sizes)
        run = partial(session.run, None, subject.inputs)
        yield in_process(file.stem, lambda run=run: run()[0])  # type: ignore[misc]


def onnx_runtime(subject: Subject, _precision: str, _: ExitStack) -> Iterator[Entrant]:
    return sessions(subject.onnx(), subject)


def onnx_runtime_in_int8(subject: Subject, precision: str, _: ExitStack) -> Iterator[Entrant]:
    if precision == "INT8":
        yield from sessions(exports.minilm_int8(), subject)


def openvino(subject: Subject, precision: str, _: ExitStack) -> Iterator[Entrant]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or it reports its import.
    import openvino as ov

    core = ov.Core()
    model = core.read_model(subject.onnx() / "plain.onnx")
    model.reshape({name: array.shape for name, array in subject.inputs.items()})
    # Its int8 needs calibration data.
    way = "bf16" if precision == "BF16" else "f32"
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": way}
    # Pinning would hold this process, and the peers in it, to one core.
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    yield in_process(way, lambda: request.infer(subject.inputs, share_inputs=True)[0])


def pytorch(subject: Subject, precision: str, _: ExitStack) -> Iterator[Entrant]:
    torch = peers.pytorch()
    torch.set_num_threads(THREADS)
    forward, tensors = subject.pytorch(), list(map(torch.from_numpy, subject.inputs.values()))

    def call() -> Any:
        with torch.inference_mode(), torch.autocast("cpu", enabled=precision == "BF16"):
            return forward(*tensors).float().numpy()

    yield in_process("bf16" if precision == "BF16" else "f32", call)


def burn(subject: Subject, _: str, stack: ExitStack) -> Iterator[Entrant]:
    if subject.burn and THREADS == 1:
        for backend in BACKENDS:
            running = stack.enter_context(subject.burn.run(subject.record, subject.inputs, backend))
            yield Entrant(backend, running.output, running.repeat)


PEERS = {
    ONNX_RUNTIME: onnx_runtime,
    IN_INT8: onnx_runtime_in_int8,
    OPENVINO: openvino,
    "PyTorch": pytorch,
    "Burn": burn,
}


def by_turn(contender: Contender) -> Contender:
    """Kiln's clock gives the mean of a turn, so the peers' must."""
    return lambda seconds: [fmean(contender(seconds))]


def require_same(peer: str, theirs: Any, ours: Array, precision: str, tolerance: float) -> None:
    if precision == "FP32":
        return require_close(peer, theirs, ours, tolerance)
    cosine = np.vdot(theirs, ours) / np.linalg.norm(theirs) / np.linalg.norm(ours)
    if not cosine > 0.9:
        raise AssertionError(f"{peer} and Kiln have a cosine of only {cosine:.4f}")


def compare(
    make: Callable[[], Subject],
    targets: dict[str, float],
    precision: str = "FP32",
    rounds: int = 15,
    seconds: float = 0.02,
    with_call: bool = False,
    tolerance: float = 1e-4,
    among: Iterable[str] = tuple(PEERS),
) -> Iterator[Figure]:
    """With `with_call`, Kiln's time is that of a call from Python, though the peers make none."""
    subject = make()
    chosen = filter(None, os.environ.get("BENCH_PEERS", ",".join(among)).split(","))
    rounds = int(os.environ.get("BENCH_ROUNDS", rounds))
    with ExitStack() as stack:
        kiln = served.Served(stack.enter_context(served.start(subject, THREADS)), subject)
        described = kiln.server.models.Describe(models_pb2.DescribeRequest(model="model"))
        if (actual := tensor_pb2.DataType.Name(described.precision)) != precision:
            raise Skipped(f"this CPU lacks the instructions for {precision}, so Kiln runs {actual}")
        entrants = {peer: list(PEERS[peer](subject, precision, stack)) for peer in chosen}
        contenders: dict[str, Contender] = {"Kiln": kiln.compute}
        for peer, ways in entrants.items():
            for entrant in ways:
                require_same(peer, entrant.output, kiln.output, precision, tolerance)
                contenders[f"{peer} ({entrant.way})"] = by_turn(entrant.contender)
        times = race(contenders, rounds, seconds)
        if "BENCH_PLAN" in os.environ:
            print(kiln.plan())

    times["from Python"] = float(np.percentile(kiln.round_trips[-rounds:], 10))
    ours = "from Python" if with_call else "Kiln"
    for peer in filter(entrants.get, entrants):
        names = sorted(
            (name for name in times if name.startswith(f"{peer} (")), key=times.__getitem__
        )
        figure = times.speedup(names[0], targets.get(peer), of=ours)
        yield replace(figure, name=f"speed / {peer}", detail=times.describe(ours, *names))
    yield replace(times.cost("Kiln", of="from Python"), name="time with gRPC / without")


def cases() -> Iterator[Case]:
    def case(
        name: str, make: Callable[[], Subject], targets: dict[str, float], **rest: Any
    ) -> Case:
        return Case(name, partial(compare, make, targets, **rest))

    def faster(target: float) -> dict[str, float]:
        """A target against the faster of the two runtimes."""
        return {ONNX_RUNTIME: target, OPENVINO: target}

    minilm, resnet18, mnist = subjects.minilm, subjects.resnet18, subjects.mnist
    yield case("MiniLM f32, 128 tokens", minilm, faster(1.05))
    query = partial(minilm, inputs=partial(subjects.one_text, 14))
    yield case("MiniLM f32, a query of 14 tokens", query, faster(1.1), with_call=True)
    int8 = faster(2) | {IN_INT8: 1.25}
    yield case("MiniLM int8, 128 tokens", partial(minilm, "int8"), int8, precision="INT8")
    yield case("ResNet-18 f32", resnet18, faster(1.2))
    single_calls = {"rounds": 3, "seconds": 0}
    mpnet = partial(subjects.text_encoder, hub.MPNET)
    modernbert = partial(subjects.text_encoder, hub.MODERNBERT)
    yield case("MPNet f32, 128 tokens", partial(mpnet, 128), faster(1), **single_calls)
    yield case("ModernBERT f32, 128 tokens", partial(modernbert, 128), faster(1), **single_calls)
    # A call takes many seconds, so only the runtimes run, and ONNX Runtime in its quicker form.
    yield case(
        "ModernBERT f32, 2,048 tokens",
        partial(modernbert, 2048, onnx_forms="fused.onnx"),
        faster(1.5),
        among=(ONNX_RUNTIME, OPENVINO),
        rounds=1,
        seconds=0,
        # One token magnifies rounding: PyTorch's FP32 is 1.4e-4 from its own float64 there.
        tolerance=1e-3,
    )
    yield case("ViT f32", subjects.vit, faster(1), **single_calls)
    bf16 = {ONNX_RUNTIME: 1.6}
    yield case("MiniLM bf16, 128 tokens", partial(minilm, "bf16"), bf16, precision="BF16")
    yield case("ResNet-18 bf16", partial(resnet18, "bf16"), bf16, precision="BF16")
    burn = {"Burn": 2.0}
    yield case("Burn's vocoder, 100 frames", subjects.vocoder, faster(1.3) | burn, rounds=5)
    yield case("Burn's TransformerEncoder, 128 tokens", subjects.topics, faster(1.05) | burn)
    yield case("Burn's BiLSTM tagger, 64 tokens", subjects.tagger, faster(1.05) | burn)
    yield case("Burn's MNIST of 0.22", partial(mnist, subjects.MNIST), faster(1.1) | burn)
    yield case("Burn's MNIST of 0.14", partial(mnist, subjects.OLD_MNIST), faster(1.1) | burn)
