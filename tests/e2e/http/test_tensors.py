"""The Open Inference Protocol over REST."""

import json

import ml_dtypes
import numpy as np
import pytest
from kiln_testing.programs import Server
from kiln_testing.reference import assert_close, layer_norm, write_shift_model

TYPES = {"BOOL": np.bool_, "FP16": np.float16, "BF16": ml_dtypes.bfloat16}
TYPES |= {"FP32": np.float32, "FP64": np.float64}
TYPES |= {
    name.upper(): np.dtype(name).type
    for bits in (8, 16, 32, 64)
    for name in (f"int{bits}", f"uint{bits}")
}
LENGTH = "Inference-Header-Content-Length"
X = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Serves "shift", and for each type a model of its name that gives both of its inputs back."""
    root = tmp_path_factory.mktemp("models")
    write_shift_model(root / "shift", 1)
    for name in TYPES:
        manifest = "format: 1\n" + "".join(
            f'input {{ name: "{x}" dtype: {name} shape: [-1, -1] }} output {{ name: "{y}" }}\n'
            f'node {{ name: "{y}" inputs {{ key: "x" value: "{x}" }} '
            "op { reshape { shape: [0, 0] } } }\n"
            for x, y in ("ay", "bz")
        )
        (root / name).mkdir()
        (root / name / "model.pbtxt").write_text(manifest)
    server = Server("--models", root, "--http-address", "127.0.0.1:0")
    try:
        yield server.connect()
    finally:
        server.stop()


def extremes(name):
    dtype = TYPES[name]
    if name == "BOOL":
        return np.array([[True, False]])
    if "INT" in name:
        return np.array([[np.iinfo(dtype).min, 1], [0, np.iinfo(dtype).max]], dtype)
    info = ml_dtypes.finfo(dtype)
    finite = [info.min, info.max, info.smallest_subnormal, 0.1]
    return np.array([finite, [-0.0, np.inf, -np.inf, np.nan]], dtype)


def listed(array):
    return (array if array.dtype.kind in "iub" else array.astype(np.float64)).tolist()


def tensor(name, datatype, shape, **rest):
    return {"name": name, "datatype": datatype, "shape": list(shape), **rest}


def post_binary(server, model, request, tail):
    head = json.dumps(request).encode()
    return server.http(f"/v2/models/{model}/infer", head + tail, headers={LENGTH: str(len(head))})


@pytest.mark.parametrize("name", TYPES)
def test_each_type_goes_exactly_between_json_and_binary(echo, name):
    x = extremes(name)
    request = {
        "id": 'é"\n',
        "inputs": [
            {"data": listed(x)} | tensor("a", name, x.shape),
            tensor("b", name, x.shape, parameters={"binary_data_size": x.nbytes}),
        ],
        "outputs": [{"name": "y"}, {"name": "z", "parameters": {"binary_data": False}}],
        "parameters": {"binary_data_output": True},
    }
    reply = post_binary(echo, name, request, x.tobytes())
    assert (reply.status, reply.headers["content-type"]) == (200, "application/octet-stream"), reply
    length = int(reply.headers[LENGTH])
    assert reply.body[length:] == x.tobytes()
    reply.body = reply.body[:length]
    y, z = reply.json()["outputs"]
    assert reply.json()["id"] == request["id"]
    assert y == tensor("y", name, x.shape, parameters={"binary_data_size": x.nbytes})
    values = [float(each) if isinstance(each, str) else each for each in z["data"]]
    assert np.array(values, x.dtype).tobytes() == x.tobytes()
    # What it writes, it reads.
    request["inputs"][0]["data"] = z["data"]
    assert post_binary(echo, name, request, x.tobytes()).body[length:] == x.tobytes()


def test_a_plain_request_gets_plain_json(echo):
    request = {"inputs": [tensor("x", "FP32", X.shape, data=X.ravel().tolist())]}
    reply = echo.http("/v2/models/shift/versions/1/infer", request)
    (y,) = reply.ok()["outputs"]
    assert LENGTH not in reply.headers
    assert (reply.json()["model_name"], reply.json()["model_version"]) == ("shift", "1")
    assert_close(np.reshape(y["data"], y["shape"]), layer_norm(X) + 1)


def test_a_large_tensor_arrives_whole(echo, rng):
    x = rng.standard_normal((20_000, 4), np.float32)
    request = {"inputs": [tensor("x", "FP32", x.shape, data=x.tolist())]}
    (y,) = echo.http("/v2/models/shift/infer", request).ok()["outputs"]
    assert (np.float32(y["data"]) == echo.infer("shift", {"x": x})["y"].ravel()).all()


def test_a_body_with_no_json_is_the_only_input(echo):
    reply = echo.http("/v2/models/shift/infer", X.tobytes(), headers={LENGTH: "0"})
    y = np.frombuffer(reply.body[int(reply.headers[LENGTH]) :], np.float32)
    assert_close(y.reshape(2, 4), layer_norm(X) + 1)
    assert "17" in echo.http("/v2/models/shift/infer", bytes(17), headers={LENGTH: "0"}).error(400)
    assert "one input" in echo.http("/v2/models/FP32/infer", bytes(4), headers={LENGTH: "0"}).error(
        400
    )


SIZED = {"binary_data_size": 8}
WRONG = [
    (tensor("a", "INT8", [1, 1], data=[128]), 400, "range of INT8, but is 128"),
    (tensor("a", "UINT32", [1, 1], data=[2**32]), 400, "range of UINT32"),
    (tensor("a", "UINT64", [1, 1], data=[-1]), 400, "at least 0"),
    (tensor("a", "INT64", [1, 1], data=[2**63]), 400, "64 bits"),
    (tensor("a", "INT64", [1, 1], data=[1.5]), 400, "inputs[0].data[0] must be an integer"),
    (tensor("a", "FP16", [1, 1], data=[65520]), 400, "range of FP16"),
    (tensor("a", "FP32", [1, 1], data=[1e39]), 400, "range of FP32"),
    (tensor("a", "FP32", [1, 1], data=[None]), 400, "a number, but is null"),
    (tensor("a", "FP32", [1, 1], data=["1"]), 400, "a number, but is a string"),
    (tensor("a", "BOOL", [1, 1], data=[2]), 400, "true or false"),
    (tensor("a", "FP32", [2, 2], data=[1, 2, 3]), 400, "has 3 elements"),
    (tensor("a", "FP32", [1, 2], data=[1, 2, 3]), 400, "past the 2 elements"),
    (tensor("a", "FP32", [2, 3], data=[[1, 2], [3, 4], [5, 6]]), 400, "axis 1"),
    (tensor("a", "FP32", [2, 2], data=[[1, 2], 3, 4]), 400, "must be a list"),
    (tensor("a", "FP32", [2], data=[[1, 2]]), 400, "a number, but is a list"),
    (tensor("a", "FP32", [1 << 20], data=[1]), 400, "fewer than"),
    (tensor("a", "FP32", [1 << 40], data=[1]), 413, "--max-request-bytes"),
    (tensor("a", "FP32", [-1, 1], data=[1]), 400, "negative"),
    (tensor("a", "FP32", [1] * 100, data=[1]), 413, "--max-rank"),
    (tensor("a", "BYTES", [1], data=["a"]), 400, '"BYTES"'),
    (tensor("a", "FP32", [1, 2]), 400, "either data or"),
    (tensor("a", "FP32", [1, 2], data=[1, 2], parameters=SIZED), 400, "either data or"),
    (tensor("a", "FP32", [1, 2], parameters=SIZED), 400, "only 0 bytes"),
    (
        tensor("a", "FP32", [1], parameters={"shared_memory_region": "r"}),
        501,
        "shared_memory_region",
    ),
]


@pytest.mark.parametrize(("wrong", "status", "message"), WRONG, ids=[each[2] for each in WRONG])
def test_a_wrong_tensor_is_refused(echo, wrong, status, message):
    reply = echo.http("/v2/models/FP32/infer", {"inputs": [wrong]})
    assert message in reply.error(status)
    assert set(reply.json()) == {"error"}


def test_binary_data_must_fill_the_body(echo):
    request = {"inputs": [tensor("x", "FP32", [1, 4], parameters={"binary_data_size": 16})]}
    assert "add up to 16" in post_binary(echo, "shift", request, bytes(17)).error(400)
    for length in ("-1", "3", "x", "9" * 30):
        assert LENGTH in echo.http("/v2/models/shift/infer", b"{}", headers={LENGTH: length}).error(
            400
        )


def test_the_number_of_tensors_is_bounded(echo):
    request = {"inputs": [], "outputs": [{"name": "y"}] * 10_000}
    assert "at most" in echo.http("/v2/models/shift/infer", request).error(413)
