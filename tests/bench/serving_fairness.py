"""How soon a small request is answered while every worker is busy with long ones."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import subjects
from harness import Array, Case, Figure, duration, normal
from kiln_testing.programs import EXAMPLES, Server, eventually
from kiln_testing.protocol import execute_request
from kiln_testing.reference import assert_close

# Seconds between one query's answer and the next query.
PAUSE = 0.25
# Of each of three callers.
BULK_REQUESTS = 2


def cases() -> Iterator[Case]:
    small_pod = ("--threads", 1, "--max-admitted-bytes", "170MiB")
    yield Case("serving: fairness, a query beside bulk work", bulk)
    yield Case("serving: fairness, the same in a small pod", partial(bulk, *small_pod))
    yield Case("serving: fairness, digits beside endless calls", endless)


@contextmanager
def serving(*flags: object) -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        subjects.minilm().place(Path(folder, "minilm"))
        Path(folder, "digits").symlink_to(EXAMPLES / "digits")
        server = Server("--models", folder, *flags)
        try:
            yield server.connect()
        finally:
            server.stop()


def texts(rows: int, length: int) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def checked_call(server: Server, model: str, inputs: dict[str, Array]) -> Callable[[], float]:
    """Each call must give the idle server's answer. It returns its time in milliseconds."""
    expected = server.infer(model, inputs)

    def call() -> float:
        start = time.perf_counter()
        outputs = server.infer(model, inputs)
        seconds = time.perf_counter() - start
        for name, output in outputs.items():
            assert_close(output, expected[name], 1e-4)
        return 1000 * seconds

    return call


def repeat(calls: list[Callable[[], float]], until: Callable[[], bool]) -> list[list[float]]:
    """The times of each of `calls`, which take turns."""
    times: list[list[float]] = [[] for _ in calls]
    while not until():
        for call, own in zip(calls, times, strict=True):
            own.append(call())
        time.sleep(PAUSE)
    return times


def bulk(*flags: object) -> Iterator[Figure]:
    with serving(*flags) as server:
        query = checked_call(server, "minilm", texts(1, 12))
        digits = checked_call(server, "digits", {"image": normal(1, 8, 8)})
        batch = checked_call(server, "minilm", texts(32, 128))
        idle = np.median([query() for _ in range(9)])

        def beside_bulk(calls: list[Callable[[], float]]) -> tuple[float, list[list[float]]]:
            """Bulk requests a second, and the times of `calls`."""

            def caller() -> float:
                for _ in range(BULK_REQUESTS):
                    batch()
                return time.perf_counter()

            start = time.perf_counter()
            with ThreadPoolExecutor(3) as pool:
                callers = [pool.submit(caller) for _ in range(3)]
                times = repeat(calls, lambda: all(each.done() for each in callers))
            return 3 * BULK_REQUESTS / (max(each.result() for each in callers) - start), times

        alone, _ = beside_bulk([])
        shared, (queries, others) = beside_bulk([query, digits])
    detail = f"median {np.median(queries):.0f} of {len(queries)}; {idle:.0f} when idle"
    yield Figure(
        "MiniLM's query, p99", np.percentile(queries, 99), "ms", at_most=150, detail=detail
    )
    yield Figure("another model's, p99", np.percentile(others, 99), "ms", at_most=150)
    detail = f"{shared:.2f} and {alone:.2f} requests a second"
    yield Figure("bulk throughput / alone", shared / alone, at_least=0.9, detail=detail)


def endless() -> Iterator[Figure]:
    inputs = {"x": normal(1, 1, 1, 1), "weight": normal(1, 1, 100, 100)}
    request = execute_request("conv2d { padding: 2000 }", inputs)
    with serving() as server:
        digits = checked_call(server, "digits", {"image": normal(1, 8, 8)})
        calls = [server.inference.Execute.future(request) for _ in os.sched_getaffinity(0)]
        eventually(lambda: server.metric("kiln_admitted_requests") == len(calls))
        end = time.monotonic() + duration(3)
        (times,) = repeat([digits], lambda: time.monotonic() > end)
        if any(call.done() for call in calls):
            raise AssertionError("a long call ended too soon")
        for call in calls:
            call.cancel()
    yield Figure("digits, the slowest", max(times), "ms", at_most=250, detail=f"of {len(times)}")
