"""Records of older Burns, against float64 references written from those versions' sources."""

import json
import math
import struct

import numpy as np
import pytest
from kiln_testing.operating import files_of
from kiln_testing.programs import BIN, kiln, run, succeeded
from kiln_testing.protocol import ROOT, execute_request, refused, to_array
from kiln_testing.reference import (
    SHIFT_MANIFEST,
    assert_close,
    layer_norm,
    read_safetensors,
    write_safetensors,
)
from kiln_testing.tuning import Run


def write_record(folder, version, tensors):
    """As `kiln convert` leaves a record of that Burn."""
    file = write_safetensors(folder / "model.safetensors", tensors)
    content = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:end]) | {"__metadata__": {"burn_version": version}}
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + content[end:])


@pytest.fixture
def graph(serve, tmp_path):
    """Runs one node on x of rank 3, with a record of that Burn."""

    def run(version, node, x, tensors=None):
        write_record(tmp_path / "m/1", version, tensors or {"steps": np.int16([0])})
        (tmp_path / "m/1/model.pbtxt").write_text(f"""
            format: 1 layout: BURN record: "model.safetensors" output {{ name: "y" }}
            input {{ name: "x" dtype: FP32 shape: [-1, -1, {x.shape[2]}] }}
            node {{ {node} }}""")
        return serve("--models", tmp_path).infer("m", {"x": x})["y"]

    return run


def old_norm(x, gamma=1.0, beta=0.0):
    x = np.asarray(x, np.float64)
    return (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-5) * gamma + beta


def attend(x, weights, prefix, shifted):
    """Two heads, with a quiet softmax."""
    q, k, v = (
        (x @ np.float64(weights[f"{prefix}.{part}.weight"])).reshape(*x.shape[:2], 2, -1)
        for part in ("query", "key", "value")
    )
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    powers = np.exp(scores - (scores.max(-1, keepdims=True) if shifted else 0))
    mixed = np.einsum("bhqk,bkhd->bqhd", powers / (1 + powers.sum(-1, keepdims=True)), v)
    return mixed.reshape(x.shape) @ weights[f"{prefix}.output.weight"]


def encoder_layer(rng):
    linears = [f"mha.{part}" for part in ("query", "key", "value", "output")]
    linears += ["pwff.linear_inner", "pwff.linear_outer"]
    shapes = {f"{name}.weight": (4, 4) for name in linears}
    shapes |= {f"norm_{n}.{part}": 4 for n in (1, 2) for part in ("gamma", "beta")}
    return {f"layers.0.{name}": rng.standard_normal(s, np.float32) for name, s in shapes.items()}


@pytest.mark.parametrize("version", ["0.11.1", "0.12.0"])
def test_an_encoder_that_normalizes_first(graph, rng, version):
    weights, x = encoder_layer(rng), rng.standard_normal((2, 70, 4), np.float32)
    layer = {name.removeprefix("layers.0."): value for name, value in weights.items()}
    h = old_norm(x, layer["norm_2.gamma"], layer["norm_2.beta"])
    middle = attend(h, layer, "mha", shifted=True) + (h if version == "0.11.1" else x)
    h = old_norm(middle, layer["norm_1.gamma"], layer["norm_1.beta"])
    inner = h @ layer["pwff.linear_inner.weight"]
    inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
    expected = inner @ layer["pwff.linear_outer.weight"] + (h if version == "0.11.1" else middle)
    op = "transformer_encoder { n_heads: 2 norm_first: true quiet_softmax: true }"
    assert_close(graph(version, f'weights: "." op {{ {op} }}', x, weights), expected)


@pytest.mark.parametrize(("version", "shifted"), [("0.19.1", True), ("0.20.0", False)])
def test_a_quiet_softmax_with_hosted_weights(serve, tmp_path, rng, version, shifted):
    weights, x = encoder_layer(rng), rng.standard_normal((2, 70, 4), np.float32)
    write_record(tmp_path / "m/1", version, weights)
    server = serve("--models", tmp_path)
    for stated, expected in [("", shifted), (f"quiet_softmax_shifted: {not shifted}", not shifted)]:
        op = f"multi_head_attention {{ n_heads: 2 layout: BURN quiet_softmax: true {stated} }}"
        y = server.execute(op, {"x": x}, "m:layers.0.mha")["y"]
        assert_close(y, attend(x, weights, "layers.0.mha", expected))


@pytest.mark.parametrize("length", [3, 5000])
def test_the_group_norm_of_0_11_takes_roots_for_squares(graph, rng, length):
    x = rng.uniform(0, 4, (2, 6, length)).astype(np.float32)
    x[1, 0, 0] = -1
    gamma = rng.standard_normal(6, np.float32)
    groups = np.float64(x).reshape(2, 3, -1)
    with np.errstate(invalid="ignore"):
        divisor = np.sqrt(np.sqrt(groups).mean(-1, keepdims=True)) + 1e-5
    expected = ((groups - groups.mean(-1, keepdims=True)) / divisor).reshape(x.shape)
    node = 'weights: "." op { group_norm { num_groups: 3 } }'
    y = graph("0.11.1", node, x, {"gamma": gamma})
    np.testing.assert_allclose(y, expected * gamma[:, None], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "dropped", "last"),
    [
        ("max_pool1d { kernel_size: 2 padding: 1", [1, 3, 5], -np.inf),
        ("avg_pool1d { kernel_size: 2 padding: 1", [0.5, 2.5, 4.5], 0),
        ("avg_pool1d { kernel_size: 2 padding: 1 count_include_pad: false", [1, 2.5, 4.5], np.nan),
        ("avg_pool1d { kernel_size: 1 stride: 3", [1, 4], np.nan),
    ],
)
def test_a_pool_of_0_21_keeps_a_window_past_the_end(graph, op, dropped, last):
    x, node = np.float32([[[1, 2, 3, 4, 5]]]), f"op {{ {op} ceil_mode: true }} }}"
    np.testing.assert_array_equal(graph("0.21.0", node, x), [[[*dropped, last]]])
    np.testing.assert_array_equal(graph("0.22.1", node, x), [[dropped]])


@pytest.mark.parametrize("padding", ["padding: [0, 1]", "padding_same: true"])
def test_a_mean_of_0_21_counts_padding_whose_ends_differ(graph, padding):
    node = f"op {{ avg_pool1d {{ kernel_size: 2 stride: 1 {padding} count_include_pad: false }} }}"
    x = np.float32([[[2, 4, 6]]])
    assert graph("0.21.0", node, x).tolist() == [[[3, 5, 3]]]
    assert graph("0.22.1", node, x).tolist() == [[[3, 5, 6]]]


def test_a_mean_of_0_21_counts_same_padding_only_at_sizes_that_make_it_uneven(graph):
    node = "op { avg_pool1d { kernel_size: 3 padding_same: true count_include_pad: false } }"
    assert graph("0.21.0", node, np.float32([[[3, 6, 9, 12, 15]]])).tolist() == [[[6, 9]]]
    assert graph("0.21.0", node, np.float32([[[3, 6, 9, 12]]])).tolist() == [[[4.5, 10.5]]]


@pytest.mark.parametrize(
    ("version", "op", "why"),
    [
        ("0.17.1", "max_pool1d { kernel_size: 2 }", "write `stride` out"),
        ("0.20.1", "max_pool1d { kernel_size: 3 stride: 2 padding_same: true }", "write `padding`"),
    ],
)
def test_an_upload_and_a_check_refuse_a_changed_default(operate, tmp_path, graph, version, op, why):
    assert graph(version, f"op {{ {op} }}", np.ones((1, 1, 4), np.float32)).shape == (1, 1, 2)
    with refused("INVALID_ARGUMENT", why):
        operate().upload("m", files_of(tmp_path / "m/1"))
    assert why in run(BIN / "kiln-server", "--check", "--models", tmp_path / "m").stderr


def test_a_call_is_warned_of_a_changed_default(serve, tmp_path):
    write_record(tmp_path / "m/1", "0.20.1", {"weight": np.ones((1, 1, 3), np.float32)})
    op, x = "conv1d { padding_same: true stride: 2 }", np.ones((1, 1, 4), np.float32)
    reply = serve("--models", tmp_path).inference.Execute(execute_request(op, {"x": x}, "m:."))
    assert "in spite of a stride" in str(reply.warnings)


@pytest.mark.parametrize("op", ["layer_norm {}", "group_norm { num_groups: 1 }"])
def test_a_run_trains_and_serves_one_formula(operate, repository, rng, op):
    gamma = np.float32([1, 2, 3, 4])
    write_record(repository / "m/1", "0.13.2", {"norm.gamma": gamma})
    # So small that epsilon matters on either side of the root.
    x = rng.standard_normal((3, 4), np.float32) * 1e-4
    target = rng.standard_normal((3, 4), np.float32)
    admin = operate()
    run = Run(admin, "m")
    response = run.norm(op, "norm", {"x": x, "target": target})

    def loss(x):
        return np.mean((old_norm(x, gamma) - target) ** 2)

    assert response.loss == pytest.approx(loss(x), rel=1e-5)
    nudges = np.eye(x.size).reshape(-1, *x.shape) * 1e-9
    slopes = [(loss(x + nudge) - loss(x - nudge)) / 2e-9 for nudge in nudges]
    assert_close(to_array(response.diff_x).ravel(), slopes)
    tuned = run.state()["norm.gamma"][0]
    assert run.publish().serving
    assert_close(admin.server.execute(op, {"x": x}, "m:norm")["y"], old_norm(x, tuned))


def test_a_step_refuses_the_group_norm_of_0_11(operate, repository):
    write_record(repository / "m/1", "0.11.1", {"norm.gamma": np.ones(2, np.float32)})
    run, tensors = Run(operate(), "m"), dict.fromkeys(["x", "target"], np.float32([[1, 2]]))
    with refused("INVALID_ARGUMENT", "variance_from_sqrt", "send the gradients"):
        run.norm("group_norm { num_groups: 1 }", "norm", tensors)
    assert run.norm("group_norm { num_groups: 1 variance_from_sqrt: false }", "norm", tensors).step


def test_a_step_takes_the_formula_that_the_manifest_states(operate, repository, rng):
    write_record(repository / "m/1", "0.13.2", {"norm.gamma": np.ones(4, np.float32)})
    stated = SHIFT_MANIFEST.replace("layer_norm {}", "layer_norm { epsilon_outside_sqrt: false }")
    (repository / "m/1/model.pbtxt").write_text(stated)
    x = rng.standard_normal((3, 4), np.float32) * 1e-3
    response = Run(operate(), "m").norm("layer_norm {}", "norm", {"x": x, "target": 0 * x})
    assert response.loss == pytest.approx(np.mean(layer_norm(x) ** 2), rel=1e-5)


def test_a_build_of_0_13_that_says_0_15_has_its_formula_once_converted_too(serve, tmp_path):
    data = ROOT / "tests/data/burn/v0.13"
    record = json.loads((data / "zoo_full.json").read_text())
    record["metadata"]["version"] = "0.15.0"
    original, converted = tmp_path / "a/1/model.json", tmp_path / "b/1/model.bpk"
    for file in (original, converted):
        file.parent.mkdir(parents=True)
    original.write_text(json.dumps(record))
    succeeded(kiln("convert", original, converted))
    server, expected = serve("--models", tmp_path), read_safetensors(data / "outputs.safetensors")
    for model in "ab":
        y = server.execute("layer_norm {}", {"x": expected["x"]}, f"{model}:layer_norm")["y"]
        assert_close(y, expected["layer_norm"])
