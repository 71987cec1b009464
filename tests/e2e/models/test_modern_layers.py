"""The passes and batching keep the answers of layers that have positions, windows and gates."""

import numpy as np
import pytest
from kiln_testing.attention import attend, attention_op
from kiln_testing.callers import worker_held
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import infer_request, models_pb2, outputs_of, refused
from kiln_testing.reference import assert_close, write_safetensors

HEADS = {"n_heads": 4, "n_kv_heads": 2}
KINDS = {
    "rotary": ({"rotary": {"theta": 20.0}, "causal": True}, ["query_norm", "key_norm"]),
    "window": ({"window": 2, "min_float": -np.inf}, []),
    "window that leaks": ({"window": 2, "min_float": -3.4e38}, []),
    "buckets": ({"relative": {"buckets": "T5", "max_distance": 7}}, ["relative_bias"]),
    "disentangled": (
        {"relative": {"buckets": "CLAMPED"}, "mask_queries": True},
        ["relative_key", "relative_query"],
    ),
    "given bias": ({}, []),
}
MASKED = 'inputs { key: "mask_pad" value: "pad" }'
ENDS = {
    "mean": f"node {{ op {{ mean_dim {{ dim: 1 }} }} {MASKED} }}",
    "first token": f"node {{ op {{ first_dim {{ dim: 1 }} }} {MASKED} }}",
    "position 0": "node { op { slice { dim: 1 end: 1 } } }",
    "every position": "",
}
SHAPES = {
    "query.weight": (8, 8),
    "key.weight": (8, 4),
    "key.bias": (4,),
    "value.weight": (8, 4),
    "gating.weight": (8, 8),
    "gated.weight": (8, 8),
    "gated.bias": (8,),
    "both.weight": (8, 16),
    "query_norm": (2,),
    "key_norm": (2,),
    "relative_bias": (8, 4),
    "relative_key": (8, 8),
    "relative_query": (8, 8),
}
LENGTH = 9
AT = np.arange(LENGTH)
# At the end, nowhere, at the start, in the middle and everywhere.
PAD = np.stack([AT > 2, AT < 0, AT < 4, (AT > 1) & (AT < 6), AT >= 0])


def wired(**ports):
    return " ".join(f'inputs {{ key: "{port}" value: "{value}" }}' for port, value in ports.items())


def write_model(folder, kind, end, weights):
    """Two layers, whose gates are written in two ways."""
    options, tables = KINDS[kind]
    lines = [
        'format: 1 record: "model.safetensors" layout: BURN output { name: "y" }',
        'input { name: "x" dtype: FP32 shape: [-1, -1, 8] axes: ["batch", "length", ""] }',
        'input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }',
    ]
    ports = {name: name for name in tables}
    if kind == "given bias":
        axes = '["batch", "", "length", "length"]'
        lines.append(f'input {{ name: "bias" dtype: FP32 shape: [-1, 4, -1, -1] axes: {axes} }}')
        ports["attn_bias"] = "bias"
    lines += [f'node {{ name: "{t}" weights: "{t}" op {{ constant {{}} }} }}' for t in tables]

    def linear(name, path, x):
        lines.append(
            f'node {{ name: "{name}" weights: "{path}" op {{ linear {{}} }} {wired(x=x)} }}'
        )

    for layer, x in enumerate(["x", "y0"]):
        for part in ("query", "key", "value"):
            ports[part] = f"{part}{layer}"
            linear(ports[part], f"{layer}.{part}", x)
        op = attention_op(HEADS | options)
        lines.append(f'node {{ name: "a{layer}" op {{ {op} }} {wired(**ports)} {MASKED} }}')
        if layer == 0:
            linear("up0", "0.gated", "a0")
            linear("gating", "0.gating", "a0")
        else:
            linear("both", "1.both", "a1")
            lines.append('node { name: "up1" op { slice { dim: 2 start: 8 } } }')
            lines.append(f"node {{ op {{ slice {{ dim: -1 end: 8 }} }} {wired(x='both')} }}")
        lines.append("node { op { tanh {} } }")
        lines.append(f'node {{ name: "y{layer}" op {{ mul {{}} }} {wired(other=f"up{layer}")} }}')
    last = ENDS[end] or "node { op { neg {} } } node { op { neg {} } }"
    write_safetensors(folder / "model.safetensors", weights)
    (folder / "model.pbtxt").write_text("\n".join([*lines, last]))


def reference(kind, end, weights, inputs):
    options, tables = KINDS[kind]
    x, pad = np.float64(inputs["x"]), inputs["pad"]

    def linear(path, x):
        return x @ weights[f"{path}.weight"] + weights.get(f"{path}.bias", 0)

    for layer in range(2):
        tensors = {part: linear(f"{layer}.{part}", x) for part in ("query", "key", "value")}
        tensors |= {name: weights[name] for name in tables}
        x = attend(HEADS | options, tensors | {"mask_pad": pad, "attn_bias": inputs.get("bias", 0)})
        halves = [linear("0.gating", x), linear("0.gated", x)]
        gating, gated = np.split(linear("1.both", x), 2, -1) if layer else halves
        x = np.tanh(gating) * gated
    keep = ~pad[..., None]
    if end == "mean":
        return (x * keep).sum(1, keepdims=True) / np.maximum(keep.sum(1, keepdims=True), 1)
    if end == "every position":
        return x
    return np.take_along_axis(x, keep.argmax(1, keepdims=True) * (end == "first token"), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_alone_and_in_batches(serve, tmp_path, rng, kind):
    weights = {
        f"{layer}.{name}" if "." in name else name: rng.standard_normal(shape, np.float32) * 0.7
        for name, shape in SHAPES.items()
        for layer in range(2)
    }
    models = {f"m{index}": end for index, end in enumerate(ENDS)}
    for model, end in models.items():
        (tmp_path / model / "1").mkdir(parents=True)
        write_model(tmp_path / model / "1", kind, end, weights)
    server = serve("--models", tmp_path, "--threads", 1, "--max-batch-time", "1m")
    x = rng.standard_normal((5, LENGTH, 8), np.float32)
    bias = rng.standard_normal((5, 4, LENGTH, LENGTH), np.float32)

    def request(rows, length=LENGTH):
        inputs = {"x": x[rows, :length], "pad": PAD[rows, :length]}
        return inputs | ({"bias": bias[rows, :, :length, :length]} if kind == "given bias" else {})

    for model, end in models.items():
        steps = server.models.Describe(models_pb2.DescribeRequest(model=model, plan=True)).steps
        assert [step.op for step in steps].count("gate") == 2
        first = next(step for step in steps if step.op == "linear")
        assert "query, key and value merged" in first.notes
        assert ("no padding" in first.notes) == (end != "every position")

        # One row at a time too, since any row may make a run compute every position.
        for rows in [np.s_[:], *([row] for row in range(5))]:
            inputs = request(rows)
            assert_close(
                server.infer(model, inputs)["y"], reference(kind, end, weights, inputs), 1e-4
            )

        requests = [request([0], 7), request([1], 6), request([1]), request([3])]
        calls = []
        with worker_held(server):
            for inputs in requests:
                calls.append(server.inference.Infer.future(infer_request(model, inputs), PATIENCE))
                eventually(lambda calls=calls: server.metric("kiln_queued_requests") == len(calls))
        for inputs, call in zip(requests, calls, strict=True):
            assert_close(
                outputs_of(call.result())["y"], reference(kind, end, weights, inputs), 1e-4
            )
        runs = server.metric("kiln_batch_size_count", model=model)
        assert runs < server.metric("kiln_batch_size_sum", model=model)


MAXIMUM = f"""\
format: 1 record: "model.safetensors" layout: BURN
input {{ name: "x" dtype: FP32 shape: [-1, -1, 6] axes: ["batch", "length", ""] }}
input {{ name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }}
output {{ name: "y" }} output {{ name: "scores" }}
signature {{ output: "y" }} signature {{ output: "scores" }}
node {{ name: "scores" weights: "words" op {{ linear {{}} }} }}
node {{ name: "y" op {{ max_dim {{ dim: 1 keep_dim: KEEP }} }} {MASKED} }}
"""


@pytest.mark.parametrize("keep", [False, True])
def test_the_largest_score_needs_no_room_for_all_the_scores(serve, tmp_path, rng, keep):
    weight, bias = (rng.standard_normal(shape, np.float32) for shape in [(6, 9001), 9001])
    write_safetensors(
        tmp_path / "m/model.safetensors", {"words.weight": weight, "words.bias": bias}
    )
    (tmp_path / "m/model.pbtxt").write_text(MAXIMUM.replace("KEEP", str(keep)))
    server = serve("--models", tmp_path / "m", "--max-admitted-bytes", "12MiB")
    x = rng.standard_normal((5, 45 * LENGTH, 6), np.float32)
    pad = PAD.repeat(45, 1)
    x[pad] = np.nan
    x[3, 0, 0] = np.nan
    scores = np.where(pad[..., None], -np.inf, np.float64(x) @ weight + bias)
    y = server.infer("m", {"x": x, "pad": pad})["y"]
    np.testing.assert_allclose(y, scores.max(1, keepdims=keep), rtol=0, atol=1e-5)
    with refused("RESOURCE_EXHAUSTED"):
        server.inference.Infer(infer_request("m", {"x": x[:1]}, outputs=["scores"]), PATIENCE)
