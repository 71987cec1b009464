"""Readiness, SIGTERM, and the age of connections."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import wrappers_pb2
from kiln_testing.callers import BareCall, Feed, busy, crowd, write_slow_model
from kiln_testing.operating import X, checked_version, held_up
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import infer_request, inference_pb2, refused
from kiln_testing.reference import write_shift_model

REQUEST = infer_request("shift", {"x": X})


def draining(server):
    try:
        server.inference.Infer(infer_request("no such model", {}), timeout=PATIENCE)
    except grpc.RpcError as error:
        return error.details() == "the server is stopping"


def test_it_listens_first_and_is_ready_once_every_model_serves(launch, repository):
    with held_up(write_shift_model(repository / "z", 1) / "model.pbtxt") as await_load:
        server = launch("--models", repository).connect(until="listening")
        await_load()
        assert (server.health(), server.health("liveness")) == ("NOT_SERVING", "SERVING")
        assert server.kiln("health").returncode == 1
        assert server.metric("kiln_model_state", model="z", state="LOADING") == 1
        assert checked_version(server.inference.Infer(REQUEST)) == 1
        with refused("UNAVAILABLE", "is loading"):
            server.infer("z", {"x": X})
    eventually(lambda: server.health() == "SERVING")
    server.infer("z", {"x": X})


@pytest.mark.parametrize("remedy", ["load", "poll", "unload"])
def test_a_bad_model_keeps_it_unready_but_does_not_stop_the_rest(operate, repository, remedy):
    write_shift_model(repository / "bad/1", 1, manifest="format: 1 nonsense")
    admin = operate("--poll-interval", "20ms" if remedy == "poll" else "0")
    assert (admin.server.health(), admin.server.health("liveness")) == ("NOT_SERVING", "SERVING")
    assert admin.answering() == 1
    write_shift_model(repository / "bad/2", 2)
    if remedy != "poll":
        getattr(admin, remedy)("bad")
    eventually(lambda: admin.server.health() == "SERVING")


def test_it_may_be_told_to_be_ready_despite_a_bad_model(operate, repository):
    write_shift_model(repository / "bad/1", 1, manifest="format: 1 nonsense")
    assert operate("--ready-when", "all-tried").server.health() == "SERVING"


def test_sigterm_fails_readiness_and_serves_on_for_the_delay(operate):
    admin = operate("--shutdown-delay", "1h")
    server = admin.server
    server.process.terminate()
    eventually(lambda: server.health() == "NOT_SERVING")
    assert server.health("liveness") == "SERVING"
    assert server.metric("kiln_ready") == 0
    with crowd(server, 1, lambda stub: checked_version(stub.Infer(REQUEST))) as outcomes:
        eventually(lambda: outcomes.total() > 100)
    assert set(outcomes) == {1}
    server.process.send_signal(signal.SIGTERM)
    assert server.wait() == 0


def test_draining_answers_what_was_accepted_and_refuses_the_rest(operate, repository):
    write_slow_model(repository / "slow")
    write_slow_model(repository / "brief", nodes=1)
    server = operate("--max-admitted-bytes", "24MiB", "--drain-timeout", "1h").server
    # These wait for the scratch memory that the slow call has.
    request = infer_request("brief", {"x": np.ones((4, 1, 2), np.float32)})
    with busy(server):
        calls = [server.inference.Infer.future(request) for _ in range(5)]
        stream = server.inference.Stream(Feed(*[inference_pb2.StreamRequest(infer=request)] * 5))
        idle = server.inference.Stream(Feed())
        eventually(lambda: server.metric("kiln_queued_requests") == 10)
        server.process.terminate()
        eventually(lambda: draining(server))
        assert (server.health(), server.health("liveness")) == ("NOT_SERVING", "SERVING")
    assert [call.result().version for call in calls] == [1] * 5
    assert [next(stream).infer.version for _ in range(5)] == [1] * 5
    for ended in (stream, idle):
        with refused("UNAVAILABLE", "the server is stopping"):
            next(ended)
    assert server.wait() == 0


def test_draining_gives_up_on_a_stalled_caller(serve):
    server = serve("--drain-timeout", "200ms", "--read-timeout", "1h")
    stalled = BareCall(server, "/kiln.v1.Inference/Infer")
    eventually(lambda: server.metric("kiln_admitted_requests") == 1)
    server.process.terminate()
    assert server.wait() == 0
    assert "calls still open after --drain-timeout" in server.log
    stalled.close()


def test_a_watcher_of_health_is_told_and_does_not_hold_up_the_stop(serve):
    server = serve("--shutdown-delay", "1h")
    watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
    assert next(watch) == b"\x08\x01"
    server.process.terminate()
    assert next(watch) == b"\x08\x02"
    server.process.terminate()
    assert server.wait() == 0


def test_sigterm_does_not_wait_for_a_load_that_nobody_asked_for(launch, repository):
    with held_up(repository / "shift/1/model.pbtxt") as await_load:
        server = launch("--models", repository)
        await_load()
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_sigterm_waits_for_a_load_that_a_caller_asked_for(operate, repository):
    admin = operate()
    manifest = write_shift_model(repository / "shift/2", 2) / "model.pbtxt"
    with ThreadPoolExecutor() as pool, held_up(manifest) as await_load:
        load = pool.submit(admin.load)
        await_load()
        admin.server.process.terminate()
        eventually(lambda: draining(admin.server))
    assert [each.version for each in load.result().models] == [2]
    assert admin.server.wait() == 0


def test_an_old_connection_is_replaced_without_a_failure(operate):
    server = operate("--max-connection-age", "100ms").server
    feed = Feed()
    stream = server.inference.Stream(feed, timeout=PATIENCE)
    for _ in range(3):
        server.inference.Infer(REQUEST, timeout=PATIENCE)
        told = BareCall(server, "/kiln.v1.Inference/Stream")
        told.await_frame(BareCall.GO_AWAY)
        told.close()
    with crowd(server, 4, lambda stub: checked_version(stub.Infer(REQUEST))) as outcomes:
        eventually(lambda: outcomes.total() > 1000)
    assert set(outcomes) == {1}
    feed.send(inference_pb2.StreamRequest(infer=REQUEST))
    feed.close()
    assert [checked_version(reply.infer) for reply in stream] == [1]


def test_a_watch_follows_readiness(launch, repository):
    def watch(service):
        # The wrappers have the wire format of grpc.health.v1's messages.
        call = server.channel.unary_stream(
            "/grpc.health.v1.Health/Watch",
            wrappers_pb2.StringValue.SerializeToString,
            lambda reply: wrappers_pb2.Int32Value.FromString(reply).value,
        )
        return call(wrappers_pb2.StringValue(value=service), timeout=PATIENCE)

    serving, not_serving, unknown = 1, 2, 3
    with held_up(repository / "shift/1/model.pbtxt"):
        server = launch("--models", repository, "--shutdown-delay", "1m").connect(until="listening")
        ready, live, other = watch(""), watch("liveness"), watch("other")
        assert (next(ready), next(live), next(other)) == (not_serving, serving, unknown)
    assert next(ready) == serving
    other.cancel()
    server.process.terminate()
    assert next(ready) == not_serving
    server.process.terminate()
    assert server.wait() == 0
    with pytest.raises(grpc.RpcError):
        next(live)
