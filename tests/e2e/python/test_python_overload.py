"""How the Python client and the kiln command retry a scripted server's refusals for overload."""

import asyncio
import json
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from kiln_testing.programs import CHANNEL_OPTIONS, PATIENCE, assert_failed, kiln, succeeded
from kiln_testing.protocol import inference_pb2, models_pb2, text_pb2
from kiln_testing.sdk import Awaiting
from kiln_testing.sdk import kiln_client as kc

X = np.float32([1, 2])
FULL = grpc.StatusCode.RESOURCE_EXHAUSTED
backoff = kc._backoff


class Overloaded(grpc.GenericRpcHandler):
    """Refuses the calls for whose number, from 1, `refuses` is true."""

    def __init__(self):
        self.methods = []
        # Of each call.
        self.traces = []
        self.refuses = lambda number: True
        self.pushback = "0"
        self.warnings = []
        self._lock = threading.Lock()

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(requests, context):
            with self._lock:
                self.methods.append(method)
                self.traces.append(dict(details.invocation_metadata).get("traceparent"))
                number = len(self.methods)
            if self.refuses(number):
                if self.pushback is not None:
                    context.set_trailing_metadata([("grpc-retry-pushback-ms", self.pushback)])
                context.abort(FULL, f"refusal {number}")
            for request in requests:
                yield self.reply(method, request).SerializeToString()

        return grpc.stream_stream_rpc_method_handler(answer)

    def reply(self, method, request):
        if method == "Describe":
            return models_pb2.DescribeResponse(
                inputs=[{"name": "x", "dtype": "FP32", "shape": [2]}]
            )
        if method == "Embed":
            texts = text_pb2.EmbedRequest.FromString(request).texts
            embeddings = [{"values": [float(text)]} for text in texts]
            return text_pb2.EmbedResponse(embeddings=embeddings, report={"warnings": self.warnings})
        if method == "Stream":
            delays = {"full": 250, "brief": 0, "huge": None}
            delay = delays[inference_pb2.StreamRequest.FromString(request).infer.model]
            return inference_pb2.StreamResponse(code=FULL.value[0], retry_after_ms=delay)
        inputs = getattr(inference_pb2, f"{method}Request").FromString(request).inputs
        return inference_pb2.InferResponse(outputs=inputs)


@pytest.fixture
def overloaded():
    handler = Overloaded()
    server = grpc.server(ThreadPoolExecutor(4), [handler], options=CHANNEL_OPTIONS)
    handler.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield handler
    server.stop(0).wait()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, overloaded):
    with asyncio.Runner() as runner, ExitStack() as stack:

        def connect(**options):
            if request.param == "blocking":
                client = kc.Client(overloaded.address, **options)
            else:
                client = Awaiting(runner, kc.AsyncClient(overloaded.address, **options))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def endless_window(monkeypatch):
    monkeypatch.setattr(backoff, "_WINDOW_SECONDS", 1e6)


def refusal_of(call, *arguments, **options):
    with pytest.raises(kc.ResourceExhaustedError) as raised:
        call(*arguments, **options)
    return str(raised.value), raised.value.retry_after


def test_ops_and_models_are_retried(overloaded, connect, endless_window):
    client = connect()
    overloaded.refuses = lambda number: number % 3 != 0
    assert client.relu(np.ones(4 << 20, np.float32)).sum() == 4 << 20
    assert client.infer("m", [1, 2])["x"].tolist() == [1, 2]
    assert overloaded.methods == ["Execute"] * 3 + ["Describe"] * 3 + ["Infer"] * 3


def test_each_request_of_many_texts_is_retried(overloaded, connect, endless_window):
    overloaded.refuses = lambda number: number % 2 != 0
    overloaded.warnings = ["doubtful"]
    with pytest.warns(kc.KilnWarning, match="doubtful"):
        vectors = connect().embed("m", map(str, range(300)))
    assert vectors.ravel().tolist() == list(range(300)) and vectors.warnings == ("doubtful",)
    assert overloaded.methods == ["Embed"] * 4


def test_the_requests_of_many_texts_share_one_deadline(overloaded, connect):
    overloaded.refuses = lambda number: False
    with pytest.raises(kc.DeadlineExceededError):
        connect().embed("m", ["1"] * 300, timeout=0.2, progress=lambda *_: time.sleep(0.2))


def test_every_attempt_carries_the_callers_trace(overloaded, connect, endless_window):
    client = connect()
    overloaded.refuses = lambda number: number == 1
    client.relu(X, traceparent="op")
    client.infer("m", [1, 2], traceparent="model")
    client.embed("m", "1", traceparent="text")
    client.relu(X, traceparent="naïve")
    with kc.Client(overloaded.address) as other, other.stream(traceparent="stream") as stream:
        stream.infer("full", x=X)
    assert overloaded.traces == ["op", "op", "model", "model", "text", None, "stream"]


@pytest.mark.parametrize(
    ("pushback", "delay"), [(None, None), ("-1", None), ("soon", None), ("2001", 2.001)]
)
def test_a_refusal_without_a_short_delay_is_final(overloaded, connect, pushback, delay):
    overloaded.pushback = pushback
    assert refusal_of(connect().relu, X) == ("refusal 1", delay)


def test_the_option_turns_retries_off(connect):
    assert refusal_of(connect(retry_overload=False).relu, X) == ("refusal 1", 0)


def test_admin_and_training_calls_are_not_retried(connect):
    client = connect()
    assert refusal_of(client.describe, "m") == ("refusal 1", 0)
    assert refusal_of(client.load, "m") == ("refusal 2", 0)
    assert refusal_of(client.train, "m") == ("refusal 3", 0)


def test_a_delay_past_the_deadline_is_not_waited_for(overloaded, connect, endless_window):
    overloaded.pushback = str(PATIENCE * 1000)
    assert refusal_of(connect().relu, X, timeout=PATIENCE) == ("refusal 1", PATIENCE)


def test_calls_share_a_budget_that_success_refills(
    overloaded, connect, endless_window, monkeypatch
):
    monkeypatch.setattr(backoff, "_SHORTEST_PAUSE_SECONDS", 0)
    client = connect()
    overloaded.refuses = lambda number: number != 51
    client.relu(X)
    assert refusal_of(client.relu, X) == (f"refusal {51 + 101}", 0)
    assert refusal_of(client.infer, "m", x=X) == ("refusal 153", 0)
    overloaded.refuses = lambda number: number > 163
    for _ in range(10):
        client.relu(X)
    assert refusal_of(client.relu, X) == ("refusal 165", 0)


@pytest.fixture
def pausing(overloaded, endless_window, monkeypatch):
    """Is released each time that a call begins a pause, which outlasts the test."""
    overloaded.pushback = str(10 * PATIENCE * 1000)
    begun, pause_after = threading.Semaphore(0), backoff.Backoff.pause_after

    def announced(self, failure):
        pause = pause_after(self, failure)
        begun.release()
        return pause

    monkeypatch.setattr(backoff.Backoff, "pause_after", announced)
    return begun


def test_closing_ends_a_pause(overloaded, pausing):
    with ThreadPoolExecutor() as pool, kc.Client(overloaded.address) as client:
        call = pool.submit(client.relu, X)
        assert pausing.acquire(timeout=PATIENCE)
        client.close()
        assert isinstance(call.exception(PATIENCE), kc.CancelledError)
    assert overloaded.methods == ["Execute"]


def test_cancelling_or_closing_ends_a_pause_under_asyncio(overloaded, pausing):
    async def interrupt():
        async with asyncio.timeout(PATIENCE), kc.AsyncClient(overloaded.address) as client:
            cancelled, closed = (asyncio.create_task(client.relu(X)) for _ in range(2))
            for _ in range(2):
                assert await asyncio.to_thread(pausing.acquire, timeout=PATIENCE)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            assert cancelled.cancelled() and not closed.done()
            await client.close()
            with pytest.raises(kc.CancelledError, match="closed"):
                await closed

    asyncio.run(interrupt())
    assert overloaded.methods == ["Execute"] * 2


def test_a_stream_gives_the_delay_to_its_caller(overloaded):
    overloaded.refuses = lambda number: number == 2
    with kc.Client(overloaded.address) as client:
        with client.stream() as stream:
            futures = [stream.infer(model, x=X) for model in ("full", "brief", "huge")]
        assert [each.exception().retry_after for each in futures] == [0.25, 0, None]
        with client.stream() as refused:
            for _ in range(2):
                assert refusal_of(refused.infer("m", x=X).result, PATIENCE) == ("refusal 2", 0)


def refusal(delay):
    error = kc.ResourceExhaustedError("full")
    error.retry_after = delay
    return error


@pytest.fixture
def pauses(monkeypatch):
    """Gives the pauses of a call that is always refused, on a clock that only they move."""
    taken = []
    monkeypatch.setattr(backoff, "monotonic", lambda: sum(taken))

    def pauses(delay, deadline=math.inf):
        taken.clear()
        call = backoff.Backoff(backoff.RetryBudget(), deadline)
        with pytest.raises(kc.ResourceExhaustedError):
            while True:
                taken.append(call.pause_after(refusal(delay)))
        return list(taken)

    return pauses


def test_pauses_are_the_delay_plus_a_jitter_that_doubles(pauses):
    state = random.getstate()
    calls = np.array([pauses(0.1)[:4] for _ in range(1000)])
    jitters = (calls - 0.1) / [0.1, 0.2, 0.4, 0.8]
    assert jitters.min() >= 0 and jitters.max() <= 1
    # The chance that all miss a given tenth of the range is 1e-46.
    assert all(jitters.min(axis=0) < 0.1) and all(jitters.max(axis=0) > 0.9)
    assert min(pauses(0)) >= 0.01
    assert random.getstate() == state, "a program's own random numbers stay as they were"


@pytest.mark.parametrize(("deadline", "limit"), [(0.05, 0.05), (0.5, 0.5), (60, 2)])
def test_retries_last_for_two_seconds_or_until_the_deadline(pauses, deadline, limit):
    assert limit - 0.1 <= sum(pauses(0.1, deadline)) <= limit


@pytest.mark.parametrize(
    ("deadline", "second", "raised"),
    [
        (0.5, kc.DeadlineExceededError, kc.ResourceExhaustedError),
        (60, kc.DeadlineExceededError, kc.DeadlineExceededError),
        (0.5, kc.NotFoundError, kc.NotFoundError),
    ],
)
def test_a_refusal_stands_only_for_a_deadline_that_ends_the_retrying(
    pauses, deadline, second, raised
):
    call = backoff.Backoff(backoff.RetryBudget(), deadline)
    call.pause_after(refusal(0.1))
    with pytest.raises(raised) as error:
        call.pause_after(second())
    assert getattr(error.value, "retry_after", 0.1) == 0.1


def test_the_kiln_command_retries(overloaded):
    command = ["--address", overloaded.address, "op", "relu", "x=[1, 2]"]
    overloaded.refuses = lambda number: number != 2
    assert "[1, 2]" in succeeded(kiln(*command))
    overloaded.pushback = "2001"
    assert_failed(kiln(*command), "refusal 3 (RESOURCE_EXHAUSTED)")


def test_kiln_bench_counts_refusals(overloaded):
    # Its first two calls find the inputs. Then each caller makes one call to warm up, and one that
    # is measured.
    overloaded.refuses = lambda number: number in (6, 7)
    flags = ["--concurrency", 3, "--seconds", 1e-9, "--json"]
    report = json.loads(succeeded(kiln("--address", overloaded.address, "bench", "m", *flags)))
    assert [(each["requests"], each["failures"]) for each in report["results"]] == [(1, 2)]
