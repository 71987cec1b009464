"""The Open Inference Protocol's messages. test_other_clients.py has the real clients."""

import numpy as np
import pytest
from kiln_testing.operating import X
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import open_inference_pb2 as oip
from kiln_testing.protocol import open_inference_pb2_grpc, refused
from kiln_testing.reference import assert_close, layer_norm, write_shift_model

FIELDS = {
    "BOOL": "bool",
    "INT8": "int",
    "INT16": "int",
    "INT32": "int",
    "INT64": "int64",
    "UINT8": "uint",
    "UINT16": "uint",
    "UINT32": "uint",
    "UINT64": "uint64",
    "FP32": "fp32",
    "FP64": "fp64",
}


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    """Serves "shift", and for each datatype a model that returns its input v."""
    root = tmp_path_factory.mktemp("models")
    write_shift_model(root / "shift/1", 1)
    for datatype in [*FIELDS, "FP16"]:
        (root / datatype).mkdir()
        (root / datatype / "model.pbtxt").write_text(
            'format: 1 input { name: "x" dtype: FP32 shape: [2, 4] }'
            f'input {{ name: "v" dtype: {datatype} shape: [-1] }}'
            'node { name: "y" inputs { key: "x" value: "x" } op { layer_norm {} } }'
            'output { name: "y" } output { name: "v" }'
        )
    server = Server("--models", root, "--max-request-bytes", "1MiB")
    try:
        yield server.connect()
    finally:
        server.stop()


@pytest.fixture
def stub(hosted):
    return open_inference_pb2_grpc.GRPCInferenceServiceStub(hosted.channel)


def tensor(name="x", datatype="FP32", shape=X.shape, **fields):
    return {"name": name, "datatype": datatype, "shape": shape, **fields}


def raw_request(x=X, **fields):
    usual = {"inputs": [tensor(shape=x.shape)], "raw_input_contents": [x.tobytes()]}
    return oip.ModelInferRequest(**{"model_name": "shift"} | usual | fields)


def typed_request(datatype, values, field=None, size=None):
    contents = {f"{field or FIELDS[datatype]}_contents": values}
    v = tensor("v", datatype, [len(values) if size is None else size], contents=contents)
    x = tensor(contents={"fp32_contents": X.ravel()})
    return oip.ModelInferRequest(model_name=datatype, inputs=[v, x])


@pytest.mark.parametrize("rows", [0, 2, 24576])
def test_raw_contents_give_what_kilns_own_call_gives(hosted, stub, rng, rows):
    x = rng.standard_normal((rows, 4), np.float32)
    response = stub.ModelInfer(raw_request(x, id="é", parameters={"new": {"double_param": 1}}))
    assert (response.model_name, response.model_version, response.id) == ("shift", "1", "é")
    assert [(y.name, y.datatype, y.shape) for y in response.outputs] == [("y", "FP32", [rows, 4])]
    assert response.raw_output_contents == [hosted.infer("shift", {"x": x})["y"].tobytes()]


@pytest.mark.parametrize("datatype", FIELDS)
@pytest.mark.parametrize("copies", [0, 1, 5000])
def test_typed_contents_of_every_type_arrive_whole(stub, datatype, copies):
    dtype = np.dtype(datatype.lower().replace("fp", "float"))
    limits = None if dtype.kind == "b" else (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    values = np.array([0, 1, *([limits.min, limits.max] if limits else [])] * copies, dtype)
    y, v = stub.ModelInfer(typed_request(datatype, values.tolist())).raw_output_contents
    assert v == values.tobytes()
    assert_close(np.frombuffer(y, np.float32), layer_norm(X).ravel())


def test_outputs_come_as_they_were_asked_for(stub):
    request = typed_request("INT8", [7])
    request.outputs.add(name="v")
    response = stub.ModelInfer(request)
    assert ([v.name for v in response.outputs], response.raw_output_contents) == (["v"], [b"\7"])


SHARED = {"shared_memory_region": {"string_param": "a"}}
BAD = {
    "short": (raw_request(raw_input_contents=[b"1234"]), "takes 32 bytes, but its data has 4"),
    "two raw": (raw_request(raw_input_contents=[b"", b""]), "1 inputs, but 2 raw_input_contents"),
    "both": (raw_request(inputs=[tensor(contents={"fp32_contents": [1]})]), "it has contents"),
    "bytes": (raw_request(inputs=[tensor(datatype="BYTES")]), 'no datatype "BYTES"'),
    "negative": (raw_request(inputs=[tensor(shape=[-1, 4])]), "[-1, 4]"),
    "version": (raw_request(model_version="latest"), 'not "latest"'),
    "output": (raw_request(outputs=[{"name": "z"}]), 'no output "z"'),
    "high": (typed_request("INT8", [128]), "128 does not fit in INT8"),
    "low": (typed_request("INT16", [-32769]), "-32769 does not fit in INT16"),
    "unsigned": (typed_request("UINT8", [256]), "256 does not fit in UINT8"),
    "field": (typed_request("FP32", [1], "fp64"), "go in fp32_contents"),
    "half": (typed_request("FP16", [1], "fp32"), "go in raw_input_contents"),
    "many": (typed_request("INT64", [1, 2, 3], size=2), "more than the 2 elements"),
    "few": (typed_request("FP64", [1], size=2), "takes 16 bytes, but its data has 8"),
}
REFUSED = {name: ("INVALID_ARGUMENT", *case) for name, case in BAD.items()} | {
    "model": ("NOT_FOUND", raw_request(model_name="other"), '"other"'),
    "no version": ("NOT_FOUND", raw_request(model_version="2"), "no version 2"),
    "shared": ("UNIMPLEMENTED", raw_request(inputs=[tensor(parameters=SHARED)]), "shared_memory"),
    "grows": ("RESOURCE_EXHAUSTED", typed_request("INT64", [0] * 200_000), "--max-request-bytes"),
    "large": ("RESOURCE_EXHAUSTED", raw_request(np.zeros((1 << 16, 4), "f")), "is 1048576"),
}


@pytest.mark.parametrize(("code", "request_", "why"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_says_why_and_does_not_end_a_stream(stub, code, request_, why):
    request_.id = "bad"
    with refused(code, why):
        stub.ModelInfer(request_)
    requests = [request_, raw_request(id="good")]
    bad, good = stub.ModelStreamInfer(iter(requests), timeout=PATIENCE)
    assert why in bad.error_message
    assert (bad.infer_response.id, good.infer_response.id, good.error_message) == (
        "bad",
        "good",
        "",
    )


def test_a_damaged_request_is_judged_as_protobuf_would_judge_it(hosted, rng):
    call = hosted.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

    def answer(body):
        future = call.future(body, timeout=PATIENCE)
        assert future.code().name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE"), body
        return future.exception() is None and future.result()

    for request in (raw_request(id="a"), typed_request("INT16", [-1, 300])):
        whole = request.SerializeToString()
        bodies = [whole[:size] for size in range(len(whole))]
        for index in range(len(whole)):
            for bit in (1, 2, 4, 128):
                bodies.append(whole[:index] + bytes([whole[index] ^ bit]) + whole[index + 1 :])
        for body in bodies:
            if response := answer(body):
                assert response == answer(
                    oip.ModelInferRequest.FromString(body).SerializeToString()
                )


def test_only_what_works_is_advertised(stub):
    extensions = stub.ServerMetadata(oip.ServerMetadataRequest()).extensions
    assert sorted(extensions) == ["model_configuration", "model_repository", "statistics"]


def test_readiness_follows_the_servers(operate, repository):
    write_shift_model(repository / "bad", 1, manifest="")
    admin = operate()
    stub = open_inference_pb2_grpc.GRPCInferenceServiceStub(admin.server.channel)
    assert stub.ServerLive(oip.ServerLiveRequest()).live
    assert not stub.ServerReady(oip.ServerReadyRequest()).ready
    bad, shift = stub.RepositoryIndex(oip.RepositoryIndexRequest()).models
    assert (bad.state, shift.state) == ("UNAVAILABLE", "READY")
    assert "format: 1" in bad.reason
    assert stub.RepositoryIndex(oip.RepositoryIndexRequest(ready=True)).models == [shift]
    admin.unload("bad")
    assert stub.ServerReady(oip.ServerReadyRequest()).ready


def test_every_reply_on_a_stream_says_that_it_is_its_requests_last(stub):
    requests = [raw_request(), raw_request(model_name="absent"), raw_request()]
    replies = stub.ModelStreamInfer(iter(requests), timeout=PATIENCE)
    flags = [each.infer_response.parameters["triton_final_response"].bool_param for each in replies]
    assert flags == [True] * 3


def test_the_index_has_folders_that_are_not_loaded_and_only_what_runs_is_ready(operate, repository):
    write_shift_model(repository / "bare", 1, manifest=None)
    admin = operate()
    write_shift_model(repository / "late/1", 1)
    stub = open_inference_pb2_grpc.GRPCInferenceServiceStub(admin.server.channel)

    def ready():
        names = ("bare", "late", "shift")
        asked = [name for name in names if stub.ModelReady(oip.ModelReadyRequest(name=name)).ready]
        listed = stub.RepositoryIndex(oip.RepositoryIndexRequest(ready=True)).models
        assert [model.name for model in listed] == asked
        return asked

    index = stub.RepositoryIndex(oip.RepositoryIndexRequest()).models
    assert [(model.name, model.state, model.reason) for model in index] == [
        ("bare", "UNAVAILABLE", "it has no graph"),
        ("late", "UNAVAILABLE", "not loaded"),
        ("shift", "READY", ""),
    ]
    assert ready() == ["shift"]
    admin.load("late")
    assert ready() == ["late", "shift"]
