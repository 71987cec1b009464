"""A whole model as a contender: in kiln-server, timed by its clock and by the caller's."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Array
from kiln_testing import programs
from kiln_testing.protocol import infer_request, inference_pb2, outputs_of
from subjects import Subject


class Served:
    def __init__(self, server: programs.Server, subject: Subject) -> None:
        self.server = server
        self._request = infer_request("model", subject.inputs).SerializeToString()
        self._infer = server.channel.unary_unary("/kiln.v1.Inference/Infer")
        response = inference_pb2.InferResponse.FromString(self._infer(self._request))
        self.output: Array = next(iter(outputs_of(response).values()))
        # The mean of each turn of `compute`, as its caller saw it.
        self.round_trips: list[float] = []

    def compute(self, seconds: float) -> list[float]:
        """The contender whose time is the model's alone, as that of the peers is."""
        if seconds:
            self._infer(self._request)  # Brings the data back into the CPU's caches.
        before, start, calls = self._computed(), time.perf_counter(), 0
        while calls == 0 or time.perf_counter() - start < seconds:
            self._infer(self._request)
            calls += 1
        self.round_trips.append((time.perf_counter() - start) / calls)
        return [(self._computed() - before) / calls]

    def _computed(self) -> float:
        return float(self.server.metric("kiln_compute_duration_seconds_sum"))

    def plan(self) -> str:
        return str(programs.succeeded(self.server.kiln("models", "model", "--plan")))


@contextmanager
def start(subject: Subject | None, threads: int = 1) -> Iterator[programs.Server]:
    """A server of `subject` as "model", or of nothing. KILN_* variables reach it."""
    with TemporaryDirectory() as folder:
        if subject:
            subject.place(Path(folder, "model"))
        flags = ("--models", folder, "--threads", threads, "--threads-per-request", threads)
        inherited = {name: value for name, value in os.environ.items() if name.startswith("KILN_")}
        server = programs.Server(*flags, env=inherited)
        try:
            yield server.connect()
        finally:
            server.stop()
