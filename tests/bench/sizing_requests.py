"""What a request costs a replica of one CPU, with and without TLS. There are no targets.

The callers are four threads of gRPC's Python client, each with a connection.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import servers
from harness import MIB, Case, Figure, normal
from hosted import INFER, LayerNorm
from kiln_testing import programs, protocol
from kiln_testing.pki import write_certificates

CALLERS = 4
ROUNDS = 5
ROUND_SECONDS = 0.4


def cases() -> Iterator[Case]:
    yield Case("sizing: the example digits, one image", digits)
    for rows, length, size in ((1, 768, "3 KiB"), (128, 768, "384 KiB"), (1024, 1024, "4 MiB")):
        yield Case(f"sizing: layer_norm, {size} each way", partial(layer_norm, rows, length))


def digits() -> Iterator[Figure]:
    request = protocol.infer_request("digits", {"image": normal(1, 8, 8)}).SerializeToString()

    def check(reply: bytes) -> None:
        (scores,) = protocol.inference_pb2.InferResponse.FromString(reply).outputs
        if list(scores.shape) != [1, 10]:
            raise AssertionError(f"digits gave the shape {scores.shape}")

    yield from cost(programs.EXAMPLES, request, check)


def layer_norm(rows: int, length: int) -> Iterator[Figure]:
    work = LayerNorm(rows, length)
    with work.repository() as models:
        yield from cost(models, work.request(INFER), partial(work.check_reply, INFER))


def repeat(request: bytes, until: float, channel: grpc.Channel) -> int:
    call, count = channel.unary_unary(INFER), 0
    while count == 0 or time.monotonic() < until:
        call(request, programs.PATIENCE)
        count += 1
    return count


def cost(models: Path, request: bytes, check: Callable[[bytes], None]) -> Iterator[Figure]:
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(CALLERS))
        pki = write_certificates(
            Path(stack.enter_context(TemporaryDirectory()), "pki"), "IP:127.0.0.1"
        )
        tls = ["--tls-cert-file", pki / "tls.crt", "--tls-key-file", pki / "tls.key"]
        trusting = grpc.ssl_channel_credentials((pki / "ca.crt").read_bytes())
        options = [*programs.CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        ways = {
            "plain": ([], partial(grpc.insecure_channel, options=options)),
            "TLS": (tls, partial(grpc.secure_channel, credentials=trusting, options=options)),
        }
        replicas = {}
        for name, (flags, connect) in ways.items():
            server = stack.enter_context(servers.serve_kiln(models, *flags, under=pinned))
            address = f"127.0.0.1:{server.port}"
            channels = [stack.enter_context(connect(address)) for _ in range(CALLERS)]
            for channel in channels:
                check(channel.unary_unary(INFER)(request, programs.PATIENCE))
            replicas[name] = server, channels

        samples: dict[str, list[float]] = {name: [] for name in replicas}
        for _ in range(1 + ROUNDS):
            for name, (server, channels) in replicas.items():
                before, until = server.cpu_seconds(), time.monotonic() + ROUND_SECONDS
                count = sum(pool.map(partial(repeat, request, until), channels))
                samples[name].append((server.cpu_seconds() - before) / count)
        for name, (server, _) in replicas.items():
            seconds = float(np.median(samples[name][1:]))
            peak = server.peak_resident_bytes() / MIB
            detail = f"{1 / seconds:.0f} a second a CPU; peak {peak:.0f} MiB"
            yield Figure(f"CPU a request, {name}", seconds * 1e3, "ms", detail=detail)
