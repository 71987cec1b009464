"""Kiln's messages and stubs, generated as a user would, and NumPy to and from them."""

import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import text_format

ROOT = Path(__file__).resolve().parents[2]
# pyproject.toml and ./dev have this folder on the path.
GENERATED = ROOT / "build/python"


def _generate() -> None:
    """Puts each file in place whole, since another process may be importing it."""
    GENERATED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=GENERATED) as scratch:
        subprocess.run(
            [
                "protoc",
                f"--proto_path={ROOT / 'protos'}",
                f"--python_out={scratch}",
                f"--grpc_out={scratch}",
                f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}",
                *(ROOT / "protos").rglob("*.proto"),
            ],
            check=True,
        )
        for file in list(Path(scratch).rglob("*.py")):
            target = GENERATED / file.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    importlib.invalidate_caches()


_generate()

image_model_pb2 = importlib.import_module("kiln.v1.image_model_pb2")
image_pb2 = importlib.import_module("kiln.v1.image_pb2")
image_pb2_grpc = importlib.import_module("kiln.v1.image_pb2_grpc")
inference_pb2 = importlib.import_module("kiln.v1.inference_pb2")
inference_pb2_grpc = importlib.import_module("kiln.v1.inference_pb2_grpc")
manifest_pb2 = importlib.import_module("kiln.v1.manifest_pb2")
models_pb2 = importlib.import_module("kiln.v1.models_pb2")
models_pb2_grpc = importlib.import_module("kiln.v1.models_pb2_grpc")
op_pb2 = importlib.import_module("kiln.v1.op_pb2")
open_inference_pb2 = importlib.import_module("inference.open_inference_pb2")
open_inference_pb2_grpc = importlib.import_module("inference.open_inference_pb2_grpc")
tensor_pb2 = importlib.import_module("kiln.v1.tensor_pb2")
text_model_pb2 = importlib.import_module("kiln.v1.text_model_pb2")
text_pb2 = importlib.import_module("kiln.v1.text_pb2")
text_pb2_grpc = importlib.import_module("kiln.v1.text_pb2_grpc")
training_pb2 = importlib.import_module("kiln.v1.training_pb2")
training_pb2_grpc = importlib.import_module("kiln.v1.training_pb2_grpc")

# An array keeps its type, Python's numbers are FP32, and a Tensor message is sent as it is.
Tensors = Mapping[str, Any]


def to_message(name: str, value: Any) -> Any:
    if isinstance(value, tensor_pb2.Tensor):
        message = tensor_pb2.Tensor(name=name)
        message.MergeFrom(value)
        return message
    array = np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else np.float32)
    dtype = array.dtype.name.replace("bfloat", "bf").replace("float", "fp").upper()
    return tensor_pb2.Tensor(name=name, dtype=dtype, shape=array.shape, data=array.tobytes())


def to_array(message: Any) -> np.ndarray:
    """The tensor's values. BF16, which NumPy lacks, is widened to float32."""
    dtype = tensor_pb2.DataType.Name(message.dtype).lower().replace("fp", "float")
    if dtype == "bf16":
        values = (np.frombuffer(message.data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(message.data, dtype)
    return values.reshape(tuple(message.shape))


def outputs_of(response: Any) -> dict[str, np.ndarray]:
    return {output.name: to_array(output) for output in response.outputs}


def execute_request(op: str, inputs: Tensors, weights: str = "", **fields: Any) -> Any:
    """`op` is in the text format, and `weights` is MODEL:PATH."""
    request = inference_pb2.ExecuteRequest(
        op=text_format.Parse(op, op_pb2.Op()),
        inputs=[to_message(name, value) for name, value in inputs.items()],
        **fields,
    )
    if weights:
        request.weights.model, request.weights.path = weights.split(":", 1)
    return request


def infer_request(model: str, inputs: Tensors, **fields: Any) -> Any:
    tensors = [to_message(name, value) for name, value in inputs.items()]
    return inference_pb2.InferRequest(model=model, inputs=tensors, **fields)


@contextmanager
def refused(code: str, *parts: str) -> Iterator[None]:
    """Expects a call to fail with the status `code` and a message that has each of `parts`."""
    try:
        yield
    except grpc.RpcError as error:
        assert error.code().name == code, error.details()
        for part in parts:
            assert part in error.details()
    else:
        raise AssertionError(f"the call succeeded, where {code} was expected")
