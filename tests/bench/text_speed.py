"""MiniLM by its name, from text to vectors over HTTP.

One peer is Infinity. The other is a bare loop of `tokenizers` and ONNX Runtime in this process, on
texts sorted by length, which no server that is built on those two can beat. Whatever computes has
one thread on one core, the same for all, and the callers have another core.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from confined import pinned
from embedders import Embedder, Endpoint, kiln, queries
from harness import Array, Case, Figure, Skipped, Times, race, require_close, timed
from infinity import infinity
from kiln_testing.models import exports, hub

QUERY = "How hot does a kiln get when it fires clay?"
BATCHES = (1, 2, 4, 8, 16, 32)
MOST_TOKENS = 256
ROUNDS = 2

Work = Callable[[], Array]
Check = Callable[[str, Array, Array], None]

require_same: Check = partial(require_close, tolerance=1e-4)


def require_quantized(name: str, vectors: Array, exact: Array) -> None:
    """Fails for a wrong result, and for one so good that it was not computed in int8."""
    cosine = (vectors * exact).sum(1).mean()
    if not 0.95 < cosine < 0.999999:
        raise AssertionError(f"{name} has a mean cosine of {cosine:.7f} to FP32")


@contextmanager
def running_on(cpu: int) -> Iterator[None]:
    """Moves this thread, and those that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def two_cores() -> Iterator[int]:
    """Moves the callers to one core, and gives another."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise Skipped("the callers need a core of their own")
    with running_on(cpus[-1]):
        yield cpus[0]


@contextmanager
def kiln_on(cpu: int, precision: str = "f32") -> Iterator[Endpoint]:
    with kiln("--threads", 1, "--precision", precision, under=pinned([cpu])) as (_, model):
        yield model


def bare_loop(batch: int, cpu: int) -> Embedder:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub.download(hub.MINILM) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    session = exports.session(exports.minilm() / "fused.onnx")

    @running_on(cpu)
    def embed(texts: Sequence[str]) -> Array:
        tokens = [tokenizer.encode(text).ids for text in texts]
        order = np.argsort([len(ids) for ids in tokens])
        vectors = np.empty((len(texts), 384), np.float32)
        for rows in np.split(order, range(batch, len(order), batch)):
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            vectors[rows] = session.run(None, inputs)[0]
        return vectors

    return embed


def contest(
    ours: Work, peer: str, by_batch: Mapping[int, Work], check: Check, exact: Array, target: float
) -> Figure:
    """Kiln beside the peer at its best batch size, each by the quickest of its turns.

    The peer tries every batch size. Every result is checked against `exact`.
    """

    def turn(name: str, work: Work) -> float:
        start = time.perf_counter()
        vectors = work()
        seconds = time.perf_counter() - start
        check(name, vectors, exact)
        return seconds

    trials = {batch: turn(peer, work) for batch, work in by_batch.items()}
    best = min(trials, key=trials.__getitem__)
    times = Times({"Kiln": math.inf, peer: trials[best]})
    # The peer has had its first turn.
    for name, work in ([(peer, by_batch[best]), ("Kiln", ours)] * ROUNDS)[1:]:
        times[name] = min(times[name], turn(name, work))
    figure = times.speedup(peer, target)
    rate = f"{len(exact) / times['Kiln']:.0f} texts a second"
    return replace(figure, detail=f"{figure.detail} in batches of {best}; Kiln has {rate}")


def beside_infinity(
    send: Callable[[Endpoint], Array], target: float, precision: str = "f32"
) -> Iterator[Figure]:
    with two_cores() as cpu, ExitStack() as servers:
        ours, check = servers.enter_context(kiln_on(cpu)), require_same
        exact = send(ours)
        if precision != "f32":
            ours, check = servers.enter_context(kiln_on(cpu, precision)), require_quantized
        _, theirs = servers.enter_context(infinity(precision, BATCHES, cpu))
        by_batch = {batch: partial(send, model) for batch, model in theirs.items()}
        yield contest(partial(send, ours), "Infinity", by_batch, check, exact, target)


def beside_bare_loop() -> Iterator[Figure]:
    texts = hub.sentences()[:128]
    with two_cores() as cpu, kiln_on(cpu) as model:
        ours = partial(model.embed, texts)
        by_batch = {batch: partial(bare_loop(batch, cpu), texts) for batch in BATCHES}
        yield contest(ours, "the bare loop", by_batch, require_same, ours(), 1.05)


def one_query() -> Iterator[Figure]:
    with (
        two_cores() as cpu,
        infinity("f32", [1], cpu) as (_, theirs),
        kiln_on(cpu) as in_fp32,
        kiln_on(cpu, "int8") as in_int8,
    ):
        loop = bare_loop(1, cpu)
        exact = in_fp32.embed([QUERY])
        require_same("Infinity", theirs[1].embed([QUERY]), exact)
        require_same("the bare loop", loop([QUERY]), exact)
        require_quantized("Kiln in int8", in_int8.embed([QUERY]), exact)

        def call(model: Endpoint, seconds: float) -> list[float]:
            # Infinity closes a connection that has been idle for some seconds.
            with model.connect() as embed:
                return timed(partial(embed, [QUERY]))(seconds)

        served = {"Kiln": in_fp32, "Kiln in int8": in_int8, "Infinity": theirs[1]}
        contenders = {name: partial(call, model) for name, model in served.items()}
        times = race({**contenders, "the bare loop": timed(partial(loop, [QUERY]))}, 15, 0.04)
    yield times.cost("Infinity", at_most=0.5)
    yield times.speedup("the bare loop")
    yield replace(times.speedup("the bare loop", of="Kiln in int8"), name="the same, in int8")


def cases() -> Iterator[Case]:
    def bulk(model: Endpoint) -> Array:
        return model.embed(hub.sentences()[:256])

    def singly(model: Endpoint) -> Array:
        return model.embed_singly(queries(128), callers=32)

    yield Case("text: one query", one_query)
    yield Case("text: 32 callers of single queries", partial(beside_infinity, singly, 2))
    yield Case("text: 256 sentences in FP32", partial(beside_infinity, bulk, 1.5))
    yield Case("text: 256 sentences in int8", partial(beside_infinity, bulk, 1.5, "int8"))
    yield Case("text: 128 sentences beside a bare loop", beside_bare_loop)
