"""Calls ADDRESS with tritonclient, as its users do. It serves versions 1 and 2 of "shift"."""

import queue
import sys

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

address, admin_token = sys.argv[1:]
admin = {"authorization": f"Bearer {admin_token}"}
client = triton.InferenceServerClient(address)
x = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2
normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def inputs(values=x, datatype="FP32"):
    return [triton.InferInput("x", list(values.shape), datatype).set_data_from_numpy(values)]


def check(result, version):
    assert result.get_response().model_version == str(version)
    np.testing.assert_allclose(result.as_numpy("y"), normalized + version, atol=1e-5)


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except InferenceServerException as error:
        return error.status().removeprefix("StatusCode.")
    return "OK"


assert client.is_server_live() and client.is_server_ready()
assert client.get_server_metadata().name == "kiln"
assert client.is_model_ready("shift") and client.is_model_ready("shift", "1")
assert not client.is_model_ready("shift", "3") and not client.is_model_ready("other")
assert client.get_model_metadata("shift", as_json=True) == {
    "name": "shift",
    "versions": ["1", "2"],
    "platform": "kiln",
    "inputs": [{"name": "x", "datatype": "FP32", "shape": ["-1", "4"]}],
    "outputs": [{"name": "y", "datatype": "FP32", "shape": ["-1", "4"]}],
}
assert client.get_model_config("shift", as_json=True)["config"] == {
    "name": "shift",
    "platform": "kiln",
    "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": ["-1", "4"]}],
    "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": ["-1", "4"]}],
}

check(client.infer("shift", inputs()), 2)
check(client.infer("shift", inputs(), "1", [triton.InferRequestedOutput("y")]), 1)
check(client.infer("shift", inputs(), priority=1, timeout=10**7, parameters={"own": "a"}), 2)
check(client.infer("shift", inputs(), compression_algorithm="gzip"), 2)
half = client.infer("half", inputs(x.astype(np.float16), "FP16")).as_numpy("y")
np.testing.assert_allclose(half, normalized + 1, atol=2e-3)
assert status_of(client.infer, "other", inputs()) == "NOT_FOUND"
assert status_of(client.infer, "shift", inputs(x.T)) == "INVALID_ARGUMENT"
top = [triton.InferRequestedOutput("y", class_count=1)]
assert status_of(client.infer, "shift", inputs(), outputs=top) == "UNIMPLEMENTED"
assert status_of(client.get_system_shared_memory_status) == "UNIMPLEMENTED"

first, second = client.get_inference_statistics("shift").model_stats
assert (first.version, first.inference_count, second.inference_count) == ("1", 1, 3)
times = second.inference_stats
assert (times.success.count, times.queue.count, times.fail.count) == (3, 3, 1)
assert times.success.ns > times.compute_infer.ns > 0

answers = queue.SimpleQueue()
client.async_infer("shift", inputs(), lambda result, error: answers.put(result or error))
check(answers.get(), 2)
client.start_stream(lambda result, error: answers.put(result or error))
for model in ("shift", "other", "shift"):
    client.async_stream_infer(model, inputs(), request_id=model)
check(answers.get(), 2)
assert 'there is no model "other"' in answers.get().message()
assert answers.get().get_response().id == "shift"
client.stop_stream()
assert answers.empty()

assert status_of(client.unload_model, "shift") == "UNAUTHENTICATED"
client.unload_model("shift", headers=admin)
index = client.get_model_repository_index().models
assert [(each.name, each.version, each.state) for each in index] == [
    ("half", "1", "READY"),
    ("shift", "1", "UNAVAILABLE"),
    ("shift", "2", "UNAVAILABLE"),
]
assert status_of(client.load_model, "shift", headers=admin, config="{}") == "UNIMPLEMENTED"
client.load_model("shift", headers=admin)
check(client.infer("shift", inputs()), 2)
