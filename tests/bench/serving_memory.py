"""The peak memory of a server whose models and caches are as full as its defaults let them be."""

import struct
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from confined import memory_limit
from harness import MIB, Case, Figure, duration, normal
from hosted import EXECUTE
from kiln_testing.callers import BareCall, flood
from kiln_testing.operating import memory
from kiln_testing.programs import BIN, Server
from kiln_testing.protocol import execute_request
from kiln_testing.reference import assert_close, layer_norm, write_safetensors


def cases() -> Iterator[Case]:
    large = [30, 30, 60, 60, 90, 90, 120, 120]
    yield Case("serving: memory, 1 GiB", partial(trial, 1024, 500, large, 0))
    yield Case("serving: memory, 1 GiB with slow senders", partial(trial, 1024, 500, large, 16))
    yield Case("serving: memory, 512 MiB", partial(trial, 512, 240, [16] * 64 + [48] * 4, 4))


def norm_request(mebibytes: int) -> bytes:
    x = np.ones((mebibytes * 256, 1024), np.float32)
    return bytes(execute_request("layer_norm {}", {"x": x}).SerializeToString())


def fill_caches(server: Server) -> None:
    x = normal(1024, 1024)
    for width in range(2, 300):  # So narrow a layer runs on oneDNN, and each compiles a kernel.
        server.execute("linear {}", {"x": x[:4, :width], "weight": x[:width, :2]})
    for i in range(20):  # Each packs the weights again.
        fusion = f"fusion {{ after {{ kind: LEAKY_RELU negative_slope: {i} }} }}"
        server.execute(f"linear {{ layout: BURN {fusion} }}", {"x": x[:1]}, "large:fc")


def send_slowly(server: Server, path: str, size: int, until: float) -> None:
    """Sends most of a request, a MiB at a time, waits a moment, and starts again."""
    while time.monotonic() < until:
        with closing(BareCall(server, path)) as call:
            call.send(struct.pack(">BI", 0, size * MIB))
            for _ in range(size - 1):
                if time.monotonic() > until or not call.send_within_window(MIB):
                    break
                time.sleep(0.02)
            time.sleep(1)


def trial(limit: int, model: int, requests: list[int], slow_senders: int) -> Iterator[Figure]:
    """The sizes are in MiB."""
    with TemporaryDirectory() as folder, memory_limit(limit * MIB) as (limited, flags, how):
        weights = {"w": np.ones((model - 4, MIB // 4), np.float32), "fc.weight": normal(1024, 1024)}
        write_safetensors(Path(folder, "large/model.safetensors"), weights)
        del weights
        server = Server("--models", folder, *flags, command=[*limited, BIN / "kiln-server"])
        try:
            server.connect()
            fill_caches(server)
            cached = server.metric("kiln_cache_bytes") / MIB
            bodies = {size: norm_request(size) for size in set(requests)}
            until = time.monotonic() + duration(12)
            paths = [EXECUTE, "/kiln.v1.Inference/Stream"] * (slow_senders // 2)
            with ThreadPoolExecutor(len(requests) + slow_senders) as pool:
                floods = [pool.submit(flood, server, bodies[size], until, 0.1) for size in requests]
                slow = [pool.submit(send_slowly, server, path, limit // 8, until) for path in paths]
            for sender in slow:
                sender.result()
            ends = sum((each.result() for each in floods), Counter[str]())
            x = normal(4, 8)
            assert_close(server.execute("layer_norm {}", {"x": x})["y"], layer_norm(x))
            peak = memory(server, "VmHWM") / MIB
        finally:
            server.stop()
    detail = f"{peak:.0f} MiB, {how}; the caches held {cached:.0f} MiB at first"
    yield Figure("peak resident memory / limit", peak / limit, at_most=0.9, detail=detail)
    counts = ", ".join(f"{count} {code}" for code, count in ends.most_common())
    yield Figure("calls answered", ends["OK"], "", at_least=1, detail=counts)
