"""Limits, deadlines, cancellation and draining, which HTTP shares with gRPC."""

import gzip
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from kiln_testing.callers import await_idle, worker_held, write_slow_model
from kiln_testing.http_calls import encoded, head_of, post_of
from kiln_testing.operating import MIB, held_up, memory
from kiln_testing.programs import SANITIZED, eventually

INFER = "/v2/models/shift/infer"
SLOW = "/v2/models/slow/infer"
BARE = {"Inference-Header-Content-Length": "0"}


def zeros(*shape):
    count = shape[0] * shape[-1]
    return encoded(
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": [0] * count}]}
    )


SMALL = zeros(1, 4)


@pytest.fixture
def start(serve, repository):
    return lambda *flags: serve("--models", repository, *flags)


def await_admitted(server, count):
    eventually(lambda: server.metric("kiln_admitted_requests") == count)


def test_a_body_past_the_limit_is_refused_however_it_comes(start, dial):
    server = start("--max-request-bytes", 1000)
    assert server.http(INFER, SMALL.ljust(1000)).status == 200
    # This client reads nothing until it has sent everything.
    for size in (1001, 20 * MIB):
        assert "--max-request-bytes is 1000" in server.http(INFER, SMALL.ljust(size)).error(413)
    endless = dial(server).send(head_of(INFER, None) + b"ffffff\r\n" + bytes(1001))
    assert "--max-request-bytes" in endless.reply().error(413)
    packed = gzip.compress(SMALL.ljust(500_000))
    reply = server.http(INFER, packed, headers={"Content-Encoding": "gzip"})
    assert "once decompressed" in reply.error(413)
    assert server.metric("kiln_refusals_total", reason="request_bytes") == 4
    assert "at most" in server.http("/health", bytes(MIB), method="GET").error(413)
    await_idle(server)


def test_json_counts_against_the_memory_for_requests(start):
    server = start("--max-admitted-bytes", "4MiB")
    assert server.http(INFER, bytes(MIB), headers=BARE).status == 200
    assert "--max-admitted-bytes" in server.http(INFER, zeros(1 << 16, 4)).error(413)
    size = {"binary_data_size": MIB}
    head = encoded(
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1 << 16, 4], "parameters": size}]}
    )
    reply = server.http(
        INFER, head + bytes(MIB), headers={"Inference-Header-Content-Length": str(len(head))}
    )
    assert "the reply as JSON" in reply.error(413)
    await_idle(server)


def test_a_stalled_request_times_out(start, dial):
    server = start("--read-timeout", "200ms")
    for part in (b"POST /v1/embeddings HTTP/1.1\r\nHo", post_of("/v1/embeddings", SMALL)[:-1]):
        connection = dial(server).send(part)
        reply = connection.reply()
        assert "--read-timeout" in reply.error(408)
        assert reply.json()["error"]["type"] == "invalid_request_error"
        assert connection.ends()
    await_idle(server)


def test_a_reply_that_is_never_read_is_dropped(start, dial):
    server = start("--write-timeout", "200ms")
    connection = dial(server).send(
        post_of(INFER, bytes(32 * MIB), "Inference-Header-Content-Length: 0")
    )
    eventually(lambda: server.metric("kiln_requests_total", code="OK") == 1)
    await_idle(server)
    assert len(connection.reply().body) < 32 * MIB


def test_a_full_server_says_when_to_try_again_and_stays_healthy(start, dial):
    server = start("--max-admitted-requests", 1, "--threads", 1, "--max-model-share", 100)
    await_idle(server)
    first = dial(server).send(post_of(INFER, SMALL)[:-1])
    await_admitted(server, 1)
    reply = dial(server).send(head_of("/embed", 1 << 20)).reply()
    assert "--max-admitted-requests" in reply.error(429)
    assert (reply.headers["retry-after"], reply.json()["error_type"]) == ("1", "Overloaded")
    assert server.http("/health").status == 200
    # Once it has stalled for a while, the first request makes way.
    eventually(lambda: server.http(INFER, SMALL).status == 200)
    assert "slow to arrive" in first.reply().error(429)


def test_a_deadline_is_answered_while_the_request_still_waits(start, dial):
    server = start("--threads", 1)
    with worker_held(server):
        connection = dial(server).send(post_of(INFER, SMALL, "X-Request-Timeout: 50ms"))
        assert "deadline" in connection.reply().error(504)
    eventually(lambda: server.metric("kiln_requests_total", code="DEADLINE_EXCEEDED") == 1)
    assert connection.send(post_of(INFER, SMALL, "X-Request-Timeout: 60")).reply().status == 200
    stalled = connection.send(head_of(INFER, 1, "X-Request-Timeout: 0.05"))
    assert stalled.reply().status == 504
    assert '"soon"' in server.http(INFER, SMALL, headers={"X-Request-Timeout": "soon"}).error(400)
    await_idle(server)


@pytest.mark.parametrize("sent_early", [0, 40_000])
def test_hanging_up_cancels_the_call(start, repository, dial, sent_early):
    write_slow_model(repository / "slow", 2000)
    server = start()
    connection = dial(server).send(post_of(SLOW, zeros(4, 1, 2)))
    eventually(lambda: server.metric("kiln_admitted_bytes") > MIB)
    connection.send(b"x" * sent_early)
    connection.close()
    await_idle(server)
    assert server.metric("kiln_requests_total", model="slow", code="CANCELLED") == 1


def test_a_drain_finishes_open_calls_and_refuses_new_ones(start, dial):
    server = start()
    request = post_of(INFER, SMALL)
    idle, open_call = dial(server), dial(server).send(request[:-1])
    await_admitted(server, 1)
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.http(INFER, SMALL).status == 503)
    assert server.http(INFER, SMALL).headers["retry-after"] == "1"
    assert [
        server.http(path).status for path in ("/health", "/v2/health/ready", "/v2/health/live")
    ] == [503, 503, 200]
    reply = open_call.send(request[-1:]).reply()
    assert (reply.status, reply.headers["connection"]) == (200, "close")
    assert server.wait() == 0
    assert idle.ends()


def test_it_is_not_ready_while_a_model_loads(launch, repository):
    with held_up(repository / "shift/1/model.pbtxt") as wait_for_reader:
        server = launch("--models", repository).connect(until="listening")
        wait_for_reader()
        assert server.http("/health").json()["error_type"] == "Unhealthy"
        assert server.http("/v2/models/shift/ready").status == 400
        assert "loading" in server.http(INFER, SMALL).error(503)
    eventually(lambda: server.http("/health").status == 200)


def test_a_flood_of_large_bodies_stays_within_the_memory(start):
    # ASan's own memory would fill the limit, so there only the requests' part of it is set.
    limit = ("--max-admitted-bytes", "64MiB") if SANITIZED else ("--max-memory-bytes", "192MiB")
    server = start(*limit)
    body = bytes(12 * MIB)
    with ThreadPoolExecutor(24) as pool:
        statuses = set(pool.map(lambda _: server.http(INFER, body, headers=BARE).status, range(48)))
    assert 200 in statuses and statuses <= {200, 429}
    assert SANITIZED or memory(server, "VmHWM") < 192 * MIB
    await_idle(server)
