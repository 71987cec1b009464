"""The dense ops, against float64 formulas and PyTorch's values."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import ROOT, execute_request, refused
from kiln_testing.reference import assert_close, read_safetensors

PYTORCH = ROOT / "tests/data/dense/pytorch.safetensors"
HAS_AVX512 = "avx512bw" in Path("/proc/cpuinfo").read_text()


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


ACTIVATIONS = {
    "KIND_UNSPECIFIED": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "LEAKY_RELU": lambda x: np.where(x < 0, 0.01 * x, x),
    "LEAKY_RELU negative_slope: 1.5": lambda x: np.where(x < 0, 1.5 * x, x),
    "GELU": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "GELU_APPROXIMATE": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "SILU": lambda x: x * sigmoid(x),
    "TANH": np.tanh,
    "SIGMOID": sigmoid,
}


@pytest.fixture(scope="module", params=["ALL", "AVX2", "SSE41"])
def cpu(request):
    """A server on each instruction set, which runs BF16 wherever oneDNN can."""
    env = {"ONEDNN_MAX_CPU_ISA": request.param, "KILN_EMULATE_BF16": 1}
    started = Server("--models", PYTORCH, env=env)
    started.isa = request.param
    try:
        yield started.connect()
    finally:
        started.stop()


@pytest.fixture
def normal(rng):
    return lambda *shape, scale=1.0: (rng.standard_normal(shape) * scale).astype(np.float32)


def wide(array):
    return array.astype(np.float64)


def linear(server, fusion, **tensors):
    return server.execute(f"linear {{ fusion {{ {fusion} }} }}", tensors)["y"]


SIZES = [(1, 1, 1), (3, 5, 2), (1, 400, 130), (71, 33, 600), (300, 390, 70), (5, 2100, 65)]


@pytest.mark.parametrize(("rows", "inputs", "outputs"), SIZES)
def test_linear_in_each_precision(cpu, normal, rows, inputs, outputs):
    x, weight, bias = normal(rows, inputs), normal(inputs, outputs), normal(outputs)
    residual = normal(rows, outputs)
    tensors = {"x": x, "weight": weight, "bias": bias, "residual": residual}
    exact = wide(x) @ weight + bias + residual
    assert_close(linear(cpu, "residual: true", **tensors), exact)
    assert_close(linear(cpu, "residual: true precision: INT8", **tensors), exact, 0.03)

    if cpu.isa == "ALL" and HAS_AVX512:
        x, weight = (wide(array.astype(ml_dtypes.bfloat16)) for array in (x, weight))
    rounded = wide(x) @ weight + bias + residual
    assert_close(linear(cpu, "residual: true precision: BF16", **tensors), rounded)


@pytest.mark.parametrize("outputs", [1, 2, 17, 63, 65, 66])
def test_linear_with_a_narrow_strip(cpu, normal, outputs):
    """oneDNN has special kernels for one row, and for one column."""
    weight, bias = normal(403, outputs, scale=0.05), normal(outputs)
    for rows in (1, 2, 8, 129):
        x, residual = normal(rows, 403), normal(rows, outputs)
        tensors = {"x": x, "weight": weight, "bias": bias}
        exact = wide(x) @ weight + bias
        assert_close(linear(cpu, "", **tensors), exact)
        y = linear(cpu, "residual: true after { kind: GELU }", residual=residual, **tensors)
        assert_close(y, ACTIVATIONS["GELU"](exact + residual))


def test_linear_takes_pytorchs_layout_any_rank_and_halves(cpu, normal):
    x, weight = normal(2, 3, 4, 37).astype(np.float16), normal(70, 37).astype(np.float16)
    y = cpu.execute("linear { layout: PYTORCH }", {"x": x, "weight": weight})["y"]
    assert y.dtype == np.float16
    assert_close(y, wide(x) @ wide(weight).T, 1e-3)
    assert linear(cpu, "", x=normal(0, 3), weight=normal(3, 2)).shape == (0, 2)
    assert linear(cpu, "", x=[1, 2], weight=[[3], [4]]).tolist() == [11]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_half_is_widened_exactly_and_narrowed_to_the_nearest(cpu, half):
    x = np.arange(1 << 16, dtype=np.uint16).view(half).reshape(-1, 1)
    weight = np.float32([[1, 1.0009766, 0.3, 3]])
    with np.errstate(all="ignore"):
        expected = wide((x.astype(np.float32) * weight).astype(half))
    np.testing.assert_array_equal(wide(linear(cpu, "", x=x, weight=weight)), expected)


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("inputs", "outputs"), [(9, 8), (100, 215), (1101, 83)])
def test_a_weight_in_half_precision_gives_what_it_does_widened(
    cpu, normal, stored, inputs, outputs
):
    weight = normal(inputs, outputs)
    weight[0, :3] = 1e-7, -6e4, 0  # The first is subnormal in FP16.
    weight, bias = weight.astype(stored), normal(outputs)
    for rows in (1, 2, 3, 4, 5, 6, 14, 25, 150):
        x = normal(rows, inputs)
        y = linear(cpu, "", x=x, weight=weight, bias=bias)
        assert_close(y[:, 2:], (wide(x) @ wide(weight) + bias)[:, 2:])
        widened = linear(cpu, "", x=x, weight=weight.astype(np.float32), bias=bias)
        np.testing.assert_array_equal(y, widened, strict=True)


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_linear_applies_an_activation_before_or_after(cpu, kind):
    x = np.concatenate([np.linspace(-9, 9, 993), [0, 1e-4, -1e-4, 95, -95, 1e6, -1e6]])
    x = x.astype(np.float32).reshape(-1, 25)
    expected = ACTIVATIONS[kind](wide(x))
    identity = np.eye(25, dtype=np.float32)
    for place in ("before", "after"):
        y = linear(cpu, f"{place} {{ kind: {kind} }}", x=x, weight=identity)
        np.testing.assert_allclose(y, expected, rtol=2e-6, atol=2e-6)
    # The residual is exact, and comes before the activation.
    fusion = f"precision: INT8 residual: true after {{ kind: {kind} }}"
    y = linear(cpu, fusion, x=0 * x, weight=identity, residual=x)
    np.testing.assert_allclose(y, expected, rtol=2e-6, atol=2e-6)


def test_int8_does_not_saturate(cpu):
    # Rotated, the first element of a block is alike in every place, so each byte is at its limit.
    first = np.float32(np.arange(256) % 128 == 0)
    x, weight = np.outer(np.float32([1, -2]), first), np.outer(first, np.float32([1, -3]))
    assert_close(linear(cpu, "precision: INT8", x=x, weight=weight), x @ weight, 0.005)


@pytest.mark.parametrize("inputs", [2, 7, 8, 64, 70, 384, 1000])
def test_int8_holds_the_largest_sums_at_any_scale(cpu, normal, inputs):
    # A row's product with itself is the largest that two vectors of their lengths can have.
    rows = np.concatenate([normal(40, inputs), np.ones((1, inputs), np.float32)])
    exact = np.square(wide(rows)).sum(1)
    for of_x, of_weight in (1, 1), (1, -1), (-1, 1), (-1, -1), (1e37, 1e-30), (1e-30, 1e37):
        y = linear(cpu, "precision: INT8", x=rows * of_x, weight=rows.T * of_weight)
        np.testing.assert_allclose(np.diagonal(y), exact * of_x * of_weight, rtol=0.03)


def test_int8_keeps_the_small_inputs_beside_an_outlier(cpu, normal):
    x, weight = normal(50, 384), normal(384, 96)
    x[:, 7], weight[7] = 100, 0
    exact = wide(x) @ weight
    error = linear(cpu, "precision: INT8", x=x, weight=weight) - exact
    # Over the row's own range, a step of 8 bits would be 0.4, for an error of 0.12.
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("precision", ["FP32", "INT8"])
def test_linear_takes_any_number_of_rows(cpu, normal, precision):
    x, weight = normal(20, 45), normal(45, 150)
    for rows in range(1, 20):
        y = linear(cpu, f"precision: {precision}", x=x[:rows], weight=weight)
        assert_close(y, wide(x[:rows]) @ weight, 0.03 if precision == "INT8" else 1e-5)


def test_int8_scales_each_row_and_each_column_by_itself(cpu, normal):
    x, weight = normal(40, 100), normal(100, 30)
    alone = linear(cpu, "precision: INT8", x=x[:1], weight=weight)
    x[1] *= 1e6
    x[2, 5], x[3, 7], x[4] = np.nan, np.inf, 0
    weight[:, 0] *= 1e6
    y = linear(cpu, "precision: INT8", x=x, weight=weight)
    assert_close(y[:1, 1:], alone[:, 1:], 1e-6)
    assert not np.isfinite(y[2:4]).any()
    assert not y[4].any()


def test_a_precision_that_the_cpu_lacks_is_warned_of(cpu):
    for precision, runs in ("BF16", cpu.isa == "ALL" and HAS_AVX512), ("INT8", cpu.isa != "SSE41"):
        op = f"linear {{ fusion {{ precision: {precision} }} }}"
        request = execute_request(op, {"x": [1], "weight": [[1]]})
        warnings = cpu.inference.Execute(request, timeout=PATIENCE).warnings
        assert ("computes in FP32" in str(warnings)) != runs


@pytest.mark.parametrize("table_type", [np.float16, np.float32, np.float64])
def test_embedding_looks_rows_up(server, rng, normal, table_type):
    table = normal(50, 19).astype(table_type)
    for id_type in (np.int64, np.int32, np.uint8):
        ids = rng.integers(0, 50, (3, 7)).astype(id_type)
        y = server.execute("embedding {}", {"x": ids, "weight": table})["y"]
        np.testing.assert_array_equal(y, table[ids].astype(np.float32), strict=True)


def test_positions_count_from_the_start_and_pass_over_padding(server):
    ids = {"x": np.array([[0, 7, 2, 1], [1, 0, 1, 2]])}
    assert server.execute("positions {}", ids)["y"].tolist() == [[0, 1, 2, 3]] * 2
    roberta = server.execute("positions { start: 2 pad_token: 1 }", ids)["y"]
    assert roberta.tolist() == [[2, 3, 4, 1], [1, 2, 1, 3]]


def test_positional_encoding_adds_sinusoids(server, normal):
    for length, width in (3, 8), (40, 8), (5, 8), (5, 6):
        x = normal(2, length, width)
        angles = np.arange(length)[:, None] * 100.0 ** (-np.arange(0, width, 2) / width)
        waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, width)
        y = server.execute("positional_encoding { max_timescale: 100 }", {"x": x})["y"]
        assert_close(y, x + waves)


def attention(query, key, value, heads, hidden=False, min_float=-1e4, quiet=False):
    """`hidden` broadcasts to [batch, queries, keys]."""
    q, k, v = (wide(t).reshape(*t.shape[:2], heads, -1).swapaxes(1, 2) for t in (query, key, value))
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1])
    hidden = np.broadcast_to(hidden, scores[:, 0].shape)[:, None]
    scores = np.where(hidden, min_float, scores)
    top = np.maximum(scores.max(-1, keepdims=True), 0 if quiet else -np.inf)
    weights = np.exp(scores - top)
    weights /= weights.sum(-1, keepdims=True) + (np.exp(-top) if quiet else 0)
    return (weights @ v).swapaxes(1, 2).reshape(query.shape)


@pytest.mark.parametrize("seed", range(24))
def test_attention_with_random_sizes_and_masks(cpu, seed):
    rng = np.random.default_rng(seed)
    heads, size = rng.integers(1, 4), rng.choice([1, 3, 8, 32, 41])
    queries, keys = rng.choice([1, 2, 17, 40, 64, 65, 150], 2)
    query, key, value = (
        rng.standard_normal((4, length, heads * size), np.float32) * 2
        for length in (queries, keys, keys)
    )
    tensors = {"query": query, "key": key, "value": value}
    causal, quiet, padded, masked = rng.random(4) < [0.4, 0.3, 0.7, 0.3]
    min_float = rng.choice([-1e4, -1e4, -2.0, -3e38])
    hidden = np.zeros((4, queries, keys), bool)
    if causal:
        hidden |= np.arange(keys) > np.arange(queries)[:, None]
    if padded:
        # At the end, at the start, here and there, and everywhere.
        at = np.arange(keys)
        padding = np.stack([at > keys // 3, at < keys // 2, rng.random(keys) < 0.5, at >= 0])
        tensors |= {"mask_pad": padding} if seed % 2 else {"mask_keep": (~padding).astype(np.int64)}
        hidden |= padding[:, None]
    if masked:
        tensors["mask_attn"] = rng.random(hidden.shape) < 0.4
        hidden |= tensors["mask_attn"]
    op = f"n_heads: {heads} causal: {causal} quiet_softmax: {quiet} min_float: {min_float}"
    y = cpu.execute(f"attention {{ {op} }}", tensors)["y"]
    assert_close(y, attention(query, key, value, heads, hidden, min_float, quiet))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("hider", ["causal", "mask_pad", "mask_attn"])
def test_a_value_that_is_not_finite_spoils_only_the_queries_that_see_it(cpu, normal, hider, poison):
    query, key, value = (normal(1, 150, 6) for _ in range(3))
    at = np.arange(150)
    hidden = {
        "causal": at > at[:, None],
        "mask_pad": np.tile(at % 7 == 2, (150, 1)),
        "mask_attn": (at + at[:, None]) % 3 == 0,
    }[hider]
    expected = attention(query, key, value, 2, hidden)
    value[0, 100, 1] = poison
    expected[0, ~hidden[:, 100], 1] = poison
    masks = {"mask_pad": {"mask_pad": hidden[:1]}, "mask_attn": {"mask_attn": hidden[None]}}
    tensors = {"query": query, "key": key, "value": value} | masks.get(hider, {})
    y = cpu.execute(f"attention {{ n_heads: 2 causal: {hider == 'causal'} }}", tensors)["y"]
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("min_float", ["-1e4", "-3.4028235e38", "-inf"])
def test_a_query_that_sees_no_key_gets_the_mean_or_zeros(cpu, normal, min_float):
    query, key, value = (normal(1, 3, 4) for _ in range(3))
    tensors = {"query": query, "key": key, "value": value, "mask_pad": np.ones((1, 3), bool)}
    mean = np.broadcast_to(value.mean(1, keepdims=True), value.shape)
    quiet = "quiet_softmax: true"
    for softmax, share in [("", 1), (quiet, 0), (f"{quiet} quiet_softmax_shifted: true", 3 / 4)]:
        y = cpu.execute(f"attention {{ n_heads: 2 min_float: {min_float} {softmax} }}", tensors)
        assert_close(y["y"], mean * (0 if min_float == "-inf" else share))


def test_attention_over_sequences_that_lie_end_to_end(cpu, rng, normal):
    lengths = np.array([5, 0, 70, 1, 20, 0])
    stacked, padding = normal(96, 3 * 16), rng.random(96) < 0.3
    tensors = {"query": stacked, "lengths": lengths, "mask_pad": padding}
    y = cpu.execute("attention { n_heads: 2 }", tensors)["y"]
    for rows in np.split(np.arange(96), np.cumsum(lengths)):
        if len(rows):
            parts = np.split(stacked[None, rows], 3, -1)
            assert_close(y[None, rows], attention(*parts, 2, padding[rows]))


def test_attention_to_nothing_is_zero(server, normal):
    tensors = {"query": normal(1, 2, 2), "key": normal(1, 0, 2), "value": normal(1, 0, 2)}
    assert server.execute("attention { n_heads: 1 }", tensors)["y"].tolist() == [[[0, 0], [0, 0]]]


def test_multi_head_attention_with_burns_names(cpu, normal):
    x, weights = normal(2, 9, 24), {}
    for name in ("query", "key", "value", "output"):
        weights |= {f"{name}.weight": normal(24, 24, scale=0.3), f"{name}.bias": normal(24)}

    def layer(name, value):
        return wide(value) @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    attended = attention(layer("query", x), layer("key", x), layer("value", x), 4)
    y = cpu.execute("multi_head_attention { n_heads: 4 }", {"x": x, **weights})["y"]
    assert_close(y, layer("output", attended))


def lstm_weights(normal, inputs, units, prefix=""):
    return {
        f"{prefix}{gate}_gate.{source}_transform.{kind}": normal(*shape, scale=0.3)
        for gate in ("input", "forget", "output", "cell")
        for source, depth in (("input", inputs), ("hidden", units))
        for kind, shape in (("weight", (depth, units)), ("bias", (units,)))
    }


def lstm(x, weights, cell, hidden, prefix="", reverse=False):
    def gate(name, *sources):
        stems = (f"{prefix}{name}_gate.{source}_transform." for source in ("input", "hidden"))
        return sum(
            wide(source) @ weights[stem + "weight"] + weights[stem + "bias"]
            for stem, source in zip(stems, sources, strict=True)
        )

    y = np.zeros((*x.shape[:2], hidden.shape[1]))
    for time in range(x.shape[1])[:: -1 if reverse else 1]:
        i, f, o, c = (gate(g, x[:, time], hidden) for g in ("input", "forget", "output", "cell"))
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(c)
        y[:, time] = hidden = sigmoid(o) * np.tanh(cell)
    return {"y": y, "cell": cell, "hidden": hidden}


@pytest.mark.parametrize(("batch", "length", "units"), [(1, 1, 1), (3, 11, 16), (57, 4, 35)])
def test_lstms_with_burns_names(cpu, normal, batch, length, units):
    x, cell, hidden = normal(batch, length, 7), normal(2, batch, units), normal(2, batch, units)
    weights = lstm_weights(normal, 7, units)
    op = "lstm { reverse: true batch_first: false }"
    actual = cpu.execute(op, {"x": x.swapaxes(0, 1), **weights})
    actual["y"] = actual["y"].swapaxes(0, 1)
    for name, expected in lstm(x, weights, 0 * cell[0], 0 * cell[0], reverse=True).items():
        assert_close(actual[name], expected)

    weights = lstm_weights(normal, 7, units, "forward.") | lstm_weights(
        normal, 7, units, "reverse."
    )
    actual = cpu.execute("bi_lstm {}", {"x": x, "cell": cell, "hidden": hidden, **weights})
    forward = lstm(x, weights, cell[0], hidden[0], "forward.")
    reverse = lstm(x, weights, cell[1], hidden[1], "reverse.", reverse=True)
    assert_close(actual["y"], np.concatenate([forward["y"], reverse["y"]], -1))
    for name in ("cell", "hidden"):
        assert_close(actual[name], np.stack([forward[name], reverse[name]]))


def test_an_lstm_over_no_steps_gives_back_its_state(server, normal):
    tensors = {"x": normal(2, 0, 3), "cell": normal(2, 4), **lstm_weights(normal, 3, 4)}
    outputs = server.execute("lstm {}", tensors)
    np.testing.assert_array_equal(outputs["cell"], tensors["cell"])
    assert outputs["y"].shape == (2, 0, 4) and not outputs["hidden"].any()


def test_pytorchs_modules_give_pytorchs_values(cpu):
    saved = read_safetensors(PYTORCH)
    x, memory = saved["in.x"], saved["in.memory"]
    heads = "multi_head_attention { layout: PYTORCH n_heads: 3"
    states = {"cell": saved["in.cell"], "hidden": saved["in.hidden"]}
    for case, op, path, inputs in [
        ("self", heads + " causal: true }", "attention", {"mask_pad": saved["in.padding"]}),
        ("cross", heads + "}", "attention", {"key": memory, "value": -memory}),
        ("lstm", "lstm { layout: PYTORCH }", "lstm", {}),
        ("bi_lstm", "bi_lstm { layout: PYTORCH }", "bi_lstm", states),
    ]:
        for name, actual in cpu.execute(op, {"x": x, **inputs}, f"pytorch:{path}").items():
            assert_close(actual, saved[f"out.{case}.{name}"])


def ones(*shape):
    return np.ones(shape, np.float32)


LINEAR = {"x": ones(2, 3), "weight": ones(3, 4)}
PACKED = {"query": ones(4, 6)}
STACKED = {"x": ones(1, 2, 3), "weight_ih_l0": ones(8, 3), "weight_hh_l0": ones(8, 2)}
ONE_HEAD = "attention { n_heads: 1 }"
REFUSALS = [
    ("linear {}", {**LINEAR, "weight": ones(4, 3)}, "if it is [out, in], set layout: PYTORCH"),
    ("linear {}", {**LINEAR, "weight": ones(3, 0)}, "not empty"),
    ("linear {}", {**LINEAR, "bias": ones(3)}, "bias must be floats [4], but is FP32 [3]"),
    ("linear {}", {**LINEAR, "x": np.ones((2, 3))}, "x must be FP32, BF16 or FP16"),
    ("linear { fusion { residual: true } }", {**LINEAR, "residual": ones(4)}, "must be like y"),
    ("linear { fusion { precision: FP16 } }", LINEAR, "must be FP32, BF16 or INT8, but is FP16"),
    ("linear { fusion { after { kind: RELU negative_slope: 1 } } }", LINEAR, "only LEAKY_RELU"),
    ("embedding {}", {**LINEAR, "x": np.array([[0, 3]])}, "x[0, 1] is 3, but weight has only rows"),
    ("embedding {}", {**LINEAR, "x": np.array([-1])}, "x[0] is -1"),
    ("embedding {}", LINEAR, "x must be integers"),
    ("positions { start: -1 }", {"x": ones(1, 2)}, "start must be from 0"),
    ("positions { pad_token: 0 }", {"x": ones(1, 2)}, "x must be integers"),
    ("positional_encoding { max_sequence_size: 2 }", {"x": ones(1, 3, 2)}, "too long"),
    ("positional_encoding {}", {"x": ones(1, 3, 3)}, "d_model must be even"),
    ("attention {}", {"query": ones(1, 2, 6)}, "n_heads is required"),
    ("attention { n_heads: 3 }", {"query": ones(1, 2, 6)}, "does not divide d_model, 2"),
    ("attention { n_heads: 1 min_float: nan }", {"query": ones(1, 2, 6)}, "min_float must be"),
    (ONE_HEAD, {"query": ones(1, 2, 4)}, "must be 3 * d_model"),
    (ONE_HEAD, {"query": ones(1, 2, 4), "key": ones(1, 2, 4)}, "value is missing"),
    (ONE_HEAD, {"query": ones(1, 2, 4), "key": ones(1, 3, 4), "value": ones(1, 2, 4)}, "[1, 3, 4]"),
    (ONE_HEAD, {"query": ones(1, 2, 6), "mask_pad": np.ones((1, 3), bool)}, "of shape [1, 2]"),
    (ONE_HEAD, {**PACKED, "lengths": np.array([1, 2])}, "add up to 3, but there are 4 tokens"),
    (ONE_HEAD, {**PACKED, "lengths": np.array([5, -1])}, "lengths[0] is 5"),
    (ONE_HEAD, {**PACKED, "lengths": np.array([-1, 5])}, "lengths[0] is -1"),
    (
        "multi_head_attention { n_heads: 1 layout: PYTORCH }",
        {"x": ones(1, 2, 3), "output.weight": ones(3, 3)},
        "query.weight is missing, and so is in_proj_weight",
    ),
    ("lstm { layout: PYTORCH }", {**STACKED, "weight_hh_l0": ones(2, 8)}, "must be floats [8, 2]"),
    ("lstm { layout: PYTORCH }", {**STACKED, "cell": ones(2, 2)}, "cell must be FP32 [1, 2]"),
    ("lstm { layout: PYTORCH }", {**STACKED, "x": ones(1, 2, 4)}, "the weights take 3"),
    ("bi_lstm { layout: PYTORCH }", STACKED, "weight_ih_l0_reverse is missing"),
]


@pytest.mark.parametrize(("op", "tensors", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_wrong_call_is_told_what_is_wrong(server, op, tensors, message):
    with refused("INVALID_ARGUMENT", message):
        server.execute(op, tensors)
