"""The memory of a server of MiniLM: as it starts, beside Infinity, and in a small pod."""

import os
import statistics
from collections.abc import Iterator

from confined import memory_limit, pinned
from embedders import kiln, queries
from harness import MIB, Case, Figure, require_close, resident_bytes
from infinity import infinity
from kiln_testing.models import hub

STARTS = 9


def start() -> Iterator[Figure]:
    seconds, resident = [], []
    # The first start may download.
    for _ in range(STARTS + 1):
        with kiln() as (server, _):
            seconds.append(server.seconds_to_ready)
            resident.append(resident_bytes(server.pid))
    yield Figure("start to ready", statistics.median(seconds[1:]) * 1e3, "ms", at_most=500)
    yield Figure("resident memory", statistics.median(resident[1:]) / MIB, "MiB", at_most=150)


def small_pod() -> Iterator[Figure]:
    sentences = hub.sentences()[:500]
    long = [" ".join(sentences) * 200, "窑" * 1_000_000, *(s * 20 for s in sentences[:30])]
    texts = long + [sentences[i % len(sentences)][: i % 80] + "." for i in range(2048 - len(long))]
    with memory_limit(512 * MIB) as (under, flags, how), kiln(*flags, under=under) as served:
        server, model = served
        vectors = model.embed(texts)
        for i in range(0, len(texts), 97):
            require_close("the text alone", model.embed([texts[i]])[0], vectors[i])
        peak = server.peak_resident_bytes()
    yield Figure("peak memory", peak / MIB, "MiB", at_most=512, detail=how)


def beside_infinity() -> Iterator[Figure]:
    cpu = min(os.sched_getaffinity(0))
    # Small batches are its quickest, and take the least memory.
    with infinity("f32", [2], cpu) as (peer, theirs), kiln(under=pinned([cpu])) as (server, ours):
        for model in (*theirs.values(), ours):
            model.embed(hub.sentences()[:64])
            model.embed_singly(queries(64), callers=32)
        held, by_peer = (resident_bytes(each.pid) / MIB for each in (server, peer))
    detail = f"Kiln {held:.0f} MiB, Infinity {by_peer:.0f} MiB"
    yield Figure("resident memory / Infinity", held / by_peer, at_most=0.2, detail=detail)


def cases() -> Iterator[Case]:
    yield Case("text: start on a cached MiniLM", start)
    yield Case("text: memory beside Infinity", beside_infinity)
    yield Case("text: 2,048 texts in one request", small_pod)
