"""The norms keep their documented accuracy on rows whose rounding errors do not cancel."""

import numpy as np
import pytest
from kiln_testing.reference import assert_close, layer_norm


@pytest.mark.parametrize("isa", ["ALL", "SSE41"])
def test_rows_of_few_distinct_values(serve, repository, rng, isa):
    server = serve("--models", repository, env={"ONEDNN_MAX_CPU_ISA": isa})
    for length in (768, 2051, 4096):
        sizes = rng.uniform(0.5, 4, (32, 1))
        gamma = np.ones(length, np.float32)
        x = np.float32(sizes * rng.choice([0.9, 2.9], (32, length)))
        assert_close(server.execute("layer_norm {}", {"x": x, "gamma": gamma})["y"], layer_norm(x))
        x[:] = 0.99
        x[:, :1] = 4000 * sizes
        expected = x / np.sqrt(np.square(x, dtype=np.float64).mean(1, keepdims=True) + 1e-5)
        assert_close(server.execute("rms_norm {}", {"x": x, "gamma": gamma})["y"], expected)
