"""Callers that keep a server busy, or that stop partway through a call."""

import queue
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from kiln_testing.programs import PATIENCE, Server, eventually
from kiln_testing.protocol import execute_request, infer_request, inference_pb2_grpc
from kiln_testing.reference import write_safetensors


class Feed:
    """The requests of a stream, which stays open until close()."""

    def __init__(self, *requests: Any) -> None:
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.send(*requests)

    def send(self, *requests: Any) -> None:
        for request in requests:
            self._queue.put(request)

    def close(self) -> None:
        self._queue.put(None)

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Any:
        if (request := self._queue.get()) is None:
            raise StopIteration
        return request


def write_slow_model(folder: Path, nodes: int = 10_000) -> None:
    """Widens each row of its input to 4 MiB, normalizes that `nodes` times, and gives its mean."""
    write_safetensors(folder / "model.safetensors", {"conv.weight": np.ones((1, 1, 1), np.float32)})
    (folder / "model.pbtxt").write_text(
        'format: 1 record: "model.safetensors"\n'
        'input { name: "x" dtype: FP32 shape: [-1, 1, -1] }\n'
        'output { name: "y" value: "last:mean" }\n'
        'node { weights: "conv" op { conv_transpose1d { stride: 1048575 } } }\n'
        + "node { op { layer_norm {} } }\n" * nodes
        + 'node { name: "last" op { layer_norm { prop_kind: FORWARD_TRAINING } } }\n'
    )


def slow_request(rows: int = 1) -> Any:
    return infer_request("slow", {"x": np.ones((rows, 1, 2), np.float32)})


@contextmanager
def busy(server: Server) -> Iterator[None]:
    """Keeps a call running on the model "slow", and then cancels it."""
    call = server.inference.Infer.future(slow_request(4))
    try:
        eventually(
            lambda: (
                server.metric("kiln_admitted_bytes") > 16 << 20
                and server.metric("kiln_queued_requests") == 0
            )
        )
        yield
        assert not call.done()
    finally:
        call.cancel()


@contextmanager
def worker_held(server: Server) -> Iterator[None]:
    """Holds a server's one worker, so that requests stay queued. Meanwhile no call can fail."""
    failures = server.metric("kiln_requests_total", op="embedding")
    # This fails as it runs, so it is the worker that logs it.
    request = execute_request("embedding {}", {"x": np.int64([1]), "weight": np.float32([[0]])})
    with server.log_blocked():
        call = server.inference.Execute.future(request)
        eventually(lambda: server.metric("kiln_requests_total", op="embedding") > failures)
        yield
        assert not call.done()


def await_idle(server: Server) -> None:
    gauges = ("kiln_admitted_requests", "kiln_admitted_bytes", "kiln_queued_requests")
    eventually(lambda: not any(server.metric(gauge) for gauge in gauges))


@contextmanager
def crowd(server: Server, size: int, call: Callable[[Any], object]) -> Iterator[Counter[object]]:
    """Repeats `call(stub)` on `size` connections, and counts its results and failure codes."""
    outcomes: Counter[object] = Counter()
    stopping, lock = threading.Event(), threading.Lock()

    def repeat() -> None:
        with server.open_channel() as channel:
            stub = inference_pb2_grpc.InferenceStub(channel)
            pause = 0.0
            while not stopping.wait(pause):
                try:
                    outcome, pause = call(stub), 0.0
                except grpc.RpcError as error:
                    outcome, pause = error.code().name, 0.005
                with lock:
                    outcomes[outcome] += 1

    with ThreadPoolExecutor(size) as pool:
        callers = [pool.submit(repeat) for _ in range(size)]
        try:
            yield outcomes
        finally:
            stopping.set()
    for caller in callers:
        caller.result()


def flood(server: Server, request: bytes, until: float, pause: float) -> Counter[str]:
    """Repeats an encoded ExecuteRequest on one connection, and counts how the calls end.

    It waits `pause` seconds after a failure. `until` is a time of time.monotonic().
    """
    ends: Counter[str] = Counter()
    with server.open_channel() as channel:
        while time.monotonic() < until:
            try:
                channel.unary_unary("/kiln.v1.Inference/Execute")(request, PATIENCE)
                ends["OK"] += 1
            except grpc.RpcError as error:
                ends[error.code().name] += 1
                time.sleep(pause)
    return ends


def framed(message: Any) -> bytes:
    """As gRPC sends it."""
    return struct.pack(">BI", 0, message.ByteSize()) + message.SerializeToString()


class BareCall:
    """One call over HTTP/2, on its own connection, that sends only what it is told to.

    It never makes room for more than the first 64 KiB of the response.
    """

    DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
    END_STREAM, END_HEADERS, ACK = 1, 4, 1

    def __init__(self, server: Server, path: str, *metadata: tuple[str, str]) -> None:
        host, port = server.address.split(":")
        self._socket = socket.create_connection((host, int(port)), PATIENCE)
        self._reader = self._socket.makefile("rb")
        # What it may send on the connection, and on the call.
        self._windows = [65535, 65535]
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(self.SETTINGS, stream=0)
        headers = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", host)]
        headers += [("content-type", "application/grpc"), ("te", "trailers"), *metadata]
        block = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in headers)
        self._send(self.HEADERS, block.encode(), self.END_HEADERS)

    def _send(self, kind: int, payload: bytes = b"", flags: int = 0, stream: int = 1) -> None:
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self._socket.sendall(head + payload)

    def _receive(self) -> tuple[int, int]:
        size, kind, flags, stream = struct.unpack(">3sBBI", self._reader.read(9))
        payload = self._reader.read(int.from_bytes(size))
        if kind == self.WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(payload)
        if kind == self.SETTINGS:
            self._windows[1] += dict(struct.iter_unpack(">HI", payload)).get(4, 65535) - 65535
        if kind in (self.SETTINGS, self.PING) and not flags & self.ACK:
            self._send(kind, payload if kind == self.PING else b"", self.ACK, stream=0)
        return kind, flags

    def send(self, data: bytes, last: bool = False) -> None:
        """At most 16 KiB."""
        self._windows = [window - len(data) for window in self._windows]
        self._send(self.DATA, data, self.END_STREAM if last else 0)

    def send_within_window(self, size: int) -> bool:
        """Sends `size` zeros as flow control allows. False if the server ended the call first."""
        while size > 0:
            piece = min(size, 16384, *self._windows)
            if piece > 0:
                self.send(bytes(piece))
                size -= piece
            elif self._is_end(*self._receive()):
                return False
        return True

    def await_frame(self, kind: int) -> None:
        while self._receive()[0] != kind:
            pass

    def await_end(self) -> None:
        while not self._is_end(*self._receive()):
            pass

    def _is_end(self, kind: int, flags: int) -> bool:
        return kind == self.RESET or (kind == self.HEADERS and bool(flags & self.END_STREAM))

    def ping(self) -> bool:
        """Waits for the answer. False if the server ended the connection instead."""
        self._send(self.PING, bytes(8), stream=0)
        while (frame := self._receive()) != (self.PING, self.ACK):
            if frame[0] == self.GO_AWAY:
                return False
        return True

    def cancel(self) -> None:
        self._send(self.RESET, struct.pack(">I", 8))

    def close(self) -> None:
        """Without a goodbye, as when a process dies."""
        self._reader.close()
        self._socket.close()
