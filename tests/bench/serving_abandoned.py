"""What is left in the server of calls that their callers cancel, stall or vanish from.

No gRPC client stops in the middle of a message, so these callers write HTTP/2 themselves.
"""

import itertools
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import MIB, Case, Figure, resident_bytes
from hosted import INFER, slow_repository, slow_request
from kiln_testing import protocol
from kiln_testing.programs import PATIENCE, Server, eventually
from operated import operate

STREAM = "/kiln.v1.Inference/Stream"
STEPS = ("headers sent", "half of the request sent", "queued", "answer unread")
ENDINGS = ("cancel", "stall", "vanish")
CALLERS = 16
PASSES = 3

DATA, HEADERS, RST_STREAM, SETTINGS = 0, 1, 3, 4


def cases() -> Iterator[Case]:
    yield Case("serving: callers that cancel, stall or vanish", abandoned)


def abandoned() -> Iterator[Figure]:
    ways = list(itertools.product((INFER, STREAM), STEPS, ENDINGS))
    timeouts = ("--read-timeout", "1s", "--write-timeout", "1s")
    stuck, resident = [], []
    with slow_repository() as models, operate(models, *timeouts) as kiln:
        server = kiln.server
        expected = server.inference.Infer(slow_request(), PATIENCE)
        before = sockets(server)
        for _ in range(PASSES):
            for way in ways:
                if not abandon(server, *way):
                    stuck.append(", ".join(way))
                if server.inference.Infer(slow_request(), PATIENCE) != expected:
                    raise AssertionError(f"a wrong answer after {way}")
            resident.append(resident_bytes(server.process.pid) / MIB)
        comes_true(lambda: sockets(server) <= before and not server.metric("kiln_admitted_bytes"))
        left, reserved = sockets(server) - before, server.metric("kiln_admitted_bytes")
    if "still open" in server.log:
        stuck.append("at the stop")

    detail = f"of {len(ways)}, each taken {PASSES * CALLERS} times {'; '.join(stuck)}"
    yield Figure("ways that hang", len(stuck), "", at_most=0, detail=detail)
    yield Figure("sockets left open", max(left, 0), "", at_most=0)
    yield Figure("bytes left reserved", reserved, "", at_most=0)
    detail = f"MiB after each pass: {' '.join(f'{level:.1f}' for level in resident)}"
    growth = 100 * (resident[-1] / resident[0] - 1)
    yield Figure("growth of resident memory", growth, "%", at_most=5, detail=detail)


def abandon(server: Server, method: str, step: str, ending: str) -> bool:
    """Whether the server lets go of calls that end in this way."""
    request = slow_request()
    if method == STREAM:
        request = protocol.inference_pb2.StreamRequest(infer=request)
    message = struct.pack(">BI", 0, request.ByteSize()) + request.SerializeToString()
    sent = {"headers sent": 0, "half of the request sent": len(message) // 2}.get(
        step, len(message)
    )
    whole = sent == len(message)
    opening = open_call(method) + frame(DATA, message[:sent], flags=whole and method == INFER)

    def held() -> float:
        return float(server.metric("kiln_admitted_requests"))

    def answered() -> float:
        return float(server.metric("kiln_requests_total"))

    host, port = server.address.rsplit(":", 1)
    goal = answered() + CALLERS
    with ExitStack() as stack:
        callers = [
            stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(CALLERS)
        ]
        for caller in callers:
            caller.sendall(opening)
        if method == STREAM and not whole:
            # It holds nothing yet, so the sign of its arrival is the server's SETTINGS frame.
            for caller in callers:
                caller.recv(1)
        else:
            unread = step == "answer unread"
            eventually(lambda: answered() >= goal or (not unread and held() >= CALLERS))
        for caller in callers:
            if ending == "cancel":
                caller.sendall(frame(RST_STREAM, struct.pack(">I", 8)))
            elif ending == "vanish":
                # Resets the connection, as the system does for a process that has died.
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                caller.close()
        # A stream may wait for a request for as long as its connection lasts.
        if ending == "stall" and method == STREAM and not whole:
            server.inference.Infer(slow_request(), PATIENCE)
            stack.close()
        return comes_true(lambda: held() == 0)


def frame(kind: int, payload: bytes, flags: int = 0, stream: int = 1) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def open_call(method: str) -> bytes:
    """The start of a connection and of its one call. Its window of 0 lets no answer leave."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "kiln"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    literals = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
    initial_window, acknowledge, end_headers = 4, 1, 4
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(SETTINGS, struct.pack(">HI", initial_window, 0), stream=0)
        + frame(SETTINGS, b"", acknowledge, stream=0)
        + frame(HEADERS, literals.encode(), end_headers)
    )


def sockets(server: Server) -> int:
    # Some close while they are listed, and so no longer count.
    return sum(each.is_socket() for each in Path(f"/proc/{server.process.pid}/fd").iterdir())


def comes_true(condition: Callable[[], object]) -> bool:
    try:
        eventually(condition)
    except AssertionError:
        return False
    return True
