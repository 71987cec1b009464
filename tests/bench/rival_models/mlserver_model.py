"""The layer norm as a runtime of MLServer."""

from typing import Any

from kernel import layer_norm
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class LayerNorm(MLModel):  # type: ignore[misc]
    async def predict(self, payload: Any) -> Any:
        y = layer_norm(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])
