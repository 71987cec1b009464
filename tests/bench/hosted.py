"""The layer norm that every server is given to host, and the requests that run it."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import protocol
import reference
from harness import normal

EXECUTE = "/kiln.v1.Inference/Execute"
INFER = "/kiln.v1.Inference/Infer"
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"

open_inference_pb2 = importlib.import_module("inference.open_inference_pb2")

MANIFEST = """\
format: 1
record: "model.safetensors"
expose_modules: true
input {{ name: "x" dtype: FP32 shape: [-1, {length}] }}
output {{ name: "y" }}
node {{ name: "y" weights: "norm" op {{ layer_norm {{}} }} }}
"""


class LayerNorm:
    """The model `norm`, and one input for it."""

    def __init__(self, rows: int, length: int) -> None:
        self.x = normal(rows, length)
        # gamma and then beta.
        self.weights = normal(2, length, seed=1)

    @contextmanager
    def repository(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            version = Path(folder, "norm/1")
            tensors = dict(zip(("norm.gamma", "norm.beta"), self.weights, strict=True))
            reference.write_safetensors(version / "model.safetensors", tensors)
            (version / "model.pbtxt").write_text(MANIFEST.format(length=self.x.shape[1]))
            yield Path(folder)

    def request(self, method: str) -> bytes:
        message: Any
        if method == EXECUTE:
            message = protocol.execute_request("layer_norm {}", {"x": self.x}, "norm:norm")
        elif method == INFER:
            message = protocol.infer_request("norm", {"x": self.x})
        else:
            message = open_inference_pb2.ModelInferRequest(
                model_name="norm",
                inputs=[{"name": "x", "datatype": "FP32", "shape": self.x.shape}],
                raw_input_contents=[self.x.tobytes()],
            )
        return bytes(message.SerializeToString())

    def check_reply(self, method: str, reply: bytes) -> None:
        if method == MODEL_INFER:
            message = open_inference_pb2.ModelInferResponse.FromString(reply)
            self.check(message.raw_output_contents[0])
        else:
            # ExecuteResponse has the same fields.
            self.check(protocol.inference_pb2.InferResponse.FromString(reply).outputs[0].data)

    def check(self, y: bytes) -> None:
        actual = np.frombuffer(y, np.float32).reshape(self.x.shape)
        reference.assert_close(actual, reference.layer_norm(self.x, *self.weights))
