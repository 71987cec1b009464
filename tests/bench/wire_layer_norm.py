"""What a hosted layer norm costs the server, beside a plain gRPC server and a bare TCP echo.

The server inherits the environment, so `KILN_THREADS=1 ./dev bench wire` tries one of its flags.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue
from harness import PROGRAMS, Case, Figure, Times
from hosted import EXECUTE, INFER, MODEL_INFER, LayerNorm
from servers import Callers, Load, Round, load, serve, serve_kiln

ROUNDS = 11
ROUND_SECONDS = 0.3
WARM_UP_SECONDS = 1.0


def cases() -> Iterator[Case]:
    yield Case("wire: layer_norm [128, 768], 8 in flight", medium)
    yield Case("wire: layer_norm [1, 768], 32 in flight", small)
    yield Case("wire: layer_norm [4096, 1024] (16 MiB), 2 in flight", large)
    yield Case("wire: the Open Inference Protocol, 384 KiB, 8 in flight", open_inference)


def medium() -> Iterator[Figure]:
    work = LayerNorm(128, 768)
    cpu, faults = compare({"Kiln": kiln(work, 8), "plain gRPC": plain(work, 8), "TCP": echo(work)})
    yield cpu.cost("plain gRPC", at_most=0.6)
    yield cpu.cost("TCP", at_most=3.5)
    yield fault_figure(faults, at_most=2)


def small() -> Iterator[Figure]:
    work = LayerNorm(1, 768)
    cpu, faults = compare({"Kiln": kiln(work, 32), "plain gRPC": plain(work, 32)})
    yield cpu.cost("plain gRPC", at_most=0.6)
    yield fault_figure(faults)


def large() -> Iterator[Figure]:
    work = LayerNorm(4096, 1024)
    cpu, faults = compare({"Kiln": kiln(work, 2), "TCP": echo(work)})
    yield cpu.cost("TCP", at_most=1.6)
    yield fault_figure(faults)


def open_inference() -> Iterator[Figure]:
    work = LayerNorm(128, 768)
    cpu, _ = compare({"ModelInfer": kiln(work, 8, MODEL_INFER), "kiln.v1": kiln(work, 8, INFER)})
    yield cpu.cost("kiln.v1", at_most=1.2, of="ModelInfer")


def fault_figure(faults: Mapping[str, float], at_most: float | None = None) -> Figure:
    detail = ", ".join(f"{name} {count:.2f}" for name, count in faults.items())
    return Figure("page faults a request", faults["Kiln"], "", at_most=at_most, detail=detail)


def compare(
    contenders: Mapping[str, AbstractContextManager[Load]],
) -> tuple[Times, dict[str, float]]:
    """Each server's CPU time a request (the median round), and its page faults (the mean)."""
    with ExitStack() as stack:
        loads = {name: stack.enter_context(contender) for name, contender in contenders.items()}
        rounds: dict[str, list[Round]] = {name: [] for name in loads}
        for each in loads.values():
            each.run(WARM_UP_SECONDS)
        for _ in range(ROUNDS):
            for name, each in loads.items():
                rounds[name].append(each.run(ROUND_SECONDS))
    cpu, faults = Times(), {}
    for name, results in rounds.items():
        cpu[name] = float(np.median([r.cpu_seconds / r.requests for r in results]))
        faults[name] = sum(r.page_faults for r in results) / sum(r.requests for r in results)
    return cpu, faults


# Each of these is a server under load. Leaving it checks its replies.


@contextmanager
def kiln(work: LayerNorm, in_flight: int, method: str = EXECUTE) -> Iterator[Load]:
    with (
        work.repository() as models,
        serve_kiln(models) as server,
        load(server, work.request(method), Callers(method, in_flight)) as running,
    ):
        yield running
        work.check_reply(method, running.reply())


@contextmanager
def plain(work: LayerNorm, in_flight: int) -> Iterator[Load]:
    # BytesValue has the wire format of plain.Tensors with one tensor.
    request = BytesValue(value=work.x.tobytes()).SerializeToString()
    # Otherwise every handler has a team of threads, whose spinning would count too.
    one_thread = {"OMP_NUM_THREADS": "1"}
    with tempfile.NamedTemporaryFile() as weights:
        work.weights.tofile(weights.name)
        command = (PROGRAMS / "bench_plain", *work.x.shape, weights.name)
        with (
            serve(*command, environment=one_thread) as server,
            load(server, request, Callers("/plain.Plain/LayerNorm", in_flight)) as running,
        ):
            yield running
            work.check(BytesValue.FromString(running.reply()).value)


@contextmanager
def echo(work: LayerNorm) -> Iterator[Load]:
    with (
        serve(PROGRAMS / "bench_echo", work.x.nbytes) as server,
        load(server, work.x.tobytes()) as running,
    ):
        yield running
        if running.reply() != work.x.tobytes():
            raise AssertionError("the echo differs from the request")
