"""Whole graphs: what they expand into, what `Describe` says of them, and what they hold."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.protocol import models_pb2, refused, tensor_pb2
from kiln_testing.reference import assert_close, layer_norm, write_safetensors

WIDTH, INNER, HEADS = 8, 12, 2
# Padded on the right, not at all, on the left, and wholly.
PAD = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
SEQUENCES = """format: 1 record: "model.safetensors"
input { name: "x" dtype: FP32 shape: [-1, -1, 8] axes: ["batch", "length", ""] }
input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
"""
MASKED = 'inputs { key: "mask_pad" value: "pad" }'
LINEARS = {f"mha.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value", "output")} | {
    "pwff.linear_inner": (WIDTH, INNER),
    "pwff.linear_outer": (INNER, WIDTH),
}


def write_model(folder, manifest, tensors):
    write_safetensors(folder / "model.safetensors", tensors)
    (folder / "model.pbtxt").write_text(manifest)


def describe(server, model):
    return server.models.Describe(models_pb2.DescribeRequest(model=model, plan=True))


def burn_layer(rng):
    shapes = {f"norm_{n}.{name}": (WIDTH,) for n in (1, 2) for name in ("gamma", "beta")}
    for name, shape in LINEARS.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[1:]}
    return {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}


def pytorch_layer(layer, norm_first):
    """The same layer as torch.nn.TransformerEncoderLayer holds it."""
    linears = {"self_attn.out_proj": "mha.output"}
    linears |= {"linear1": "pwff.linear_inner", "linear2": "pwff.linear_outer"}
    norms = zip(("norm1", "norm2"), (2, 1) if norm_first else (1, 2), strict=True)
    tensors = {}
    for part in ("weight", "bias"):
        stacked = [layer[f"mha.{name}.{part}"].T for name in ("query", "key", "value")]
        tensors[f"self_attn.in_proj_{part}"] = np.concatenate(stacked)
        tensors |= {f"{new}.{part}": layer[f"{old}.{part}"].T for new, old in linears.items()}
    for name, number in norms:
        tensors[f"{name}.weight"] = layer[f"norm_{number}.gamma"]
        tensors[f"{name}.bias"] = layer[f"norm_{number}.beta"]
    return tensors


def under_paths(layers):
    return {
        f"encoder.layers.{index}.{name}": tensor
        for index, layer in enumerate(layers)
        for name, tensor in layer.items()
    }


def encoder_layer(x, layer, norm_first):
    """Burn's TransformerEncoderLayer under PAD, in float64."""

    def linear(name, x):
        return x @ layer[f"{name}.weight"].astype(np.float64) + layer[f"{name}.bias"]

    def norm(number, x):
        return layer_norm(x, layer[f"norm_{number}.gamma"], layer[f"norm_{number}.beta"])

    def attend(x):
        query, key, value = (
            linear(f"mha.{name}", x).reshape(*PAD.shape, HEADS, -1)
            for name in ("query", "key", "value")
        )
        scores = np.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(WIDTH / HEADS)
        scores = np.where(PAD[:, None, None], -1e4, scores)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return linear("mha.output", np.einsum("bhqk,bkhd->bqhd", weights, value).reshape(x.shape))

    def feed_forward(x):
        inner = linear("pwff.linear_inner", x)
        gate = (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        return linear("pwff.linear_outer", inner * gate)

    if norm_first:
        x = x + attend(norm(2, x))
        return x + feed_forward(norm(1, x))
    x = norm(1, x + attend(x))
    return norm(2, x + feed_forward(x))


def encoder_node(attributes=""):
    op = f"transformer_encoder {{ n_heads: {HEADS} {attributes} }}"
    return f'node {{ weights: "encoder" {MASKED} op {{ {op} }} }}\n'


FIRST_TOKEN = "node { op { slice { dim: 1 end: 1 } } }\n"


@pytest.mark.parametrize("flags", [[], ["--no-passes"]])
def test_encoder_matches_float64_at_every_position(serve, tmp_path, rng, flags):
    layers = [burn_layer(rng), burn_layer(rng)]
    x = rng.standard_normal((*PAD.shape, WIDTH), np.float32)
    expected = {}
    for norm_first in (False, True):
        y = encoder_layer(encoder_layer(x, layers[0], norm_first), layers[1], norm_first)
        renamed = [pytorch_layer(layer, norm_first) for layer in layers]
        for layout, stored in (("BURN", layers), ("PYTORCH", renamed)):
            manifest = f"{SEQUENCES} layout: {layout} {encoder_node(f'norm_first: {norm_first}')}"
            for tail, wanted in (("", y), (FIRST_TOKEN, y[:, :1])):
                name = f"{layout}-{norm_first}-{wanted.shape[1]}"
                write_model(tmp_path / name, manifest + tail, under_paths(stored))
                expected[name] = wanted
    server = serve("--models", tmp_path, *flags)
    for name, wanted in expected.items():
        assert_close(server.infer(name, {"x": x, "pad": PAD})["y"], wanted)
        assert not describe(server, name).warnings
    steps = [step.op for step in describe(server, "BURN-False-1").steps]
    layer = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    # Of the last layer, only the keys and values are computed for every token.
    last = ["linear", "linear", "unpack_tokens", "slice", "linear", *["unpack_tokens"] * 2]
    planned = ["find_tokens", "pack_tokens", *layer, *last, *layer[1:]]
    assert len(steps) == 25 if flags else steps == planned


def test_layers_that_share_weights_hold_them_once_if_one_token_is_read(serve, tmp_path, rng):
    layer = burn_layer(rng)
    twice = SEQUENCES + 2 * encoder_node("layout: BURN")
    for name, manifest in {"all": twice, "first": twice + FIRST_TOKEN}.items():
        write_model(tmp_path / name, manifest, under_paths([layer]))
    server = serve("--models", tmp_path)
    x = rng.standard_normal((*PAD.shape, WIDTH), np.float32)
    expected = encoder_layer(encoder_layer(x, layer, False), layer, False)
    assert_close(server.infer("first", {"x": x, "pad": PAD})["y"], expected[:, :1])
    first = describe(server, "first")
    assert any("one position" in step.notes for step in first.steps)
    assert first.summary.bytes == describe(server, "all").summary.bytes


def test_plan_gives_each_steps_nodes_implementation_and_time(serve, tmp_path, rng):
    tensors = under_paths([burn_layer(rng)]) | {"pooler.weight": np.ones(3, np.float32)}
    write_model(tmp_path / "m", SEQUENCES + encoder_node("layout: BURN"), tensors)
    # There the layers run on oneDNN, which names its kernels.
    server = serve("--models", tmp_path, env={"ONEDNN_MAX_CPU_ISA": "SSE41"})
    warm = describe(server, "m")
    assert warm.timed_runs == 0
    assert warm.warnings == ["no node uses 1 of the record's tensors: pooler.weight"]
    assert warm.warnings[0] in server.log
    assert all(step.seconds > 0 for step in warm.steps)
    first = warm.steps[0]
    assert re.findall(r"layers\.0\.mha\.(\w+)", first.nodes) == ["query", "key", "value"]
    assert first.notes == ["query, key and value merged"]
    assert re.match("brg|gemm", first.implementation)

    for _ in range(3):
        server.infer("m", {"x": np.ones((*PAD.shape, WIDTH), np.float32), "pad": PAD})
    assert describe(server, "m").timed_runs == 3
    assert not server.models.Describe(models_pb2.DescribeRequest(model="m")).steps


def test_mistakes_in_an_encoder_name_their_line_and_part(serve, tmp_path, rng):
    layer = burn_layer(rng)
    narrow = layer | {"pwff.linear_outer.weight": np.ones((5, WIDTH), np.float32)}
    short = {name: tensor for name, tensor in layer.items() if name != "norm_2.gamma"}
    burn = encoder_node("layout: BURN")
    cases = [
        (encoder_node(), layer, "give `layout: PYTORCH`"),
        (burn, narrow, "layers.0.pwff.linear_outer: linear: the last axis"),
        (burn, short, '"encoder.layers.0" lacks norm_2.gamma'),
        (burn, layer | {"gate": np.ones(1, np.float32)}, "holds gate, which the op would not use"),
        (burn, pytorch_layer(layer, False), "its layers have PyTorch's names"),
        (burn.replace('"encoder"', '"encodre"'), layer, "its modules are encoder.layers.0."),
        (burn.replace("n_heads: 2", "n_heads: 3"), layer, "mha.attention: attention: "),
        (burn.replace("mask_pad", "mask"), layer, 'unknown tensor "mask"'),
        (encoder_node("layout: BURN n_layers: 2"), layer, '"encoder.layers" holds 1'),
    ]
    for index, (node, stored, _) in enumerate(cases):
        write_model(tmp_path / f"m{index}", SEQUENCES + node, under_paths([stored]))
    server = serve("--models", tmp_path, "--ready-when", "all-tried")
    models = server.models.List(models_pb2.ListRequest()).models
    for model, (_, _, message) in zip(models, cases, strict=True):
        assert "model.pbtxt: line 5: node 1: transformer_encoder: " in model.error
        assert message in model.error


def test_execute_says_what_it_needs_of_an_encoder_and_of_a_layout(serve, tmp_path, rng):
    record = write_safetensors(tmp_path / "m.safetensors", under_paths([burn_layer(rng)]))
    server = serve("--models", record)
    inputs = {"x": np.ones((1, 2, WIDTH), np.float32)}
    for weights in ("", "m:encoder"):
        with refused("INVALID_ARGUMENT", "transformer_encoder: ", "node of a manifest"):
            server.execute("transformer_encoder { n_heads: 2 }", inputs, weights)
    server.execute("linear { layout: BURN }", inputs, "m:encoder.layers.0.mha.key")
    with refused("INVALID_ARGUMENT", "linear: ", "layout: PYTORCH"):
        server.execute("linear {}", inputs, "m:encoder.layers.0.mha.key")


def test_token_out_of_range_is_refused_even_as_padding(serve, tmp_path, rng):
    manifest = SEQUENCES.replace("FP32 shape: [-1, -1, 8]", "INT64 shape: [-1, -1]")
    manifest = manifest.replace(', ""]', "]") + 'node { weights: "words" op { embedding {} } }'
    tensors = under_paths([burn_layer(rng)]) | {"words.weight": np.ones((9, WIDTH), np.float32)}
    write_model(tmp_path / "m", manifest + encoder_node("layout: BURN") + FIRST_TOKEN, tensors)
    server = serve("--models", tmp_path)
    server.infer("m", {"x": np.where(PAD, 8, 0), "pad": PAD})
    with refused("INVALID_ARGUMENT", 'model "m": input "x" has the id 9 at [0, 2]'):
        server.infer("m", {"x": np.where(PAD, 9, 0), "pad": PAD})


def test_precision_that_the_cpu_lacks_is_fp32_and_is_said(serve, tmp_path, rng):
    tensors = under_paths([burn_layer(rng)])
    for precision in ("FP32", "BF16", "INT8"):
        manifest = f"{SEQUENCES} precision: {precision} {encoder_node('layout: BURN')}"
        write_model(tmp_path / precision, manifest, tensors)
    server = serve("--models", tmp_path, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    inputs = {"x": rng.standard_normal((*PAD.shape, WIDTH), np.float32), "pad": PAD}
    exact = server.infer("FP32", inputs)["y"]

    fallen = describe(server, "BF16")
    assert fallen.precision == tensor_pb2.FP32
    [warning] = fallen.warnings
    assert "BF16" in warning
    assert warning in server.log
    np.testing.assert_array_equal(server.infer("BF16", inputs)["y"], exact)

    assert describe(server, "INT8").precision == tensor_pb2.INT8
    rounded = server.infer("INT8", inputs)["y"]
    assert_close(rounded, exact, 0.1)
    assert np.abs(rounded - exact).max() > 1e-4


def anonymous_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) << 10


def test_loaded_model_takes_little_more_than_its_weights(serve, tmp_path, rng):
    """Every weight here is folded or merged, and then packed."""
    width, tensors, nodes = 512, {}, ""
    square = rng.standard_normal((width, width), np.float32) / width
    for block in range(8):
        for name in ("query", "key", "value", "output"):
            tensors[f"{block}.mha.{name}.weight"] = square
        tensors[f"{block}.fc.weight"] = square
        for name in ("gamma", "beta", "running_mean", "running_var"):
            tensors[f"{block}.norm.{name}"] = np.ones(width, np.float32)
        nodes += f"""
            node {{ weights: "{block}.mha" op {{ multi_head_attention {{ n_heads: 8 }} }} }}
            node {{ weights: "{block}.fc" op {{ linear {{}} }} }}
            node {{ weights: "{block}.norm" op {{ batch_norm {{ channels_last: true }} }} }}"""
    head = 'format: 1 record: "model.safetensors" layout: BURN output { name: "y" }'
    head += f'input {{ name: "x" dtype: FP32 shape: [-1, 4, {width}] }}'
    write_model(tmp_path / "m", head + nodes, tensors)
    weights = sum(tensor.nbytes for tensor in tensors.values())
    server = serve("--models", tmp_path)
    server.infer("m", {"x": np.ones((1, 4, width), np.float32)})
    assert weights < anonymous_bytes(server) - anonymous_bytes(serve()) < 1.3 * weights
    assert describe(server, "m").summary.bytes == pytest.approx(weights, rel=0.05)
