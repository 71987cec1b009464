"""Runs kiln-server and the kiln command as their users do."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import wrappers_pb2

from kiln_testing.http_calls import Reply, http_request
from kiln_testing.protocol import (
    ROOT,
    Tensors,
    execute_request,
    image_pb2_grpc,
    infer_request,
    inference_pb2_grpc,
    models_pb2_grpc,
    outputs_of,
    text_pb2_grpc,
)

# ./dev sanitize names another preset.
PRESET = os.environ.get("KILN_TEST_PRESET", "release")
# ASan holds freed memory back, so a bound on a server's memory does not apply under it.
SANITIZED = PRESET == "sanitize"
BIN = ROOT / "build" / PRESET / "bin"
EXAMPLES = ROOT / "deploy/models"
# Seconds. Only a test that fails waits for this long.
PATIENCE = 60
CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
# Free loopback ports, and no wait after SIGTERM. A flag overrides its variable.
SERVER_DEFAULTS = {
    "KILN_ADDRESS": "127.0.0.1:0",
    "KILN_METRICS_ADDRESS": "127.0.0.1:0",
    "KILN_SHUTDOWN_DELAY": "0s",
}

Environment = Mapping[str, object]
Finished = subprocess.CompletedProcess[str]


def environment(extra: Environment | None = None) -> dict[str, str]:
    """This process's environment, without the developer's own settings and proxies, and
    without the path that leads Python to this checkout."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KILN_", "PYTHONPATH")) and not name.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def run(*command: object, env: Environment | None = None, **options: Any) -> Finished:
    """Runs a program to its end, keeping what it prints."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE} | options
    return subprocess.run(list(map(str, command)), env=environment(env), text=True, **options)


def kiln(*arguments: object, **options: Any) -> Finished:
    return run(BIN / "kiln", *arguments, **options)


def succeeded(finished: Finished) -> str:
    """What a program printed, which must have exited with 0."""
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def assert_failed(finished: Finished, *parts: str) -> None:
    """Expects a failure that is no crash, and one line about it that has each of `parts`."""
    assert finished.returncode in (1, 2), finished
    assert not finished.stdout
    assert finished.stderr.count("\n") == 1, finished.stderr
    for part in parts:
        assert part in finished.stderr


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


class Server:
    """A kiln-server with SERVER_DEFAULTS, unless the flags or `env` say otherwise."""

    def __init__(
        self,
        *flags: object,
        env: Environment | None = None,
        command: Sequence[object] = (BIN / "kiln-server",),
        cwd: Path | None = None,
    ) -> None:
        self.process = subprocess.Popen(
            list(map(str, [*command, *flags])),
            env=environment({**SERVER_DEFAULTS, **(env or {})}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = ""
        self.channel: Any = None
        self._log_lock = threading.Lock()
        self._lines_read = 0
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self._lines_read += 1
                with self._log_lock:
                    self.log += line

    @contextmanager
    def log_blocked(self) -> Iterator[None]:
        """Fills the log's pipe, so that a thread of the server that logs is held there."""
        pipe = os.open(f"/proc/{self.process.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
        with self._log_lock, os.fdopen(pipe, "wb", buffering=0) as end:
            lines = self._lines_read
            end.write(b"\n")
            eventually(lambda: self._lines_read > lines)
            while end.write(b" " * 4095 + b"\n"):
                pass
            yield

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        eventually(lambda: re.search(pattern, self.log) or not self._reader.is_alive())
        found = re.search(pattern, self.log)
        assert found, f"the server exited with {self.process.wait()}:\n{self.log}"
        return found

    def connect(self, credentials: Any = None, until: str = "ready") -> "Server":
        """Opens a channel once the server has tried to load its models, or is "listening"."""
        addresses = r': (?:health=(.*) )?grpc=(.*) metrics=([^\s"]*)(?: http=([^\s"]*))?'
        found = self.wait_for_log(until + addresses)
        self.health_address, self.address, self.metrics_address, self.http_address = found.groups()
        self.channel = self.open_channel(credentials)
        self.image = image_pb2_grpc.ImageStub(self.channel)
        self.inference = inference_pb2_grpc.InferenceStub(self.channel)
        self.models = models_pb2_grpc.ModelsStub(self.channel)
        self.text = text_pb2_grpc.TextStub(self.channel)
        return self

    def open_channel(self, credentials: Any = None) -> Any:
        """A channel with a connection of its own."""
        options = [*CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        if credentials is None:
            return grpc.insecure_channel(self.address, options)
        return grpc.secure_channel(self.address, credentials, options)

    def execute(self, op: str, inputs: Tensors, weights: str = "") -> dict[str, np.ndarray]:
        request = execute_request(op, inputs, weights)
        return outputs_of(self.inference.Execute(request, timeout=PATIENCE))

    def infer(self, model: str, inputs: Tensors, **fields: Any) -> dict[str, np.ndarray]:
        request = infer_request(model, inputs, **fields)
        return outputs_of(self.inference.Infer(request, timeout=PATIENCE))

    def health(self, service: str = "") -> str:
        # The wrappers have the wire format of grpc.health.v1's messages.
        check = self.channel.unary_unary(
            "/grpc.health.v1.Health/Check",
            wrappers_pb2.StringValue.SerializeToString,
            wrappers_pb2.Int32Value.FromString,
        )
        status = check(wrappers_pb2.StringValue(value=service), timeout=PATIENCE).value
        return {1: "SERVING", 2: "NOT_SERVING"}[status]

    def kiln(self, *arguments: object, **options: Any) -> Finished:
        """Runs the kiln command against this server."""
        return kiln("--address", self.address, *arguments, **options)

    def http(self, target: str, body: Any = None, **options: Any) -> Reply:
        """One request to --http-address, on a connection of its own. See http_request()."""
        return http_request(self.http_address, target, body, timeout=PATIENCE, **options)

    def scrape(self) -> str:
        reply = http_request(self.metrics_address, "/metrics", timeout=PATIENCE)
        assert reply.status == 200
        return reply.body.decode()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of this name that have these labels."""
        samples = re.findall(rf"^{name}(?:{{(.*)}})? (\S+)$", self.scrape(), re.MULTILINE)
        return sum(
            float(value)
            for text, value in samples
            if labels.items() <= dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text)).items()
        )

    def wait(self) -> int:
        """Waits for the server to exit. Its exit status is then the test's to check."""
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join(PATIENCE)

    def stop(self) -> None:
        """Unless the test has waited for it, the server must be running still, and exit with 0."""
        if self.channel is not None:
            self.channel.close()
        if self.process.returncode is None:
            assert self.process.poll() is None, f"the server had exited:\n{self.log}"
            self.process.terminate()
            assert self.wait() == 0, self.log


def serving(*flags: Any) -> Iterator[Server]:
    """For a fixture to yield from: a connected server, which stops when the fixture ends."""
    server = Server(*flags)
    try:
        yield server.connect()
    finally:
        server.stop()
