"""The array ops give what NumPy does in float64."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from kiln_testing.programs import Server
from kiln_testing.protocol import refused, tensor_pb2
from kiln_testing.reference import write_safetensors

INF, NAN = np.inf, np.nan
ERF = np.vectorize(math.erf, otypes=[np.float64])
ACTIVATIONS = {
    "relu {}": lambda x: np.maximum(x, 0),
    "leaky_relu {}": lambda x: np.where(x > 0, x, 0.01 * x),
    "leaky_relu { negative_slope: -2 }": lambda x: np.where(x > 0, x, -2 * x),
    "gelu {}": lambda x: x * (1 + ERF(x / np.sqrt(2))) / 2,
    "gelu { approximate: true }": lambda x: (
        x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    ),
    "silu {}": lambda x: x / (1 + np.exp(-x)),
    "tanh {}": np.tanh,
    "sigmoid {}": lambda x: 1 / (1 + np.exp(-x)),
}
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
# Around the widths of vectors, tiles and bands, and enough for two threads.
SHAPES = [(1,), (3, 17), (2, 65, 33), (2, 3, 1, 530), (7, 130, 81), (0, 4), (3, 0, 2)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module", params=["ALL", "AVX2"])
def run(request):
    """Runs an op on two threads, with the widest instructions and with narrower ones."""
    flags = ["--threads", 2, "--threads-per-request", 2]
    server = Server(*flags, env={"ONEDNN_MAX_CPU_ISA": request.param})
    try:
        server.connect()
        yield lambda op, **inputs: server.execute(op, inputs)["y"]
    finally:
        server.stop()


def normal(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def check(actual, expected, rtol=2e-6, atol=5e-7):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def check_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True, initial=-INF)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


ALONG = {
    "softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "l2_normalize": lambda x, axis: x / np.maximum(np.linalg.norm(x, 2, axis, True), 1e-12),
    "mean_dim": lambda x, axis: x.mean(axis, keepdims=True),
    "max_dim": lambda x, axis: x.max(axis, keepdims=True),
    "first_dim": lambda x, axis: x.take([0], axis),
}


@pytest.mark.parametrize("op", ACTIVATIONS)
def test_an_activation_holds_over_the_whole_range(run, op):
    ends = [0, NAN, INF, -INF, 1e-30, 87, -87, 100, -100, 1e10, -1e10, 1e38, -1e38]
    x = np.concatenate([ends, np.linspace(-20, 20, 70001)]).astype(np.float32)
    check(run(op, x=x), ACTIVATIONS[op](x.astype(np.float64)), atol=1e-6)
    assert run(op, x=np.zeros((0, 3), np.float32)).shape == (0, 3)


@pytest.mark.parametrize("op", ["tanh {}", "sigmoid {}", "silu {}"])
def test_small_results_keep_their_digits(run, op):
    x = -np.geomspace(1e-30, 80, 5000, dtype=np.float32)
    check(run(op, x=x), ACTIVATIONS[op](x.astype(np.float64)), atol=0)


@pytest.mark.parametrize("op", ALONG)
def test_work_along_any_axis(run, rng, op):
    for shape in SHAPES:
        x = normal(rng, shape) * 3
        for axis in range(-1, len(shape) - 1):
            if op not in ("max_dim", "first_dim") or shape[axis] > 0:
                expected = ALONG[op](x.astype(np.float64), axis)
                check(run(f"{op} {{ dim: {axis} }}", x=x), expected)


@pytest.mark.parametrize("op", ALONG)
def test_extremes_spoil_only_their_own_line(run, rng, op):
    x = normal(rng, (8, 37))
    x[0, 0], x[1, -1], x[2, 5], x[3, 5] = NAN, NAN, INF, -INF
    x[4], x[5], x[6] = -INF, 0, x[6] * 1e30
    expected = ALONG[op](x.astype(np.float64), 1)
    check(run(f"{op} {{ dim: 1 }}", x=x), expected)
    check(run(f"{op} {{ dim: 0 }}", x=x.T), expected.T)


@pytest.mark.parametrize("op", ["softmax", "l2_normalize", "mean_dim"])
def test_a_long_axis_loses_no_terms(run, op):
    x = np.full(1 << 20, 0.1, np.float32)
    x[0] = 1
    check(run(f"{op} {{ dim: 0 }}", x=x), ALONG[op](x.astype(np.float64), 0), atol=0)


def test_l2_normalize_divides_by_at_least_epsilon(run):
    check(run("l2_normalize { epsilon: 10 }", x=[[3, 4], [30, 40]]), [[0.3, 0.4], [0.6, 0.8]])


@pytest.mark.parametrize("shape", [(5, 40), (5, 9, 530), (2, 0, 3)])
def test_a_mask_leaves_padding_out(run, rng, shape):
    keep = rng.random(shape[:2]) < 0.6
    keep[0] = False
    where = keep.reshape(keep.shape + (1,) * (len(shape) - 2))
    x = np.where(where, normal(rng, shape), np.float32(NAN))
    mean = x.sum(1, np.float64, where=where) / np.maximum(where.sum(1), 1)
    largest = x.max(1, where=where, initial=-INF)
    half = rng.random(keep.shape) < 0.5
    for masks in (
        {"mask_pad": ~keep},
        {"mask_keep": keep.astype(np.int64) << 40},
        {"mask_keep": (keep | half).astype(np.int16), "mask_pad": (~keep & half).astype(np.int32)},
    ):
        check(run("mean_dim { dim: 1 keep_dim: false }", x=x, **masks), mean)
        check_same(run("max_dim { dim: 1 keep_dim: false }", x=x, **masks), largest)


@pytest.mark.parametrize("shape", [(9, 40), (9, 5, 530)])
def test_first_dim_takes_the_first_that_a_mask_leaves(run, rng, shape):
    x, keep = normal(rng, shape), rng.random(shape[:2]) < 0.4
    keep[0], keep[1] = False, np.arange(shape[1]) == shape[1] - 1
    first = x[np.arange(len(x)), keep.argmax(1)]
    for masks in ({"mask_pad": ~keep}, {"mask_keep": keep.astype(np.int64)}):
        check_same(run("first_dim { dim: 1 keep_dim: false }", x=x, **masks), first)


@pytest.mark.parametrize("shape", [(9, 40), (9, 5, 530)])
def test_pooling_leaves_out_padding_and_what_is_not_pooled(run, rng, shape):
    real, pooled = rng.random((2, *shape[:2])) < 0.7
    real[0], pooled[1] = False, False
    both = (real & pooled).reshape(real.shape + (1,) * (len(shape) - 2))
    values = normal(rng, shape) * both
    inputs = {"x": np.where(both, values, np.float32(NAN)), "mask_keep": real, "mask_pool": pooled}
    positions = np.arange(1, shape[1] + 1) - real.argmax(1, keepdims=True)
    weights, count = positions.reshape(both.shape) * both, np.maximum(both.sum(1), 1)
    last = shape[1] - 1 - (real & pooled)[:, ::-1].argmax(1)
    for op, expected in {
        "last_dim {": values[np.arange(len(values)), last],
        "mean_dim {": values.sum(1, np.float64) / count,
        "weighted_mean_dim { weighting: SQRT_COUNT": values.sum(1, np.float64) / np.sqrt(count),
        "weighted_mean_dim { weighting: POSITION": (values * weights).sum(1)
        / np.maximum(weights.sum(1), 1),
    }.items():
        check(run(op + " dim: 1 keep_dim: false }", **inputs), expected)


@pytest.mark.parametrize("op", ARITHMETIC)
def test_arithmetic_broadcasts(run, rng, op):
    for shapes in [
        ((), ()),
        ((301, 333), (301, 333)),
        ((301, 333), (333,)),
        ((2, 19, 5, 7), (19, 1, 1)),
        ((3, 1, 37, 1), (4, 1, 18)),
        ((0, 3), (1, 3)),
    ]:
        a, b = (normal(rng, shape) for shape in shapes)
        check_same(run(f"{op} {{}}", x=a, other=b), ARITHMETIC[op](a, b))
        check_same(run(f"{op} {{}}", x=b, other=a), ARITHMETIC[op](b, a))
        weight = b.astype(np.float64)
        check_same(run(f"{op} {{ reverse: true }}", x=a, weight=weight), ARITHMETIC[op](b, a))
    x = np.float32([0, 1, -2, INF, NAN])
    for scalar in (0.0, -0.0, 3.0, 0.1, -INF):
        check_same(run(f"{op} {{ scalar: {scalar} }}", x=x), ARITHMETIC[op](x, np.float32(scalar)))


def test_arithmetic_on_integers_is_exact_or_gives_floats(run):
    big, small = np.int64([2**62 + 1, -3]), np.int8([-1, 100])
    check_same(run("add {}", x=big, other=small), big + small)
    check_same(run("mul { scalar: 4 }", x=big), big * 4)
    check_same(run("sub { scalar: 1 reverse: true }", x=np.bool_([1, 0])), np.int64([0, 1]))
    check_same(run("div { scalar: 2 }", x=np.uint8([255])), np.float32([127.5]))
    check_same(run("mul { scalar: 0.5 }", x=small), np.float32([-0.5, 50]))
    check_same(run("div {}", x=np.int32([1]), other=np.int32([0])), np.float32([INF]))
    check_same(run("mul {}", x=np.float16([2, 3]), other=small), np.float16([-2, 300]))
    check_same(run("mul {}", x=small, other=np.float16([2, 3])), np.float16([-2, 300]))
    check_same(run("add {}", x=np.float16([1]), other=np.float32([0.1])), np.float32([1.1]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_once(run, rng, dtype):
    half = normal(rng, (3, 150, 151)).astype(dtype)
    name = "FP16" if dtype is np.float16 else "BF16"
    sent = tensor_pb2.Tensor(dtype=name, shape=half.shape, data=half.tobytes())
    for op in ["gelu {}", "mul { scalar: 0.3 }", *(f"{op} {{ dim: 1 }}" for op in ALONG)]:
        expected = run(op, x=half.astype(np.float32)).astype(dtype)
        check_same(run(op, x=sent).astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_moves_keep_every_element(run, rng, dtype):
    for shape in [*SHAPES, (2, 3, 50, 47), (2, 200, 170)]:
        x = rng.integers(0, 256, shape).astype(dtype)
        for axes in itertools.permutations(range(x.ndim)):
            check_same(run(f"permute {{ axes: {list(axes)} }}", x=x), x.transpose(axes))
        for axis in range(x.ndim):
            check_same(run(f"transpose {{ dims: [-1, {axis}] }}", x=x), x.swapaxes(-1, axis))
            odd = x[(slice(None),) * axis + (slice(1, None, 2),)]
            check_same(run(f"slice {{ dim: {axis} start: 1 step: 2 }}", x=x), odd)
            joined = run(f"cat {{ dim: {axis} }}", x2=x, x=odd, x1=odd)
            check_same(joined, np.concatenate([odd, odd, x], axis))


def test_slice_indexes_as_python_does(run):
    x = np.arange(10).reshape(2, 5)
    ends = [-(2**63), -6, -2, 0, 1, 5, 2**63 - 1]
    for start, end, step in itertools.product(ends, ends, [1, 2**63 - 1]):
        op = f"slice {{ dim: -1 start: {start} end: {end} step: {step} }}"
        check_same(run(op, x=x), x[:, start:end:step])


@pytest.mark.parametrize(
    ("op", "given", "like", "shape"),
    [
        ("squeeze { dim: -2 }", (2, 1, 3), None, (2, 3)),
        ("squeeze { dim: 0 }", (1,), None, ()),
        ("unsqueeze { dim: -1 }", (2, 3), None, (2, 3, 1)),
        ("unsqueeze { dim: 0 }", (), None, (1,)),
        ("flatten {}", (2, 3, 4), None, (2, 12)),
        ("flatten {}", (0, 3, 4), None, (0, 12)),
        ("flatten { start_dim: 0 end_dim: -2 }", (2, 3, 4), None, (6, 4)),
        ("reshape { shape: [-1, 4] }", (2, 6), None, (3, 4)),
        ("reshape { shape: [0, 2, -1] }", (0, 6), None, (0, 2, 3)),
        ("reshape { shape: [0, 0, -1] like_dims: [-1, 1] }", (8, 2), None, (2, 2, 4)),
        ("reshape {}", (2, 6), (4, 3), (4, 3)),
        ("reshape { shape: [0, -1] }", (0, 2, 3), (0, 5), (0, 6)),
        ("reshape { shape: [-1, 0] like_dims: 0 }", (2, 6), (4, 9), (3, 4)),
        ("transpose {}", (2, 1, 3), None, (2, 3, 1)),
    ],
)
def test_a_new_shape_has_the_same_elements(run, rng, op, given, like, shape):
    x = rng.integers(0, 99, given)
    inputs = {} if like is None else {"like": np.zeros(like, bool)}
    check_same(run(op, x=x, **inputs), x.reshape(shape))


X = np.zeros((2, 3), np.float32)
TALL = np.zeros((1 << 40, 1, 0), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("relu {}", {"x": np.int32([1])}, "x is INT32, but must be FP32, BF16 or FP16"),
        ("leaky_relu { negative_slope: nan }", {}, "must be finite"),
        ("softmax { dim: 2 }", {}, "dim is 2, but x [2, 3] has 2 axes"),
        ("softmax {}", {"x": 1}, "has 0 axes"),
        ("l2_normalize { epsilon: -1 }", {}, "epsilon is -1"),
        ("add {}", {}, "exactly one of other, weight and scalar, but has 0"),
        ("add { scalar: 1 }", {"other": X}, "but has 2"),
        ("add {}", {"other": X.T}, "x [2, 3] and other [3, 2] do not broadcast"),
        ("add {}", {"other": np.float64(1)}, "other is FP64"),
        ("add {}", {"x": TALL, "other": TALL.swapaxes(0, 1)}, "overflows"),
        ("first_dim { dim: 1 }", {"x": X[:, :0], "mask_pad": X[:, :0] > 0}, "no first element"),
        ("last_dim { dim: 1 }", {"x": X[:, :0]}, "no last element"),
        ("weighted_mean_dim { dim: 1 }", {}, "weighting is required"),
        ("weighted_mean_dim { weighting: POSITION }", {}, "dim is required"),
        ("mean_dim { dim: 0 }", {"mask_pool": X > 0}, "of shape [2]"),
        ("mean_dim {}", {}, "dim is required"),
        ("mean_dim { dim: 1 }", {"mask_keep": X}, "must be BOOL or integers"),
        ("mean_dim { dim: 0 }", {"mask_pad": X > 0}, "of shape [2]"),
        ("max_dim { dim: 0 }", {"x": X[:0]}, "has no maximum"),
        ("cat {}", {}, "dim is required"),
        ("cat { dim: 0 }", {"x2": X}, "x1 is missing"),
        ("cat { dim: 0 }", {"x1": X.T}, "may differ only in axis 0"),
        ("cat { dim: 0 }", {"x1": X > 0}, "x1 is BOOL [2, 3]"),
        ("cat { dim: 1 }", {"x1": X[0]}, "may differ only in axis 1"),
        ("slice {}", {}, "dim is required"),
        ("slice { dim: 0 step: 0 }", {}, "step is 0"),
        ("squeeze { dim: 0 }", {}, "must have size 1"),
        ("unsqueeze { dim: 3 }", {}, "from -3 to 2"),
        ("flatten { end_dim: 0 }", {}, "after end_dim"),
        ("reshape {}", {}, "needs a shape"),
        ("reshape { shape: [-1, -1] }", {}, "one -1"),
        ("reshape { shape: [-1, 4] }", {}, "x [2, 3] cannot take the shape [-1, 4]"),
        ("reshape { shape: [0, 2] }", {}, "cannot take the shape [2, 2]"),
        ("reshape { shape: [0, 0, 0] }", {}, "copies axis 2"),
        ("reshape { shape: [0, -1] like_dims: [0, 1] }", {}, "like_dims has 2"),
        ("reshape { shape: [0, -1] }", {"like": X[:0]}, "cannot take"),
        (f"reshape {{ shape: [{2**32}, {2**32}, -1] }}", {}, "overflows"),
        (f"reshape {{ shape: {[1] * 64 + [6]} }}", {}, "at most 64"),
        ("transpose { dims: 0 }", {}, "two axes"),
        ("transpose {}", {"x": [1]}, "has 1 axis"),
        ("permute { axes: [1, -1] }", {}, "each axis of x [2, 3] once"),
        ("permute { axes: [0] }", {}, "each axis"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_named(server, op, inputs, message):
    with refused("INVALID_ARGUMENT", op.split()[0], message):
        server.execute(op, {"x": X} | inputs)


def test_a_graph_keeps_the_sizes_that_it_knows(serve, tmp_path, rng):
    bias = normal(rng, (6, 1))
    write_safetensors(tmp_path / "m/model.safetensors", {"bias.weight": bias})
    (tmp_path / "m/model.pbtxt").write_text("""
        format: 1 record: "model.safetensors"
        input { name: "x" dtype: FP32 shape: [-1, 2, 3] }
        input { name: "other" dtype: FP32 shape: [-1, -1, 4] }
        output { name: "y" }
        node { op { reshape { shape: [0, -1, 1] } } inputs { key: "x" value: "x" } }
        node { name: "shifted" op { add {} } weights: "bias" }
        node { op { mul {} } inputs { key: "other" value: "other" } }
        node { op { cat { dim: 2 } } inputs { key: "x1" value: "shifted" } }
        node { op { transpose {} } }
        node { name: "y" op { flatten {} } }
    """)
    server = serve("--models", tmp_path / "m")
    assert "[-1, 30]" in server.kiln("models", "m").stdout
    x, other = normal(rng, (5, 2, 3)), normal(rng, (5, 1, 4))
    shifted = x.reshape(5, 6, 1) + bias
    expected = np.concatenate([shifted * other, shifted], 2).swapaxes(1, 2).reshape(5, 30)
    check_same(server.infer("m", {"x": x, "other": other})["y"], expected)
