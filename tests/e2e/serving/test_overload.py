"""More work than the server can take, and callers that do not finish their calls."""

from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import numpy as np
import pytest
from kiln_testing.callers import (
    BareCall,
    Feed,
    await_idle,
    busy,
    framed,
    slow_request,
    worker_held,
    write_slow_model,
)
from kiln_testing.operating import MIB, X, checked_version, memory
from kiln_testing.programs import PATIENCE, SANITIZED, eventually
from kiln_testing.protocol import (
    execute_request,
    infer_request,
    inference_pb2,
    refused,
)

SMALL = infer_request("shift", {"x": X})


def large_request(mebibytes):
    return infer_request("shift", {"x": np.zeros((mebibytes * MIB // 16, 4), np.float32)})


@pytest.fixture
def one_worker(operate, repository):
    write_slow_model(repository / "slow")
    return lambda *flags: operate("--threads", 1, *flags).server


def admit(server, request, count=1):
    """Makes calls that the server admits, and that do not end by themselves."""
    admitted = server.metric("kiln_admitted_requests")
    calls = [server.inference.Infer.future(request) for _ in range(count)]
    eventually(lambda: server.metric("kiln_admitted_requests") == admitted + count)
    return calls


def enqueue(server, request, count=1, **options):
    """Makes calls that the server queues."""
    queued = server.metric("kiln_queued_requests")
    calls = [server.inference.Infer.future(request, **options) for _ in range(count)]
    eventually(lambda: server.metric("kiln_queued_requests") == queued + count)
    return calls


def stall(server, path, count):
    """Starts calls that never send their requests."""
    return [server.channel.stream_unary(path).future(Feed(), PATIENCE) for _ in range(count)]


def test_stalled_calls_without_tensors_are_bounded_and_lock_nobody_out(operate):
    admin = operate("--max-admitted-requests", 1)
    server = admin.server
    calls = stall(server, "/kiln.v1.Inference/Infer", 2)
    calls += stall(server, "/kiln.v1.Models/List", 260)
    # Each new call of the role cancels the stalled ones beyond 255, once they are a second old.
    eventually(lambda: admin.states() and sum(call.done() for call in calls) == 1 + 5)
    assert server.metric("kiln_refusals_total", reason="admitted_requests") == 1
    assert server.health() == "SERVING"
    admin.load()
    for call in calls:
        call.cancel()
    eventually(lambda: server.metric("kiln_requests_total", method="List", code="CANCELLED") == 260)


def test_a_burst_of_calls_without_tensors_is_answered(server):
    live = server.channel.unary_unary("/inference.GRPCInferenceService/ServerLive")
    calls = [live.future(b"", PATIENCE) for _ in range(1000)]
    assert all(call.result() for call in calls)


def test_refused_streams_that_are_cancelled_at_once_end_only_once(one_worker):
    server = one_worker("--max-admitted-requests", 1)
    with busy(server):
        for _ in range(200):
            with closing(BareCall(server, "/kiln.v1.Inference/Stream")) as call:
                call.cancel()
    await_idle(server)
    assert checked_version(server.inference.Infer(SMALL, timeout=PATIENCE)) == 1


def test_a_stalled_call_without_tensors_does_not_hold_up_a_shutdown(serve):
    server = serve("--drain-timeout", "10m")
    (call,) = stall(server, "/kiln.v1.Models/List", 1)
    assert server.health() == "SERVING"
    server.process.terminate()
    assert server.process.wait(PATIENCE / 2) == 0
    assert call.exception(PATIENCE) is not None


def test_a_request_past_the_count_is_refused_before_it_has_a_body(one_worker):
    server = one_worker("--max-admitted-requests", 4, "--max-model-share", 100)
    calls = admit(server, slow_request(), 4)
    for path in ("/kiln.v1.Inference/Infer", "/inference.GRPCInferenceService/ModelInfer"):
        with refused("RESOURCE_EXHAUSTED", "--max-admitted-requests is 4"):
            server.channel.stream_unary(path)(Feed(), timeout=PATIENCE)
    feed = Feed(inference_pb2.StreamRequest(infer=SMALL))
    feed.close()
    (reply,) = server.inference.Stream(feed, timeout=PATIENCE)
    assert "--max-admitted-requests is 4" in reply.message
    assert reply.retry_after_ms > 0
    assert server.metric("kiln_refusals_total", reason="admitted_requests") == 3
    for call in calls:
        call.cancel()
    await_idle(server)


def test_only_an_overload_says_to_retry(one_worker):
    def pushback(request):
        error = server.inference.Infer.future(request, PATIENCE).exception()
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        return int(dict(error.trailing_metadata())["grpc-retry-pushback-ms"])

    server = one_worker("--max-admitted-requests", 1, "--max-admitted-bytes", "64MiB")
    assert pushback(slow_request(100)) < 0
    with busy(server):
        assert pushback(SMALL) > 0


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_each_call_of_a_flood_past_the_bytes_is_answered_or_told_to_retry(
    one_worker, tmp_path_factory, transport
):
    address = {"tcp": "127.0.0.1:0", "unix": f"unix:{tmp_path_factory.mktemp('s')}/s"}[transport]
    server = one_worker("--address", address, "--max-admitted-bytes=32MiB")
    body = large_request(4).SerializeToString()
    with ExitStack() as stack:
        channels = [stack.enter_context(server.open_channel()) for _ in range(12)]
        callers = [channel.unary_unary("/kiln.v1.Inference/Infer") for channel in channels]
        for infer in callers:
            infer(body, PATIENCE)
        # Only a few fit at a time. The rest wait unread for as long as those are quick.
        calls = [infer.future(body, PATIENCE) for infer in callers]
        failed = [call for call in calls if call.exception()]
        assert len(failed) < len(calls)
        for call in failed:
            assert int(dict(call.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
    await_idle(server)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_request_far_past_the_limit_is_never_held_whole(serve, compression):
    server = serve("--max-request-bytes", "1MiB")
    before = memory(server, "VmHWM")
    with refused("RESOURCE_EXHAUSTED"):
        server.inference.Infer(large_request(32), compression=compression)
    assert SANITIZED or memory(server, "VmHWM") < before + 20 * MIB


def test_callers_under_capacity_wait_and_are_not_refused(operate):
    server = operate("--threads", 1, "--max-request-bytes", "1GiB").server
    request = large_request(1)
    calls = [server.inference.Infer.future(request, timeout=PATIENCE) for _ in range(32)]
    assert all(call.result().version == 1 for call in calls)


def test_expired_and_cancelled_work_is_dropped_before_it_runs(one_worker):
    server = one_worker()
    with worker_held(server):
        for call in enqueue(server, SMALL, 3):
            call.cancel()
        # gRPC's own clients cancel a call as it expires.
        with closing(BareCall(server, "/kiln.v1.Inference/Infer", ("grpc-timeout", "1S"))) as call:
            call.send(framed(SMALL), last=True)
            call.await_end()
        (wanted,) = enqueue(server, SMALL)
    assert checked_version(wanted.result()) == 1
    await_idle(server)
    assert server.metric("kiln_compute_duration_seconds_count", model="shift") == 1
    assert server.metric("kiln_refusals_total", reason="expired") == 1
    assert server.metric("kiln_refusals_total", reason="cancelled") == 3


def test_a_flood_on_one_model_leaves_room_and_a_turn_for_another(one_worker):
    server = one_worker("--max-admitted-requests", 8)
    # Six have room. Any of the seven may be the last to be planned.
    flood = [server.inference.Infer.future(slow_request()) for _ in range(7)]
    eventually(lambda: any(call.done() for call in flood))
    last = next(call for call in flood if call.done())
    flood.remove(last)
    with refused("RESOURCE_EXHAUSTED", 'model "slow"', "--max-model-share is 75"):
        last.result()
    eventually(lambda: server.metric("kiln_queued_requests") == 0)
    assert checked_version(server.inference.Infer(SMALL, timeout=PATIENCE)) == 1
    assert not any(call.done() for call in flood)
    for call in flood:
        call.cancel()
    await_idle(server)


def test_health_metrics_and_admin_calls_answer_while_the_server_is_full(operate, repository):
    write_slow_model(repository / "slow")
    admin = operate("--threads", 1, "--max-admitted-requests", 1)
    with busy(admin.server):
        with refused("RESOURCE_EXHAUSTED"):
            admin.answering()
        assert admin.server.health() == admin.server.health("liveness") == "SERVING"
        assert admin.server.metric("kiln_admitted_requests") == 1
        admin.unload()
        admin.load()
        assert admin.states() == {1: "READY"}


def test_a_stream_stops_reading_while_its_window_is_full(one_worker):
    server = one_worker()
    requests = [infer_request("shift", {"x": X}, id=str(index)) for index in range(100)]
    with worker_held(server):
        replies = server.inference.Stream(inference_pb2.StreamRequest(infer=r) for r in requests)
        eventually(lambda: server.metric("kiln_queued_requests") >= 32)
        assert server.health() == "SERVING"
        assert server.metric("kiln_queued_requests") == 32
    assert [(reply.code, reply.infer.id) for reply in replies] == [(0, r.id) for r in requests]


def test_idle_and_stalled_callers_do_not_shut_out_the_rest(operate):
    admin = operate("--max-admitted-bytes", "256MiB")
    stalled = [BareCall(admin.server, "/kiln.v1.Inference/Infer") for _ in range(20)]
    stalled += [BareCall(admin.server, "/kiln.v1.Inference/Stream") for _ in range(20)]
    eventually(lambda: admin.server.metric("kiln_admitted_requests") == 20)
    assert admin.answering() == 1
    assert admin.server.metric("kiln_admitted_requests") >= 20
    for call in stalled:
        call.close()
    await_idle(admin.server)


def open_files(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


# Its response is 4 MiB, far more than a BareCall takes.
WIDENING = execute_request(
    "conv_transpose1d { stride: 1048575 }",
    {"x": np.ones((1, 1, 2), np.float32), "weight": np.ones((1, 1, 1), np.float32)},
)


def calls_at_each_step(server, method):
    """Calls that have got as far as their headers, half of their request, and their response."""
    streams = method == "Stream"
    body = framed(inference_pb2.StreamRequest(execute=WIDENING) if streams else WIDENING)
    calls = [BareCall(server, f"/kiln.v1.Inference/{method}") for _ in range(3)]
    calls[1].send(body[:20])
    calls[2].send(body * (3 if streams else 1), last=not streams)
    calls[2].await_frame(BareCall.DATA)
    return calls


@pytest.mark.parametrize("method", ["Execute", "Stream"])
@pytest.mark.parametrize("leave", [BareCall.cancel, BareCall.close], ids=["cancel", "vanish"])
def test_callers_that_leave_at_each_step_leak_nothing(serve, method, leave):
    server = serve("--idle-buffer-bytes", 0)
    server.inference.Execute(WIDENING)
    files, resident = open_files(server), memory(server)
    for _ in range(10):
        calls = calls_at_each_step(server, method)
        eventually(lambda: server.metric("kiln_admitted_requests") >= 3)
        for call in calls:
            leave(call)
        await_idle(server)
        for call in calls:
            call.close()
    eventually(lambda: open_files(server) <= files)
    eventually(lambda: SANITIZED or memory(server) < resident + 20 * MIB)


@pytest.mark.parametrize("method", ["Infer", "Stream"])
@pytest.mark.parametrize("leave", [BareCall.cancel, BareCall.close], ids=["cancel", "vanish"])
def test_callers_that_leave_while_queued_or_running_free_the_worker(one_worker, method, leave):
    server = one_worker()
    request = slow_request(4)
    body = framed(inference_pb2.StreamRequest(infer=request) if method == "Stream" else request)
    calls = [BareCall(server, f"/kiln.v1.Inference/{method}") for _ in range(3)]
    for call in calls:
        call.send(body, last=True)
    eventually(lambda: server.metric("kiln_admitted_bytes") > 48 * MIB)
    for call in calls:
        leave(call)
    await_idle(server)
    assert server.metric("kiln_refusals_total", reason="cancelled") == 3
    for call in calls:
        call.close()


def test_callers_that_stall_at_each_step_are_cut_off(serve):
    server = serve("--read-timeout", "1s", "--write-timeout", "1s")
    idle = Feed()
    replies = server.inference.Stream(idle, timeout=PATIENCE)
    *waiting, stream = calls_at_each_step(server, "Stream")
    for call in [*calls_at_each_step(server, "Execute"), stream]:
        with closing(call):
            call.await_end()
    assert server.metric("kiln_refusals_total", reason="read_timeout") == 2
    for call in waiting:
        call.close()

    # A stream that has nothing to send or receive is not stalled.
    idle.send(inference_pb2.StreamRequest(execute=execute_request("layer_norm {}", {"x": X})))
    idle.close()
    assert [reply.code for reply in replies] == [0]
    await_idle(server)


def test_a_call_without_a_request_is_refused(server):
    with refused("INVALID_ARGUMENT", "no request"):
        server.channel.stream_unary("/kiln.v1.Inference/Infer")(iter([]), timeout=PATIENCE)
