"""The layer norm as a model of Triton's Python backend."""

from typing import Any

import triton_python_backend_utils as triton
from kernel import layer_norm


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = (request.inputs()[0].as_numpy() for request in requests)
        return [triton.InferenceResponse([triton.Tensor("y", layer_norm(x))]) for x in inputs]
