"""A quantized result that takes its range from its values takes it from one request's alone."""

import numpy as np
from kiln_testing.callers import worker_held
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import infer_request, outputs_of
from kiln_testing.reference import quantized_batch_norm, quantized_weights, write_safetensors

MANIFEST = """\
format: 1
record: "model.safetensors"
input { name: "x" dtype: FP32 shape: [-1, 2, 2, 6] axes: ["batch", "", "", ""] }
output { name: "y" }
node { op { quantize { min_range: -128 max_range: 127 } } }
node {
  weights: "norm"
  op {
    quantized_batch_norm { variance_epsilon: 1e-5 scale_after_normalization: true out_type: QUINT8 }
  }
}
node { name: "y" op { dequantize {} } }
"""


def test_a_request_with_large_values_does_not_coarsen_its_neighbour(serve, tmp_path, rng):
    weights = quantized_weights(rng, 6)
    named = {f"norm.{name}": tensor for name, tensor in weights.items()}
    write_safetensors(tmp_path / "m/model.safetensors", named)
    (tmp_path / "m/model.pbtxt").write_text(MANIFEST)
    server = serve("--models", tmp_path, "--threads", 1, "--max-batch-time", "1m")
    # Whole numbers, which the codes hold exactly.
    inputs = [rng.integers(-size, size, (1, 2, 2, 6)).astype(np.float32) for size in (2, 120, 2)]
    calls = []
    with worker_held(server):
        for x in inputs:
            calls.append(server.inference.Infer.future(infer_request("m", {"x": x}), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for x, call in zip(inputs, calls, strict=True):
        exact = quantized_batch_norm(x, weights, 1e-5)
        step = (exact.max() - min(exact.min(), 0)) / 255
        np.testing.assert_allclose(outputs_of(call.result())["y"], exact, rtol=0, atol=0.51 * step)
