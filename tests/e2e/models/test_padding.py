"""A plan that skips padding gives what computing every position does."""

import numpy as np
import pytest
from kiln_testing.programs import succeeded
from kiln_testing.reference import assert_close

# Each token is a query, a key and a value of one number. The second attention reads the first's
# result as all three.
MANIFEST = """\
format: 1
input { name: "x" dtype: FP32 shape: [-1, -1, 3] axes: ["batch", "length", ""] }
input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
node { op { mul { scalar: 2 } } }
node { name: "a" op { attention { n_heads: 1 OPTIONS } } inputs { key: "mask_pad" value: "pad" } }
node { op { attention { n_heads: 1 OPTIONS } } inputs { key: "mask_pad" value: "pad" }
       inputs { key: "key" value: "a" } inputs { key: "value" value: "a" } }
"""
MASKED = 'inputs { key: "mask_pad" value: "pad" }'
POOLINGS = {
    "mean": f"node {{ op {{ mean_dim {{ dim: 1 keep_dim: false }} }} {MASKED} }}",
    "first token": f"node {{ op {{ first_dim {{ dim: 1 keep_dim: false }} }} {MASKED} }}",
    "position 0": "node { op { slice { dim: 1 end: 1 } } } node { op { squeeze { dim: 1 } } }",
}
# At the end, in the middle, at the start, nowhere and everywhere.
PAD = np.bool_([[0, 0, 1, 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]])


def reference(x, pooling, causal, min_float):
    hidden = PAD[:, None] | (causal & (np.arange(4) > np.arange(4)[:, None]))

    def attend(query, key, value):
        scores = np.where(hidden, max(min_float, -1e300), query[..., None] * key[:, None])
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        blind = hidden.all(-1) & np.isinf(min_float)
        return np.where(blind, 0, (weights * value[:, None]).sum(-1) / weights.sum(-1))

    first = attend(*np.moveaxis(2 * np.float64(x), -1, 0))
    second = attend(first, first, first)
    if pooling == "mean":
        return (second * ~PAD).sum(1, keepdims=True) / np.maximum((~PAD).sum(1, keepdims=True), 1)
    positions = PAD.argmin(1, keepdims=True) * (pooling == "first token")
    return np.take_along_axis(second, positions, 1)


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.parametrize("min_float", [-1e4, -np.inf])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_padding_has_weight_only_where_burn_gives_it(
    serve, tmp_path, rng, pooling, causal, min_float, passes
):
    (tmp_path / "m/1").mkdir(parents=True)
    options = f"causal: {causal} min_float: {min_float}"
    manifest = MANIFEST.replace("OPTIONS", options) + POOLINGS[pooling]
    (tmp_path / "m/1/model.pbtxt").write_text(manifest)
    server = serve("--models", tmp_path, *([] if passes else ["--no-passes"]))
    assert ("no padding" in succeeded(server.kiln("models", "m", "--plan"))) == passes

    def run(x):
        return server.infer("m", {"x": x, "pad": PAD})["y"]

    ordinary = rng.standard_normal((5, 4, 3), np.float32) / 2
    low = ordinary.copy()
    low[..., :2] = [64, -64]
    leak = reference(low, pooling, causal, -1e4) - reference(low, pooling, causal, -np.inf)
    assert np.abs(leak[:2]).max() > 0.1
    for x in (ordinary, low):
        assert_close(run(x), reference(x, pooling, causal, min_float))
    # Only the mean never reads a position that is padding.
    unread = PAD if pooling == "mean" else PAD & ~PAD[:, :1]
    for poison in (np.nan, np.inf):
        spoiled = np.where(unread[..., None], np.float32(poison), ordinary)
        assert_close(run(spoiled), reference(ordinary, pooling, causal, min_float))
