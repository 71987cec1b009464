"""Attention's positions, biases, windows and groups of heads, against a float64 formula."""

import numpy as np
import pytest
from kiln_testing.attention import attend, attention_op
from kiln_testing.programs import Server
from kiln_testing.protocol import ROOT, refused
from kiln_testing.reference import assert_close

BUCKETS = [
    {"buckets": "CLAMPED"},
    {"buckets": "T5", "max_distance": 101},
    {"buckets": "DEBERTA", "max_distance": 1000},
    # Its buckets pass over rows.
    {"buckets": "DEBERTA", "max_distance": 50, "rows": 150},
]


@pytest.fixture(scope="module", params=["ALL", "AVX2", "SSE41"])
def cpu(request):
    started = Server(
        "--models",
        ROOT / "tests/data/dense/pytorch.safetensors",
        env={"ONEDNN_MAX_CPU_ISA": request.param},
    )
    try:
        yield started.connect()
    finally:
        started.stop()


def random_call(rng, batch, queries, keys):
    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def sometimes(chance=0.4):
        return rng.random() < chance

    kv_heads, group, size = rng.integers(1, 3), rng.integers(1, 4), rng.choice([2, 6, 16, 34])
    heads = kv_heads * group
    options = {
        "n_heads": heads,
        "n_kv_heads": kv_heads,
        "causal": sometimes(),
        "min_float": rng.choice([-1e4, -2.0, -3.4e38, -np.inf]),
        "mask_queries": queries <= keys and sometimes(),
    }
    tensors = {"query": normal(batch, queries, heads * size)}
    tensors |= {name: normal(batch, keys, kv_heads * size) for name in ("key", "value")}
    if sometimes():
        options["scale"] = rng.choice([0.25, -0.125])
    if sometimes(0.6):
        options["window"] = rng.choice([0, 1, 7, 64, 2**62])
    if sometimes(0.6):
        options["rotary"] = {
            "theta": rng.choice([50.0, 1e6]),
            "interleaved": sometimes(),
            "stretch": rng.choice([4.0, 8.0]),
        }
    for name in ("query_norm", "key_norm"):
        if sometimes():
            tensors[name], options["norm_epsilon"] = normal(size), 0.125
    relative = dict(BUCKETS[rng.integers(len(BUCKETS))])
    rows = relative.pop("rows", rng.choice([14, 31, 150]))
    for name in ("relative_bias", "relative_key", "relative_query"):
        if sometimes():
            tensors[name] = normal(rows, heads * (1 if name == "relative_bias" else size))
            options["relative"] = relative
    if sometimes():
        sizes = [1 if sometimes() else size for size in (batch, heads, queries)]
        tensors["attn_bias"] = normal(*sizes, keys)
    return options, tensors


@pytest.mark.parametrize("seed", range(48))
def test_any_mix_of_options(cpu, seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 2, 17, 49, 64, 65, 150], 2) if seed % 8 else (400, 390)
    joined = seed % 2 == 1
    options, tensors = random_call(rng, 4, queries, queries if joined else keys)
    if seed % 3:
        # At the end, at the start, here and there, and everywhere.
        at = np.arange(tensors["key"].shape[1])
        padding = [at > len(at) // 3, at < len(at) // 2, rng.random(len(at)) < 0.5, at >= 0]
        tensors["mask_pad"] = np.stack(padding)
    expected = attend(options, tensors)
    if joined:
        parts = [tensors.pop(name) for name in ("query", "key", "value")]
        tensors["query"] = np.concatenate(parts, -1)
    assert_close(cpu.execute(attention_op(options), tensors)["y"], expected, 3e-5)


@pytest.mark.parametrize("seed", range(12))
def test_packed_sequences_keep_their_positions(cpu, seed):
    rng = np.random.default_rng(seed)
    lengths, starts = np.array([5, 0, 70, 1, 20]), np.array([3, 9, 0, 95, 40])
    options, tensors = random_call(rng, 5, 96, 96)
    tensors |= {name: tensors[name][0] for name in ("query", "key", "value")}
    tensors["mask_pad"] = rng.random(96) < 0.2
    y = cpu.execute(attention_op(options), tensors | {"lengths": lengths, "starts": starts})["y"]
    for i in np.flatnonzero(lengths):
        rows = lengths[:i].sum() + np.arange(lengths[i])
        alone = {name: tensors[name][None, rows] for name in ("query", "key", "value", "mask_pad")}
        if "attn_bias" in tensors:
            span = np.s_[starts[i] : starts[i] + lengths[i]]
            bias = np.broadcast_to(tensors["attn_bias"], (5, options["n_heads"], 96, 96))
            alone["attn_bias"] = bias[None, i, :, span, span]
        assert_close(y[None, rows], attend(options, tensors | alone, starts[i]), 3e-5)


@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -np.inf])
def test_a_bias_can_mask(cpu, rng, lowest):
    tensors = {
        name: rng.standard_normal((1, 70, 4), np.float32) for name in ("query", "key", "value")
    }
    at = np.arange(70)
    # The first query sees no key.
    tensors["attn_bias"] = np.float32(np.where(at >= at[:, None], lowest, 0))[None, None]
    y = cpu.execute("attention { n_heads: 1 min_float: -inf }", tensors)["y"]
    first = 0 if np.isinf(lowest) else tensors["value"][0].mean(0)
    with np.errstate(invalid="ignore"):
        expected = attend({"n_heads": 1}, tensors)
    expected[0, 0] = first
    assert_close(y, expected)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_within_the_window(cpu, rng, poison):
    options = {"n_heads": 1, "window": 9, "relative": {"buckets": "CLAMPED"}}
    tensors = {
        name: rng.standard_normal((1, 150, 4), np.float32) for name in ("query", "key", "value")
    }
    tensors |= {
        name: rng.standard_normal((8, 4), np.float32) for name in ("relative_key", "relative_query")
    }
    expected = attend(options, tensors)
    tensors["value"][0, 70, 1] = poison
    expected[0, 61:80, 1] = poison
    y = cpu.execute(attention_op(options), tensors)["y"]
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5)


def test_halves_are_widened(server, rng):
    options, tensors = random_call(rng, 2, 20, 20)
    tensors["attn_bias"] = rng.standard_normal((1, 1, 20, 20))
    tensors = {name: np.float16(tensor) for name, tensor in tensors.items()}
    y = server.execute(attention_op(options), tensors)["y"]
    assert y.dtype == np.float16
    assert_close(y, attend(options, tensors), 2e-3)


def test_gate(cpu, rng):
    x = rng.standard_normal((3, 5, 2 * 37), np.float32) * 3
    first, second = np.split(np.float64(x), 2, -1)
    y = cpu.execute("gate { activation { kind: SILU } }", {"x": x})["y"]
    assert_close(y, first / (1 + np.exp(-first)) * second)
    assert_close(cpu.execute("gate {}", {"x": x})["y"], first * second)
    assert cpu.execute("gate {}", {"x": x[..., :0]})["y"].shape == (3, 5, 0)


def ones(*shape):
    return np.ones(shape, np.float32)


PACKED = {"query": ones(4, 12), "lengths": np.array([4])}
TABLE = {"relative_bias": ones(8, 2)}
REFUSALS = [
    ("n_kv_heads: 3", {}, "n_kv_heads is 3, which does not divide n_heads, 2"),
    ("n_kv_heads: 0", {}, "n_kv_heads is 0"),
    ("n_kv_heads: 1", {"query": ones(1, 4, 6)}, "(n_heads + 2 * n_kv_heads) * head size"),
    (
        "n_kv_heads: 1",
        {"key": ones(1, 4, 12), "value": ones(1, 4, 12)},
        "key must be FP32 [1, 4, 6]",
    ),
    ("scale: inf", {}, "scale must be finite"),
    ("window: -1", {}, "window must be at least 0"),
    ("rotary { theta: 0 }", {}, "rotary.theta must be finite and above 0"),
    ("rotary { stretch: 1e300 }", {}, "rotary.stretch must be finite"),
    ("rotary {}", {"query": ones(1, 4, 18)}, "even size, but theirs is 3"),
    ("norm_epsilon: 1", {}, "norm_epsilon needs the weight"),
    ("", {"key_norm": ones(4)}, "key_norm must be floats [2]"),
    ("", TABLE, "relative_bias needs the attribute relative"),
    ("relative { buckets: CLAMPED }", {}, "relative needs the weight"),
    ("relative {}", TABLE, "relative.buckets must be"),
    ("relative { buckets: T5 }", TABLE, "max_distance is required by T5"),
    ("relative { buckets: DEBERTA max_distance: 3 }", TABLE, "must be at least 4, but is 3"),
    ("relative { buckets: CLAMPED }", TABLE | {"relative_key": ones(6, 4)}, "floats [8, 4]"),
    ("relative { buckets: CLAMPED }", {"relative_bias": ones(0, 2)}, "at least 1 rows"),
    ("", {"attn_bias": ones(1, 2, 4, 1)}, "attn_bias must be FP32, BF16 or FP16 [1, 2, 4, 4]"),
    ("", {"starts": np.array([0])}, "starts needs lengths"),
    ("", PACKED | {"starts": np.array([-1])}, "starts[0] is -1"),
    ("", PACKED | {"starts": np.array([1]), "attn_bias": ones(1, 1, 4, 4)}, "has 5 positions"),
    (
        "mask_queries: true",
        {"key": ones(1, 3, 12), "value": ones(1, 3, 12)},
        "4 queries and 3 keys",
    ),
]


@pytest.mark.parametrize(("options", "tensors", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusals(server, options, tensors, message):
    with refused("INVALID_ARGUMENT", message):
        server.execute(f"attention {{ n_heads: 2 {options} }}", {"query": ones(1, 4, 12)} | tensors)


def test_gate_refuses_an_odd_width(server):
    with refused("INVALID_ARGUMENT", "[..., 2 * n]"):
        server.execute("gate {}", {"x": ones(2, 3)})
