"""The Python client against a scripted server, for what the real one does not do on request."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from kiln_testing.operating import tree
from kiln_testing.programs import PATIENCE
from kiln_testing.protocol import inference_pb2, models_pb2, tensor_pb2
from kiln_testing.sdk import kiln_client as kc

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE
X = np.float32([1, 2])


class Scripted(grpc.GenericRpcHandler):
    """Answers every call with the messages that `script(first request, context)` gives."""

    def __init__(self):
        self.requests = []

    def service(self, details):
        def answer(requests, context):
            self.requests.append(next(requests))
            yield from self.script(self.requests[-1], context)

        return grpc.stream_stream_rpc_method_handler(answer)


@pytest.fixture
def scripted():
    handler = Scripted()
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    handler.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with kc.Client(handler.address, timeout=PATIENCE) as handler.client:
        yield handler
    server.stop(0).wait()


def echo(request, context):
    inputs = inference_pb2.ExecuteRequest.FromString(request).inputs
    yield inference_pb2.ExecuteResponse(outputs=inputs).SerializeToString()


@pytest.mark.parametrize("status", [code for code in grpc.StatusCode if code.name != "OK"])
def test_each_status_has_its_class(scripted, status):
    scripted.script = lambda request, context: context.abort(status, "modèle")
    with pytest.raises(kc.KilnError, match=r"^modèle$") as raised:
        scripted.client.unload("m")
    assert raised.value.code == status.name
    assert raised.type is getattr(kc, status.name.title().replace("_", "") + "Error")
    assert len(scripted.requests) == 1, "Unload is never repeated"


def test_every_type_keeps_its_values(scripted):
    scripted.script = echo
    for name in tensor_pb2.DataType.keys()[1:]:
        dtype = np.dtype(name.lower().replace("fp", "float").replace("bf", "bfloat"))
        if name != "FP64":
            y = scripted.client.relu(np.array([[0], [1]], dtype))
            assert y.dtype == dtype and y.tolist() == [[0], [1]]
            sent = inference_pb2.ExecuteRequest.FromString(scripted.requests[-1]).inputs[0]
            assert tensor_pb2.DataType.Name(sent.dtype) == name


def test_attributes_of_every_kind_reach_the_server(scripted):
    scripted.script = echo
    fusion = {"after": {"kind": "RELU"}, "precision": "BF16"}
    scripted.client.conv2d(X, stride=2, padding=(0, np.int64(1)), groups=0, fusion=fusion)
    scripted.client.log_softmax(X)
    conv, softmax = (inference_pb2.ExecuteRequest.FromString(each).op for each in scripted.requests)
    assert conv == type(conv)(
        conv2d={"stride": [2], "padding": [0, 1], "groups": 0, "fusion": fusion}
    )
    assert softmax.WhichOneof("kind") == "log_softmax"


def test_a_large_request_is_retried(scripted):
    def fails_twice(request, context):
        if len(scripted.requests) <= 2:
            context.abort(UNAVAILABLE, "stopping")
        yield from echo(request, context)

    scripted.script = fails_twice
    assert scripted.client.relu(np.ones(1 << 19, np.float32)).size == 1 << 19
    assert len(scripted.requests) == 3


def test_a_reply_that_breaks_off_is_asked_for_again(scripted):
    def breaks_off(request, context):
        if not request:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no health service")
        if sum(map(bool, scripted.requests)) == 1:
            context.send_initial_metadata([])
            context.abort(UNAVAILABLE, "killed")
        yield from echo(request, context)

    scripted.script = breaks_off
    with kc.Client(f"ipv4:{scripted.address},{scripted.address}") as client:
        assert client.relu(X).tolist() == [1, 2]


def test_deadlines_and_cancelling_reach_the_server(scripted):
    started, ended = threading.Semaphore(0), threading.Semaphore(0)

    def hangs(request, context):
        over = threading.Event()
        started.release()
        if context.add_callback(over.set):
            over.wait(PATIENCE)
        ended.release()
        return []

    async def cancelled():
        async with kc.AsyncClient(scripted.address) as client, client.stream() as stream:
            for call in (client.relu(X), client.load("m"), stream.relu(X)):
                task = asyncio.create_task(call)
                assert await asyncio.to_thread(started.acquire, timeout=PATIENCE)
                task.cancel()
            stream.cancel()
            for _ in range(3):
                assert await asyncio.to_thread(ended.acquire, timeout=PATIENCE / 2)

    scripted.script = hangs
    asyncio.run(cancelled())
    with pytest.raises(kc.DeadlineExceededError):
        scripted.client.relu(X, timeout=0.05)
    with kc.Client(scripted.address, timeout=0.05) as hasty:
        with pytest.raises(TimeoutError):
            hasty.models()
        with hasty.stream(timeout=0.05) as stream:
            assert isinstance(stream.relu(X).exception(PATIENCE), kc.DeadlineExceededError)


def reply(**tensor):
    return inference_pb2.ExecuteResponse(outputs=[{"name": "y", **tensor}]).SerializeToString()


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (reply(dtype="FP32", shape=[2], data=bytes(7)), kc.DataLossError),
        (reply(dtype="FP32", shape=[-1], data=bytes(8)), kc.DataLossError),
        (reply(dtype=99), kc.UnimplementedError),
        (reply(dtype="FP32", shape=[2], data=bytes(8))[:-1], kc.DataLossError),
        (b"\xff" * 20, kc.DataLossError),
    ],
)
def test_a_damaged_reply_is_refused(scripted, answer, kind):
    scripted.script = lambda *_: [answer]
    with pytest.raises(kind):
        scripted.client.relu(X)


def test_warnings_are_kept_and_newer_fields_passed_over(scripted):
    newer = b"\x79" + bytes(8) + b"\x7d" + bytes(4) + b"\x78\x80\x01"
    doubt = inference_pb2.ExecuteResponse(warnings=["doubt"]).SerializeToString()
    scripted.script = lambda *_: [newer + reply(dtype="INT8", data=b"\x07") + doubt]
    with pytest.warns(kc.KilnWarning, match="doubt"):
        assert scripted.client.relu(X) == 7
    assert scripted.client.infer("m", x=X).warnings == ("doubt",)


@pytest.mark.parametrize(
    ("files", "pieces", "message"),
    [
        ({}, [b""], "no files"),
        ({"a": 1, "b": 3}, [b"12"], "last 2 bytes of b"),
        ({"a": 1}, [b"1", b"2"], "more bytes"),
        ({"../a": 1}, [b"1"], "not a file's name"),
        ({"a": 3, "b": 4}, [b"1", b"", b"2345", b"67"], None),
    ],
)
def test_an_export_appears_whole_or_not_at_all(scripted, tmp_path, files, pieces, message):
    header = {"files": [{"name": name, "size": size} for name, size in files.items()]}
    messages = [models_pb2.ExportResponse(header=header, data=pieces[0])]
    messages += [models_pb2.ExportResponse(data=piece) for piece in pieces[1:]]
    scripted.script = lambda *_: [each.SerializeToString() for each in messages]
    if message is None:
        written = scripted.client.export("m", tmp_path / "out").files
        assert [path.read_bytes() for path in written] == [b"123", b"4567"]
        return
    with pytest.raises(kc.DataLossError, match=message):
        scripted.client.export("m", tmp_path / "out")
    assert tree(tmp_path) == []
