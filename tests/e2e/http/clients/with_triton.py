"""Calls ADDRESS with tritonclient.http. It serves versions 1 and 2 of "shift"."""

import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

address, admin_token = sys.argv[1:]
admin = {"authorization": f"Bearer {admin_token}"}
client = triton.InferenceServerClient(address, concurrency=4)
x = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2
normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def inputs(values=x, datatype="FP32", binary=True):
    tensor = triton.InferInput("x", list(values.shape), datatype)
    return [tensor.set_data_from_numpy(values, binary_data=binary)]


def check(result, version):
    assert result.get_response()["model_version"] == str(version)
    np.testing.assert_allclose(result.as_numpy("y"), normalized + version, atol=1e-5)


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except InferenceServerException as error:
        assert "while decoding the response" not in error.message()
        return int(error.status())
    return 200


assert client.is_server_live() and client.is_server_ready()
assert client.get_server_metadata()["name"] == "kiln"
assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
assert client.is_model_ready("shift") and client.is_model_ready("shift", "1")
assert not client.is_model_ready("shift", "3") and not client.is_model_ready("other")
assert client.get_model_metadata("shift") == {
    "name": "shift",
    "versions": ["1", "2"],
    "platform": "kiln",
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
    "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}],
}
assert client.get_model_config("shift", "1") == {
    "name": "shift",
    "platform": "kiln",
    "max_batch_size": 0,
    "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 4]}],
    "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 4]}],
}

as_json = [triton.InferRequestedOutput("y", binary_data=False)]
check(client.infer("shift", inputs()), 2)
check(client.infer("shift", inputs(binary=False), "1", as_json), 1)
check(client.infer("shift", inputs(), priority=1, timeout=10**7, parameters={"own": "a"}), 2)
for coding in ("gzip", "deflate"):
    both = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    check(client.infer("shift", inputs(), **both), 2)
half = client.infer("half", inputs(x.astype(np.float16), "FP16")).as_numpy("y")
np.testing.assert_allclose(half, normalized + 1, atol=2e-3)
assert np.isnan(
    client.infer("half", inputs(np.float16(x * np.nan), "FP16", False), outputs=as_json).as_numpy(
        "y"
    )
).all()
assert status_of(client.infer, "other", inputs()) == 404
assert status_of(client.infer, "shift", inputs(x.T)) == 400
top = [triton.InferRequestedOutput("y", class_count=1)]
assert status_of(client.infer, "shift", inputs(), outputs=top) == 501
assert status_of(client.get_system_shared_memory_status) == 404

first, second = client.get_inference_statistics("shift")["model_stats"]
assert (first["version"], first["inference_count"], second["inference_count"]) == ("1", 1, 4)
assert second["inference_stats"]["success"]["ns"] > 0
assert len(client.get_inference_statistics()["model_stats"]) == 3
for pending in [client.async_infer("shift", inputs()) for _ in range(8)]:
    check(pending.get_result(), 2)

assert status_of(client.unload_model, "shift") == 401
client.unload_model("shift", headers=admin)
assert [(each["name"], each["state"]) for each in client.get_model_repository_index()] == [
    ("half", "READY"),
    ("shift", "UNAVAILABLE"),
    ("shift", "UNAVAILABLE"),
]
assert status_of(client.load_model, "shift", headers=admin, config="{}") == 400
client.load_model("shift", headers=admin)
check(client.infer("shift", inputs()), 2)
