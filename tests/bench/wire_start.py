"""How soon the server is ready with the example models, and how much memory it then holds."""

import statistics
from collections.abc import Iterator

from harness import MIB, ROOT, Case, Figure, format_seconds, resident_bytes
from servers import serve_kiln

STARTS = 9


def cases() -> Iterator[Case]:
    yield Case("wire: start on deploy/models", start)


def start() -> Iterator[Figure]:
    seconds, resident = [], []
    for _ in range(STARTS):
        with serve_kiln(ROOT / "deploy/models") as server:
            seconds.append(server.seconds_to_ready)
            resident.append(resident_bytes(server.pid))
    detail = f"the median of {STARTS}; the slowest {format_seconds(max(seconds))}"
    yield Figure(
        "start to ready", statistics.median(seconds) * 1e3, "ms", at_most=150, detail=detail
    )
    yield Figure("resident memory", max(resident) / MIB, "MiB", at_most=50)
