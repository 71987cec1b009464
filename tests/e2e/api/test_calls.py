"""Execute, Infer and their stream, from Python's gRPC and from grpcurl."""

import base64
import json
import queue
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kiln_testing.programs import PATIENCE, eventually, run, succeeded
from kiln_testing.protocol import (
    ROOT,
    execute_request,
    infer_request,
    inference_pb2,
    inference_pb2_grpc,
    outputs_of,
)
from kiln_testing.reference import (
    assert_close,
    conv_transpose1d,
    dequantize,
    layer_norm,
    quantized,
    quantized_batch_norm,
    quantized_weights,
    read_safetensors,
)

StreamRequest = inference_pb2.StreamRequest
X = np.arange(16, dtype=np.float32).reshape(2, 8) ** 2
QUANTIZED = "quantized_batch_norm { variance_epsilon: 0.001 scale_after_normalization: true }"


@pytest.mark.parametrize("shape", [(8,), (3, 5), (2, 3, 4, 7), (128, 768), (4096, 1024)], ids=str)
def test_layer_norm_takes_its_weights_in_the_call(server, rng, shape):
    x = rng.standard_normal(shape, np.float32)
    gamma, beta = rng.standard_normal((2, shape[-1]), np.float32)
    y = server.execute("layer_norm { epsilon: 0.1 }", {"x": x, "gamma": gamma, "beta": beta})["y"]
    assert_close(y, layer_norm(x, gamma, beta, 0.1))


def test_half_precision_stays_half(server):
    y = server.execute("layer_norm {}", {"x": X.astype(np.float16)})["y"]
    assert y.dtype == np.float16
    assert_close(y, layer_norm(X), 2**-10)


def test_a_reply_has_the_id_and_the_outputs_wanted_in_their_order(server):
    op = "layer_norm { prop_kind: FORWARD_TRAINING }"
    request = execute_request(op, {"x": X}, id="café 7", outputs=["variance", "mean"])
    response = server.inference.Execute(request)
    assert (response.id, response.version) == ("café 7", 0)
    assert [output.name for output in response.outputs] == ["variance", "mean"]
    assert_close(outputs_of(response)["variance"], X.astype(np.float64).var(-1))
    assert_close(outputs_of(response)["mean"], X.mean(-1))


def test_the_backward_pass_gives_the_slope_of_the_forward_one(server, rng):
    x, diff_y = rng.standard_normal((2, 3, 6), np.float32)
    gamma = rng.standard_normal(6, np.float32)
    outputs = server.execute(
        "layer_norm { prop_kind: BACKWARD }", {"x": x, "gamma": gamma, "diff_y": diff_y}
    )
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    rise = (layer_norm(x + steps, gamma) - layer_norm(x - steps, gamma)) * diff_y
    assert_close(outputs["diff_x"], rise.sum((1, 2)).reshape(x.shape) / 2e-6)
    assert_close(outputs["diff_gamma"], (layer_norm(x) * diff_y).sum(0))


def test_a_thousand_quantized_cases_match_tensorflow_bit_for_bit(server):
    # tests/oracles/make_quantized.py describes the table.
    table = read_safetensors(ROOT / "tests/data/quantized/batch_norm.safetensors")

    def request(case):
        inputs, end = {}, int(table["start"][case])
        for name, bounds in zip(
            ["t", "m", "v", "beta", "gamma"], table["ranges"][case], strict=True
        ):
            shape = table["shape"][case][0 if name == "t" else -1 :]
            codes = table["pool"][end : (end := end + shape.prod())]
            inputs |= quantized(name, codes.reshape(shape), *bounds)
        op = f"""quantized_batch_norm {{
            mode: TENSORFLOW
            variance_epsilon: {float(table["epsilon"][case])}
            scale_after_normalization: {table["scale"][case]}
        }}"""
        return StreamRequest(execute=execute_request(op, inputs))

    responses = list(server.inference.Stream(map(request, range(1000)), timeout=PATIENCE))
    assert [response.message for response in responses if response.code] == []
    checksums = [zlib.crc32(response.execute.outputs[0].data) for response in responses]
    assert checksums == table["crc32"].tolist()


def layer_norm_case(rng, size):
    x = rng.standard_normal((rng.integers(1, 200), 30 * size), np.float32)
    gamma = rng.standard_normal(30 * size, np.float32)
    return execute_request("layer_norm {}", {"x": x, "gamma": gamma}), layer_norm(x, gamma)


def convolution_case(rng, size):
    x = rng.standard_normal((2, size, rng.integers(1, 12)), np.float32)
    weight = rng.standard_normal((size, 3, 4), np.float32)
    request = execute_request("conv_transpose1d { stride: 2 }", {"x": x, "weight": weight})
    return request, conv_transpose1d(x, weight, stride=2)


def quantized_case(rng, size):
    t = quantized("t", rng.integers(0, 256, (2, rng.integers(1, 9), 5, size)), -4, 6)
    weights = quantized_weights(rng, size)
    expected = quantized_batch_norm(dequantize(t, "t"), weights, 0.001)
    return execute_request(QUANTIZED, t | weights), expected


@pytest.mark.parametrize("threads", [(1, 1), (4, 1), (4, 2)], ids=str)
def test_sixteen_callers_each_get_their_own_answer(serve, threads):
    server = serve("--threads", threads[0], "--threads-per-request", threads[1])
    together = threading.Barrier(16, timeout=PATIENCE)

    def call(caller):
        rng = np.random.default_rng(caller)
        make_case = (layer_norm_case, convolution_case, quantized_case)[caller % 3]
        cases = [make_case(rng, caller + 2) for _ in range(5)]
        with server.open_channel() as channel:
            stub = inference_pb2_grpc.InferenceStub(channel)
            together.wait()
            # Repeated, since the server runs work that it knows to be cheap on another path.
            for request, expected in cases * 4:
                outputs = outputs_of(stub.Execute(request, timeout=PATIENCE))
                y = outputs["y"] if "y" in outputs else dequantize(outputs, "result")
                assert_close(y, expected)

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(call, range(16)))
    assert server.metric("kiln_requests_total", code="OK") == 16 * 20


def test_a_stream_answers_in_order_though_later_requests_are_quicker(serve, rng):
    server = serve("--threads", 4)
    inputs = [rng.standard_normal((1 if i % 10 else 1000, 512), np.float32) for i in range(100)]
    requests = (
        StreamRequest(execute=execute_request("layer_norm {}", {"x": x}, id=str(i)))
        for i, x in enumerate(inputs)
    )
    responses = list(server.inference.Stream(requests, timeout=PATIENCE))
    assert [response.execute.id for response in responses] == [str(i) for i in range(100)]
    for response, x in zip(responses, inputs, strict=True):
        assert_close(outputs_of(response.execute)["y"], layer_norm(x))


def test_a_failed_request_does_not_end_its_stream(server):
    requests = [
        StreamRequest(infer=infer_request("absent", {"x": X}, id="a")),
        StreamRequest(execute=execute_request("layer_norm {}", {}, id="b")),
        StreamRequest(),
        StreamRequest(infer=infer_request("layer_norm", {"x": X}, id="d")),
    ]
    absent, missing, empty, good = server.inference.Stream(iter(requests), timeout=PATIENCE)
    assert (absent.infer.id, absent.code, '"absent"' in absent.message) == ("a", 5, True)
    assert (missing.execute.id, missing.code, "x is missing" in missing.message) == ("b", 3, True)
    assert empty.code == 3
    assert (good.infer.id, good.code, good.infer.version) == ("d", 0, 1)
    assert_close(outputs_of(good.infer)["y"], server.infer("layer_norm", {"x": X})["y"], 0)


def test_a_stream_answers_before_the_next_request_and_frees_all(serve):
    server = serve()
    requests = queue.SimpleQueue()
    responses = server.inference.Stream(iter(requests.get, None), timeout=PATIENCE)
    for x in (X, -X):
        requests.put(StreamRequest(execute=execute_request("layer_norm {}", {"x": x})))
        assert_close(outputs_of(next(responses).execute)["y"], layer_norm(x))
    responses.cancel()
    requests.put(None)
    eventually(lambda: server.metric("kiln_admitted_requests") == 0)
    assert server.metric("kiln_admitted_bytes") == 0


def test_an_empty_stream_ends_well(server):
    assert list(server.inference.Stream(iter([]), timeout=PATIENCE)) == []


def grpcurl(server, *arguments, data=None):
    body = [] if data is None else ["-d", json.dumps(data)]
    return succeeded(run("grpcurl", "-plaintext", *body, server.address, *arguments))


def test_grpcurl_finds_the_services_by_reflection(server):
    services = grpcurl(server, "list").split()
    assert {"kiln.v1.Inference", "kiln.v1.Models", "grpc.health.v1.Health"} <= set(services)
    assert "kiln.v1.Inference.Stream" in grpcurl(server, "list", "kiln.v1.Inference").split()
    assert {"kiln.v1.Text", "kiln.v1.Image", "kiln.v1.Training"} <= set(services)
    assert "epsilon" in grpcurl(server, "describe", "kiln.v1.LayerNorm")


def test_grpcurl_runs_an_op(server):
    data = base64.b64encode(X.tobytes()).decode()
    request = {
        "op": {"layer_norm": {"epsilon": 0.5}},
        "inputs": [{"name": "x", "dtype": "FP32", "shape": [2, 8], "data": data}],
    }
    (y,) = json.loads(grpcurl(server, "kiln.v1.Inference/Execute", data=request))["outputs"]
    values = np.frombuffer(base64.b64decode(y["data"]), np.float32).reshape(2, 8)
    assert_close(values, layer_norm(X, epsilon=0.5))


def test_grpcurl_lists_the_models_and_checks_health(server):
    models = json.loads(grpcurl(server, "kiln.v1.Models/List"))["models"]
    assert {model["name"]: model["state"] for model in models}["layer_norm"] == "READY"
    for service in ("", "liveness"):
        answer = grpcurl(server, "grpc.health.v1.Health/Check", data={"service": service})
        assert json.loads(answer) == {"status": "SERVING"}
