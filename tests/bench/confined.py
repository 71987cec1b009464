"""Starts of commands that confine a server, as a container would."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import MIB


def pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


@contextmanager
def memory_limit(limit: int) -> Iterator[tuple[list[object], list[object], str]]:
    """What to run the server under, the flags to give it, and a description of the two.

    The cgroup is a child of this process's. Under cgroup v2 a group that holds processes cannot
    give its children a memory limit, so there, as without root, a flag stands in for it.
    """
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, controller, path in lines if controller == "memory"), None)
    parent = Path(f"/sys/fs/cgroup/memory{own}")
    if own is None or not os.access(parent, os.W_OK):
        how = f"with --max-memory-bytes of {limit // MIB} MiB, but no cgroup"
        yield [], [f"--max-memory-bytes={limit}"], how
        return
    group = parent / f"kiln-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
        yield enter, [], f"in a cgroup of {limit // MIB} MiB"
    finally:
        group.rmdir()
