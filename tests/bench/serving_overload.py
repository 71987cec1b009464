"""What the server gets done under far more load than it can take, beside its peak.

The server has half of the CPUs and its callers the other half, as if they were on other machines.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from confined import memory_limit, pinned
from harness import MIB, Case, Figure, duration
from hosted import INFER, LayerNorm, slow_repository, slow_request
from servers import Callers, Load, Round, Server, load, serve_kiln


def cases() -> Iterator[Case]:
    yield Case("serving: overload, ten times the capacity", many)
    yield Case("serving: overload, 64 connections of 16 MiB", large)


def many() -> Iterator[Figure]:
    request = slow_request().SerializeToString()

    # Every call ends by its deadline, so that each caller makes one a second whatever happens.
    def flood(peak: float) -> Callers:
        return Callers(INFER, round(10 * peak), connections=16, period=1, deadline=1)

    with slow_repository() as models:
        yield from trial(models, request, flood, lambda reply: None)


def large() -> Iterator[Figure]:
    work = LayerNorm(4096, 1024)

    def flood(peak: float) -> Callers:
        return Callers(INFER, 64, connections=64, period=64 / (10 * peak), deadline=10)

    with work.repository() as models:
        yield from trial(
            models, work.request(INFER), flood, lambda reply: work.check_reply(INFER, reply)
        )


def trial(
    models: Path, request: bytes, flood: Callable[[float], Callers], check: Callable[[bytes], None]
) -> Iterator[Figure]:
    """`flood` gives the callers for a peak of so many requests a second."""
    cpus = sorted(os.sched_getaffinity(0))
    own, others = cpus[: len(cpus) // 2 or 1], cpus[len(cpus) // 2 :]
    seconds = duration(60)
    with ExitStack() as stack:

        def call(server: Server, callers: Callers) -> Load:
            return stack.enter_context(load(server, request, callers, pinned(others)))

        limited, flags, how = stack.enter_context(memory_limit(512 * MIB))
        server = stack.enter_context(serve_kiln(models, *flags, under=[*limited, *pinned(own)]))
        # The peak is the best of these, which keep the workers busy and are all admitted.
        steady = [call(server, Callers(INFER, count, count)) for count in (1, 2, 3)]
        steady[0].run(0.5)
        before = [each.run(seconds / 30) for each in steady]
        overload = call(server, flood(max(map(useful, before))))
        flooded = overload.run(seconds)
        after = [each.run(seconds / 30) for each in steady]
        resident = server.peak_resident_bytes()
        if overload.reply() != steady[0].reply():
            raise AssertionError("the reply under overload differs from the one without")
        check(overload.reply())

    # Measured on both sides of the flood, since a machine's speed drifts.
    peak = max((useful(a) + useful(b)) / 2 for a, b in zip(before, after, strict=True))
    ends = ", ".join(f"{count} {code}" for code, count in flooded.calls.most_common())
    yield Figure("offered / peak", flooded.calls.total() / flooded.seconds / peak, detail=ends)
    yield Figure(
        "useful throughput / peak",
        useful(flooded) / peak,
        at_least=0.9,
        detail=f"{useful(flooded):.1f} and {peak:.1f} requests a second",
    )
    yield Figure("peak resident memory", resident / MIB, "MiB", at_most=300, detail=how)
    yield Figure("calls UNAVAILABLE", flooded.calls["UNAVAILABLE"], "", at_most=0)


def useful(spell: Round) -> float:
    """Requests a second that were answered, rightly and by their deadline."""
    return spell.calls["OK"] / spell.seconds
