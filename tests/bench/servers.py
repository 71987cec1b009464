"""Servers as contenders: starting one, loading it with load.cc, and what its process spends."""

import ctypes
import os
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from harness import PROGRAMS, ROOT, resident_bytes

STATUS_NAMES = [code.name for code in sorted(grpc.StatusCode, key=lambda code: code.value[0])]


@dataclass(frozen=True)
class Server:
    pid: int
    # The first on its `ready:` line, which is where it takes requests.
    port: int
    seconds_to_ready: float

    def cpu_seconds(self) -> float:
        """User and system time of all its threads. /proc has this only in ticks of 10 ms."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)

    def page_faults(self) -> int:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        minor, major = fields[7], fields[9]
        return int(minor) + int(major)

    def peak_resident_bytes(self) -> int:
        return resident_bytes(self.pid, peak=True)


@contextmanager
def serve(*command: object, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Runs a program that logs `ready: PROTOCOL=127.0.0.1:PORT` to standard error."""
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    try:
        assert process.stderr
        log = ""
        while not (ready := re.search(r"ready: \w+=127\.0\.0\.1:(\d+)", log)):
            log += (line := process.stderr.readline())
            if not line or "not ready" in line:
                raise RuntimeError(f"{command[0]} did not become ready:\n{log}")
        seconds = time.perf_counter() - start
        # A full pipe would stop the server.
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield Server(process.pid, int(ready[1]), seconds)
    finally:
        process.kill()
        process.wait()


def serve_kiln(
    models: Path, *flags: object, under: Sequence[object] = ()
) -> AbstractContextManager[Server]:
    """Kiln with metrics on, and the default settings but for `flags` and KILN_* variables.

    `under` is the start of a command that ends by executing the rest, as taskset does.
    """
    addresses = ("--address", "127.0.0.1:0", "--metrics-address", "127.0.0.1:0")
    program = ROOT / "build/release/bin/kiln-server"
    return serve(*under, program, "--models", models, *addresses, *flags)


@dataclass(frozen=True)
class Callers:
    """Each starts a gRPC call when its last has ended, but at most one a `period` of seconds."""

    method: str
    count: int
    connections: int = 1
    period: float = 0
    # 0 for none.
    deadline: float = 0


@dataclass(frozen=True)
class Round:
    """A spell of load, up to the end of its last call, and what the server spent on it."""

    # By the name of their status code.
    calls: Counter[str]
    seconds: float
    cpu_seconds: float
    page_faults: int

    @property
    def requests(self) -> int:
        """How many there were, all of which must have succeeded."""
        if self.calls.total() != self.calls["OK"]:
            raise AssertionError(f"calls failed: {dict(self.calls)}")
        return self.calls["OK"]


@dataclass(frozen=True)
class Load:
    """Connections to a server, and the one request that they repeat."""

    server: Server
    process: subprocess.Popen[bytes]
    reply_file: Path

    def run(self, seconds: float) -> Round:
        assert self.process.stdin and self.process.stdout
        cpu, faults = self.server.cpu_seconds(), self.server.page_faults()
        start = time.perf_counter()
        self.process.stdin.write(f"{seconds}\n".encode())
        self.process.stdin.flush()
        if not (counts := self.process.stdout.readline().split()):
            raise RuntimeError(f"bench_load exited with status {self.process.wait()}")
        return Round(
            +Counter(dict(zip(STATUS_NAMES, map(int, counts), strict=True))),
            time.perf_counter() - start,
            self.server.cpu_seconds() - cpu,
            self.server.page_faults() - faults,
        )

    def reply(self) -> bytes:
        """The first reply, which `run` requires of all the others."""
        return self.reply_file.read_bytes()


@contextmanager
def load(
    server: Server, request: bytes, callers: Callers | None = None, under: Sequence[object] = ()
) -> Iterator[Load]:
    """Without `callers`, it sends `request` over bare TCP."""
    with tempfile.TemporaryDirectory() as folder:
        request_file, reply_file = Path(folder, "request"), Path(folder, "reply")
        request_file.write_bytes(request)
        command = [*under, PROGRAMS / "bench_load", request_file, reply_file, server.port]
        if callers:
            command += [callers.method, callers.count, callers.connections]
            command += [callers.period, callers.deadline]
        with subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            yield Load(server, process, reply_file)
