"""No caller, model or batch takes the server from the others, and an idle one refuses nobody."""

import shutil
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import numpy as np
import pytest
from kiln_testing.callers import BareCall, Feed, await_idle, crowd
from kiln_testing.cases import MODELS
from kiln_testing.operating import (
    MIB,
    X,
    checked_version,
    files_of,
    held_up,
    memory,
    upload_messages,
)
from kiln_testing.programs import BIN, PATIENCE, SANITIZED, eventually, kiln, run, succeeded
from kiln_testing.protocol import (
    execute_request,
    infer_request,
    inference_pb2,
    inference_pb2_grpc,
    outputs_of,
    refused,
)
from kiln_testing.reference import assert_close, write_safetensors, write_shift_model

# How often a test tries for a race. A sanitized server is too slow for many.
RACES = 5 if SANITIZED else 300
SMALL = infer_request("shift", {"x": X})
ENDLESS_CALL = execute_request(
    "conv2d { padding: 2000 }",
    {"x": np.ones((1, 1, 1, 1), np.float32), "weight": np.ones((1, 1, 100, 100), np.float32)},
)
ENDLESS_MANIFEST = """\
format: 1
input { name: "x" dtype: FP32 shape: [1, 1000000, 3] }
output { name: "y" }
node { op { attention { n_heads: 1 } } }
"""
unsanitized = pytest.mark.skipif(SANITIZED, reason="one piece of that attention takes minutes")

# Each token takes 16 KiB of scratch memory, and 4 bytes to send.
WIDE_MANIFEST = """\
format: 1
record: "model.safetensors"
input { name: "ids" dtype: INT32 shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
node { weights: "table" op { embedding {} } }
node { op { mean_dim { dim: 2 keep_dim: false } } }
"""
TABLE = np.random.default_rng(0).standard_normal((50, 4096), np.float32) + 1


@pytest.fixture
def small_pod(serve, tmp_path):
    write_safetensors(tmp_path / "wide/model.safetensors", {"table.weight": TABLE})
    (tmp_path / "wide/model.pbtxt").write_text(WIDE_MANIFEST)
    # The same, but that its rows are not known to be independent.
    shutil.copytree(tmp_path / "wide", tmp_path / "whole")
    (tmp_path / "whole/model.pbtxt").write_text(WIDE_MANIFEST.replace('"batch"', '""'))
    flags = ("--models", tmp_path, "--threads", 1, "--max-admitted-bytes", "10MiB")
    return lambda *more: serve(*flags, *more)


def check_means(response, ids):
    assert_close(outputs_of(response)["y"], TABLE.astype(np.float64).mean(1)[ids])


@pytest.mark.parametrize("flags", [(), ("--max-admitted-requests", 1)], ids=["bytes", "count"])
def test_one_call_at_a_time_is_never_refused(small_pod, rng, flags):
    server = small_pod(*flags)
    ids = rng.integers(0, 50, (4, 150), np.int32)
    request = infer_request("whole", {"ids": ids})
    for _ in range(RACES):
        response = server.inference.Infer(request, timeout=PATIENCE)
    check_means(response, ids)


def test_a_request_of_many_rows_runs_in_slices(small_pod, rng):
    server = small_pod()
    ids = rng.integers(0, 50, (1001, 16), np.int32)
    with refused("RESOURCE_EXHAUSTED", 'model "whole"', "needs"):
        server.infer("whole", {"ids": ids})
    before = memory(server, "VmHWM")
    check_means(server.inference.Infer(infer_request("wide", {"ids": ids}), PATIENCE), ids)
    assert SANITIZED or memory(server, "VmHWM") < before + 10 * MIB
    ids[777, 3] = 50
    with refused("INVALID_ARGUMENT", 'model "wide": input "ids" has the id 50 at [777, 3]'):
        server.infer("wide", {"ids": ids})


@pytest.mark.parametrize("threads", [1, 4])
def test_requests_wait_for_scratch_memory(small_pod, rng, threads):
    server = small_pod("--threads", threads)
    batches = rng.integers(0, 50, (16, 4, 120), np.int32)
    calls = [server.inference.Infer.future(infer_request("whole", {"ids": ids})) for ids in batches]
    for call, ids in zip(calls, batches, strict=True):
        check_means(call.result(PATIENCE), ids)
    await_idle(server)


def test_a_request_that_waits_for_a_quick_ones_memory_is_woken(small_pod, rng):
    server = small_pod()
    requests = [
        infer_request("whole", {"ids": rng.integers(0, 50, shape, np.int32)})
        for shape in ((1, 60), (4, 150))
    ]
    with server.open_channel() as channel:
        stubs = [server.inference, inference_pb2_grpc.InferenceStub(channel)]
        for _ in range(RACES):
            calls = [s.Infer.future(r, PATIENCE) for s, r in zip(stubs, requests, strict=True)]
            assert all(call.result() for call in calls)


@pytest.mark.parametrize("per_request", [1, 2])
def test_endless_calls_hold_up_neither_a_model_nor_their_own_op(operate, per_request):
    admin = operate("--threads", 2, "--threads-per-request", per_request)
    server = admin.server
    calls = [server.inference.Execute.future(ENDLESS_CALL) for _ in range(2)]
    eventually(lambda: server.metric("kiln_admitted_bytes") > 100 * MIB)
    assert admin.answering() == 1
    ones = np.ones((1, 1, 2, 2), np.float32)
    assert server.execute("conv2d {}", {"x": ones, "weight": ones})["y"] == 4
    assert not any(call.done() for call in calls)
    for call in calls:
        call.cancel()
    await_idle(server)


def test_a_call_ends_at_the_limit_on_running_time(serve):
    server = serve("--max-run-time", "50ms")
    with refused("DEADLINE_EXCEEDED", "--max-run-time, which is 50ms"):
        server.inference.Execute(ENDLESS_CALL)
    assert server.metric("kiln_refusals_total", reason="run_time") == 1


def test_idle_streams_hold_nothing(operate):
    admin = operate("--max-admitted-requests", 8)
    server = admin.server
    with ExitStack() as stack:
        for _ in range(64):
            stream = stack.enter_context(closing(BareCall(server, "/kiln.v1.Inference/Stream")))
            stream.await_frame(BareCall.SETTINGS)
        feed = Feed(inference_pb2.StreamRequest(infer=SMALL))
        stack.callback(feed.close)
        replies = server.inference.Stream(feed, timeout=PATIENCE)
        assert checked_version(next(replies).infer) == admin.answering() == 1
        await_idle(server)


def test_calls_that_send_nothing_give_way_to_one_that_does(operate):
    server = operate("--max-admitted-requests", 8).server
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(closing(BareCall(server, "/kiln.v1.Inference/Infer")))
        eventually(lambda: server.metric("kiln_admitted_requests") == 8)
        eventually(lambda: server.inference.Infer.future(SMALL, PATIENCE).exception() is None)
        assert server.metric("kiln_refusals_total", reason="read_timeout") == 0


@pytest.mark.skipif(SANITIZED, reason="ASan takes more memory than the limit")
def test_the_memory_flag_sets_the_other_defaults(serve):
    server = serve("--max-memory-bytes", "256MiB")
    with refused("RESOURCE_EXHAUSTED", f"--max-request-bytes is {32 * MIB}"):
        server.execute("relu {}", {"x": np.zeros(9 * MIB, np.float32)})


def test_an_idle_stream_may_be_pinged_often(server):
    with closing(BareCall(server, "/kiln.v1.Inference/Stream")) as stream:
        for _ in range(6):
            assert stream.ping()
            time.sleep(0.25)


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/inference.GRPCInferenceService/ServerLive",
        "/kiln.v1.Models/List",
    ],
)
def test_a_large_body_is_refused_before_it_is_parsed(serve, path):
    server = serve()
    before = memory(server, "VmHWM")
    with refused("RESOURCE_EXHAUSTED", "may have at most"):
        list(server.channel.stream_stream(path)(iter([b"\x7a\x00" * (16 * MIB)]), PATIENCE))
    assert SANITIZED or memory(server, "VmHWM") < before + 48 * MIB


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
@pytest.mark.parametrize(
    "path",
    ["/kiln.v1.Inference/Infer", "/kiln.v1.Inference/Stream", "/grpc.health.v1.Health/Check"],
)
def test_slow_senders_stay_within_the_memory(operate, path):
    admin = operate("--max-memory-bytes", "256MiB")

    def send_most(call):
        call.send(struct.pack(">BI", 0, 30 * MIB))
        return call.send_within_window(29 * MIB)

    with ExitStack() as stack, ThreadPoolExecutor(24) as pool:
        calls = [stack.enter_context(closing(BareCall(admin.server, path))) for _ in range(24)]
        assert not all(list(pool.map(send_most, calls)))
    assert memory(admin.server, "VmHWM") < 0.9 * 256 * MIB
    assert admin.server.metric("kiln_refusals_total", reason="memory") > 0
    assert admin.answering() == 1


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
def test_many_connections_that_have_sent_large_requests_lock_nobody_out(serve):
    server = serve("--max-memory-bytes", "256MiB")
    body = execute_request("relu {}", {"x": np.ones(MIB, np.float32)}).SerializeToString()
    with ExitStack() as stack:
        for _ in range(120):
            channel = stack.enter_context(server.open_channel())
            assert channel.unary_unary("/kiln.v1.Inference/Execute")(body, PATIENCE)


@unsanitized
def test_a_flood_refuses_no_other_model_on_its_connection(operate, repository):
    # The model takes large inputs, and never finishes.
    (repository / "flooded").mkdir()
    (repository / "flooded/model.pbtxt").write_text(
        ENDLESS_MANIFEST.replace("[1, 1000000, 3]", "[1, -1, 3]")
    )
    server = operate("--threads", 1, "--max-admitted-bytes", "64MiB").server
    flood = infer_request("flooded", {"x": np.ones((1, 300_000, 3), np.float32)})
    admitted = []

    def send(_):
        call = server.inference.Infer.future(flood)
        try:
            return call.exception(2).code().name
        except grpc.FutureTimeoutError:
            admitted.append(call)
            return "admitted"

    with crowd(server, 24, send) as outcomes:
        eventually(lambda: outcomes["RESOURCE_EXHAUSTED"] > 0)
        versions = [checked_version(server.inference.Infer(SMALL, PATIENCE)) for _ in range(20)]
    assert versions == [1] * 20
    for call in admitted:
        call.cancel()
    await_idle(server)


def write_endless_model(folder):
    folder.mkdir(parents=True)
    (folder / "model.pbtxt").write_text(ENDLESS_MANIFEST)
    return folder


def warming_up(server):
    """Whether the server is computing, though it has no request."""
    before = server.metric("process_cpu_seconds_total")
    time.sleep(0.2)
    return server.metric("process_cpu_seconds_total") - before > 0.05


@unsanitized
@pytest.mark.parametrize("end", ["leave", "unload", "sigterm"])
def test_an_endless_upload_holds_up_no_other_model_and_can_be_stopped(operate, tmp_path, end):
    admin = operate("--threads", 1, "--drain-timeout", "10m")
    server = admin.server
    messages = upload_messages("endless", files_of(write_endless_model(tmp_path / "endless")))
    upload = server.models.Upload.future(iter(messages), metadata=admin.options["metadata"])
    eventually(lambda: warming_up(server))
    admin.unload()
    admin.load()
    assert admin.upload("shift", files_of(write_shift_model(tmp_path / "2", 2))).serving
    assert admin.answering() == 2
    assert not upload.done()
    if end == "sigterm":
        server.process.terminate()
        assert upload.exception(PATIENCE).code() == grpc.StatusCode.UNAVAILABLE
        assert server.wait() == 0
        return
    if end == "leave":
        upload.cancel()
    else:
        admin.unload("endless")
        assert upload.exception(PATIENCE).code() == grpc.StatusCode.ABORTED
    eventually(lambda: server.metric("kiln_requests_total", method="Upload") == 2)
    assert admin.states("endless") == {}


@unsanitized
def test_an_endless_or_stuck_first_load_holds_up_no_other_model(launch, repository, tmp_path):
    write_endless_model(repository / "a")
    with held_up(write_shift_model(repository / "b", 1) / "model.pbtxt"):
        server = launch("--models", repository, "--poll-interval", "10ms")
        server.connect(until="listening").wait_for_log('"shift" version 1 is serving')
        shutil.move(write_shift_model(tmp_path / "2", 2), repository / "shift")
        server.wait_for_log('"shift" version 2 is serving')
    assert checked_version(server.inference.Infer(SMALL, timeout=PATIENCE)) == 2
    assert server.health() == "NOT_SERVING"


@unsanitized
@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced"])
def test_a_poll_stops_the_load_of_files_that_are_gone(launch, repository, replaced):
    endless = write_endless_model(repository / "a/1")
    server = launch("--models", repository, "--poll-interval", "10ms")
    server.wait_for_log('"shift" version 1 is serving')
    if replaced:
        shutil.move(write_shift_model(repository.parent / "2", 2), repository / "a")
    else:
        shutil.rmtree(endless.parent)
    server.wait_for_log("INFO ready")


@unsanitized
def test_a_warm_up_ends_at_the_limit_on_running_time(tmp_path):
    models = write_endless_model(tmp_path / "endless")
    finished = run(BIN / "kiln-server", "--check", "--models", models, "--max-run-time", "50ms")
    assert finished.returncode == 1
    assert "its warm-up: it ran for longer than --max-run-time" in finished.stderr


@pytest.mark.parametrize(("name", "most"), [("distilbert_classifier", 16), ("xlm_roberta", 14)])
def test_too_long_a_text_is_named_as_the_caller_sent_it(serve, tmp_path, name, most):
    succeeded(kiln("init", MODELS / "hub" / name, "--out", tmp_path / "m"))
    ones = np.ones((2, most + 1), np.int64)
    parts = ('model "m": input "input_ids" is too long', f"[2, {most + 1}]", f"at most {most}")
    with refused("INVALID_ARGUMENT", *parts):
        serve("--models", tmp_path).infer("m", {"input_ids": ones * 5, "attention_mask": ones})
