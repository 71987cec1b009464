"""The models that servers are given to host, and the requests that run them."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import normal
from kiln_testing import protocol, reference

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

# Little to send and much to compute, so that the callers can offer ten times the capacity.
WIDTH, TAPS, FRAMES, LAYERS = 128, 9, 512, 8
SLOW_MANIFEST = f"""\
format: 1
record: "model.safetensors"
input {{ name: "x" dtype: FP32 shape: [1, 1, {FRAMES}] }}
output {{ name: "y" }}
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
        if method == MODEL_INFER:
            return self.model_infer(self.x.shape)
        if method == EXECUTE:
            message = protocol.execute_request("layer_norm {}", {"x": self.x}, "norm:norm")
        else:
            message = protocol.infer_request("norm", {"x": self.x})
        return bytes(message.SerializeToString())

    def model_infer(self, shape: tuple[int, ...]) -> bytes:
        message = open_inference_pb2.ModelInferRequest(
            model_name="norm",
            inputs=[{"name": "x", "datatype": "FP32", "shape": shape}],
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


@contextmanager
def slow_repository() -> Iterator[Path]:
    """The model `slow`: a chain of transposed convolutions, from one channel back to one."""
    widths = [1, *[WIDTH] * (LAYERS + 1), 1]
    weights, manifest = {}, SLOW_MANIFEST
    for i, (source, target) in enumerate(pairwise(widths)):
        scale = np.float32(source * TAPS) ** -0.5
        weights[f"layer{i}.weight"] = normal(source, target, TAPS, seed=i) * scale
        name = "y" if target == 1 else f"layer{i}"
        op = f"conv_transpose1d {{ padding: {TAPS // 2} }}"
        manifest += f'node {{ name: "{name}" weights: "layer{i}" op {{ {op} }} }}\n'
    with TemporaryDirectory() as folder:
        reference.write_safetensors(Path(folder, "slow/1/model.safetensors"), weights)
        Path(folder, "slow/1/model.pbtxt").write_text(manifest)
        yield Path(folder)


def slow_request(**fields: Any) -> Any:
    return protocol.infer_request("slow", {"x": normal(1, 1, FRAMES)}, **fields)
