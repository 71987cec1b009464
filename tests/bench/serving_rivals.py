"""Requests a second and their p99 beside Triton's and MLServer's, each at its best settings.

perf_analyzer needs the call ModelConfig, which MLServer lacks, so load.cc loads that one.
"""

import csv
import itertools
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import NamedTemporaryFile

from harness import ROOT, Case, Figure, format_seconds
from hosted import MODEL_INFER, LayerNorm
from kiln_testing import programs
from rivals import mlserver, triton
from servers import Callers, Server, load, serve_kiln

CLIENTS = ROOT / ".deps/clients"
GLIBC = CLIENTS / "x86_64-conda-linux-gnu/sysroot/lib64"
PERF_ANALYZER = (
    *(GLIBC / "ld-linux-x86-64.so.2", "--library-path", f"{GLIBC}:{CLIENTS / 'lib'}"),
    CLIENTS / "perf_analyzer/perf_analyzer/bin/perf_analyzer",
)
# It keeps a copy of every tensor, and the page faults would take the CPU from the servers.
MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=33554432"
MODES = ("--sync", "--async", "--async --streaming")
ROUNDS = 3


@dataclass(frozen=True)
class Result:
    requests_a_second: float
    p99_seconds: float


def cases() -> Iterator[Case]:
    for rows, in_flight in ((1, 32), (128, 8)):
        name = f"layer_norm [{rows}, 768], {in_flight} in flight"
        yield Case(f"serving: Triton, {name}", partial(beside_triton, rows, in_flight))
        yield Case(f"serving: MLServer, {name}", partial(beside_mlserver, rows, in_flight))


def beside_triton(rows: int, in_flight: int) -> Iterator[Figure]:
    work = LayerNorm(rows, 768)
    measure = partial(perf_analyzer, work=work, in_flight=in_flight)

    def best_mode(server: Server) -> str:
        return max(MODES, key=lambda mode: measure(server, mode).requests_a_second)

    tried = {}
    for settings in itertools.product((1, 2), (False, True)):
        with triton(work, *settings) as server:
            tried[settings] = measure(server, "--async").requests_a_second
    best = max(tried, key=tried.__getitem__)
    with kiln(work) as ours, triton(work, *best) as theirs:
        light = [rate(ours, work, in_flight), rate(theirs, work, in_flight, leading=(1,))]
        modes = {server: best_mode(server) for server in (ours, theirs)}
        rounds = [[measure(*each) for each in modes.items()] for _ in range(ROUNDS)]
    rates = [statistics.median(each[i].requests_a_second for each in rounds) for i in (0, 1)]
    p99 = [statistics.median(each[i].p99_seconds for each in rounds) for i in (0, 1)]
    detail = f"Kiln {rates[0]:.0f} ({modes[ours]}), Triton {rates[1]:.0f} ({modes[theirs]}"
    detail += f", {best[0]} instances, batching {best[1]})"
    yield Figure("requests a second / Triton", rates[0] / rates[1], at_least=3, detail=detail)
    detail = f"Kiln {format_seconds(p99[0])}, Triton {format_seconds(p99[1])}"
    yield Figure("p99 / Triton", p99[0] / p99[1], at_most=1, detail=detail)
    detail = f"Kiln {light[0]:.0f}, Triton {light[1]:.0f}"
    yield Figure("requests a second, by load.cc", light[0] / light[1], detail=detail)


def beside_mlserver(rows: int, in_flight: int) -> Iterator[Figure]:
    work = LayerNorm(rows, 768)
    tried = {}
    with kiln(work) as ours:
        for settings in ((0, False), (0, True), (2, False)):
            with mlserver(work, *settings) as theirs:
                tried[settings] = rate(theirs, work, in_flight), rate(ours, work, in_flight)
    best = max(tried, key=tried.__getitem__)
    their_rate, our_rate = tried[best]
    detail = f"Kiln {our_rate:.0f}, MLServer {their_rate:.0f}"
    detail += f" ({best[0]} workers, batching {best[1]})"
    yield Figure("requests a second / MLServer", our_rate / their_rate, at_least=3, detail=detail)


@contextmanager
def kiln(work: LayerNorm) -> Iterator[Server]:
    with work.repository() as models, serve_kiln(models) as server:
        yield server


def rate(server: Server, work: LayerNorm, in_flight: int, leading: tuple[int, ...] = ()) -> float:
    """Requests a second under load.cc, which unlike perf_analyzer looks at the answers."""
    request = work.model_infer((*leading, *work.x.shape))
    with load(server, request, Callers(MODEL_INFER, in_flight)) as running:
        running.run(0.5)
        spell = running.run(1.5)
        work.check_reply(MODEL_INFER, running.reply())
    return spell.requests / spell.seconds


def perf_analyzer(server: Server, mode: str, work: LayerNorm, in_flight: int) -> Result:
    """Over three short windows, after a warm-up."""
    rows, length = work.x.shape
    with NamedTemporaryFile("r") as report:
        flags = f"-m norm -i grpc -u 127.0.0.1:{server.port} --shape x:{rows},{length} {mode}"
        flags += f" --concurrency-range {in_flight} --warmup-request-count {4 * in_flight}"
        flags += " --measurement-interval 400 --stability-percentage 999"
        command = (*PERF_ANALYZER, *flags.split(), "-f", report.name)
        programs.succeeded(programs.run(*command, env={"GLIBC_TUNABLES": MALLOC}))
        (row,) = csv.DictReader(report)
    return Result(float(row["Inferences/Second"]), float(row["p99 latency"]) / 1e6)
