"""The math, indexing and copying ops give what NumPy does, in float64 where they round."""

import itertools
import math

import numpy as np
import pytest
from kiln_testing.programs import Server
from kiln_testing.protocol import refused

INF, NAN = np.inf, np.nan
EDGES = np.float32([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 1e-8, 70, -70, INF, -INF, NAN])
INTEGERS = np.int32([0, 1, -1, 2, -3, 7, -20, 63])
SAME_NAMES = ["abs", "sqrt", "exp", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "asin"]
SAME_NAMES += ["acos", "atan", "asinh", "acosh", "atanh", "round", "floor", "ceil", "trunc"]
UNARY = {name: getattr(np, name) for name in SAME_NAMES} | {
    "neg": np.negative,
    "recip": np.reciprocal,
    "erf": np.vectorize(math.erf),
    "is_nan": np.isnan,
    "is_inf": np.isinf,
}
OF_NUMBERS = {
    "remainder": np.remainder,
    "fmod": np.fmod,
    "powf": np.power,
    "max_pair": np.maximum,
    "min_pair": np.minimum,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "lower": np.less,
    "lower_equal": np.less_equal,
    "atan2": np.arctan2,
    "hypot": np.hypot,
}
OF_INTEGERS = {
    "int_div": lambda a, b: (a - np.fmod(a, b)) // b,
    "bool_and": np.logical_and,
    "bool_or": np.logical_or,
    "bool_xor": np.logical_xor,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
}
REDUCTIONS = {"sum_dim": np.sum, "prod_dim": np.prod, "min_dim": np.min, "max_dim": np.max}
REDUCTIONS |= {"any_dim": np.any, "all_dim": np.all, "argmax": np.argmax, "argmin": np.argmin}
RUNNING = {"cumsum": np.add, "cumprod": np.multiply, "cummin": np.minimum, "cummax": np.maximum}
# One of each width.
TYPES = [np.bool_, np.float16, np.float32, np.int64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def host():
    started = Server("--threads", 2, "--threads-per-request", 2)
    try:
        yield started.connect()
    finally:
        started.stop()


@pytest.fixture
def run(host):
    return lambda op, **inputs: host.execute(op, inputs)["y"]


@pytest.fixture
def draw(rng):
    return lambda dtype, *shape: rng.integers(-3, 4, shape).astype(dtype)


def wide(array):
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def check(actual, expected):
    """Floats are FP32 and close; anything else has NumPy's type and is equal."""
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(actual, expected.astype(np.float32), rtol=2e-6, atol=1e-37)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("op", UNARY)
def test_a_function_of_one_float(run, op):
    check(run(f"{op} {{}}", x=EDGES), UNARY[op](wide(EDGES)))


def test_the_functions_of_one_integer(run):
    functions = {"neg": np.negative, "abs": np.abs, "sign": np.sign, "bitwise_not": np.invert}
    for op, function in (functions | {"bool_not": np.logical_not}).items():
        check(run(f"{op} {{}}", x=INTEGERS), function(wide(INTEGERS)))
    large = np.int64([-(2**63), 2**62 + 1, -5])
    same(run("clamp { min: -2 }", x=large), np.int64([-2, 2**62 + 1, -2]))
    same(run("clamp { max: 0 }", x=large), np.int64([-(2**63), 0, -5]))
    same(run("int_div { scalar: -1 }", x=large), -large)


def test_clamp_keeps_nan_and_the_open_side(run):
    check(run("clamp { min: -1 max: 2 }", x=EDGES), np.clip(EDGES, -1, 2))
    check(run("clamp { max: 2 }", x=EDGES), np.minimum(EDGES, 2))


@pytest.mark.parametrize("op", OF_NUMBERS)
def test_a_function_of_two_floats(run, op):
    column = EDGES[:, None]
    check(run(f"{op} {{}}", x=column, other=EDGES), OF_NUMBERS[op](wide(column), wide(EDGES)))
    check(run(f"{op} {{ scalar: 2 reverse: true }}", x=EDGES), OF_NUMBERS[op](2, wide(EDGES)))


@pytest.mark.parametrize("op", OF_NUMBERS | OF_INTEGERS)
def test_a_function_of_two_integers(run, op):
    other = INTEGERS
    if op in ("int_div", "remainder", "fmod"):
        other = other[other != 0]
    elif op == "powf" or "shift" in op:
        other = other[other >= 0]
    expected = (OF_NUMBERS | OF_INTEGERS)[op](wide(INTEGERS)[:, None], wide(other))
    check(run(f"{op} {{}}", x=INTEGERS[:, None], other=other), expected)


def test_cast_between_every_two_types(run):
    names = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    for source, target in itertools.product(
        [*names, "float16", "float32", "float64", "bool"], repeat=2
    ):
        x = np.arange(700).astype(source)
        if x.dtype.kind == "f" and target.endswith("int8"):
            x = x % 100
        op = f"cast {{ dtype: {target.replace('float', 'fp').upper()} }}"
        same(run(op, x=x), x.astype(target))


def test_cast_saturates_floats_and_keeps_large_integers(run):
    x = np.float32([NAN, INF, -INF, -2.9, 3e9, 0.5])
    same(run("cast { dtype: INT32 }", x=x), np.int32([0, 2**31 - 1, -(2**31), -2, 2**31 - 1, 0]))
    same(run("cast { dtype: UINT64 }", x=x), np.uint64([0, 2**64 - 1, 0, 0, 3e9, 0]))
    same(run("cast { dtype: BOOL }", x=x), np.ones(6, bool))
    same(run("cast { dtype: FP64 }", x=np.uint64([2**64 - 1])), np.float64([2**64]))
    same(run("cast { dtype: UINT64 }", x=np.int64([2**62 + 1])), np.uint64([2**62 + 1]))
    same(run("cast { dtype: BF16 }", x=np.int32([3, 257])), np.float32([3, 256]))


@pytest.mark.parametrize("dtype", TYPES)
def test_where_broadcasts_all_three(run, draw, dtype):
    shapes = [(), (5,), (3, 1), (2, 1, 1), (2, 3, 5)]
    for own, masked, given in itertools.product(shapes, repeat=3):
        x, mask, other = draw(dtype, *own), draw(np.int16, *masked), draw(dtype, *given)
        same(run("where {}", x=x, mask=mask, other=other), np.where(mask, other, x))
    same(run("where { scalar: 1 }", x=x, mask=mask > 0), np.where(mask > 0, dtype(1), x))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((2, 1, 7, 5), (3, 5, 17)),
        ((200, 300), (2, 300, 70)),
        ((3, 2, 1, 4), (3, 1, 4, 64)),
        ((2, 3, 0), (0, 4)),
        ((0, 3, 2), (2, 4)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_matmul(run, draw, left, right, dtype):
    x, other = draw(dtype, *left), draw(dtype, *right)
    check(run("matmul {}", x=x, other=other), wide(x) @ wide(other))


def test_matmul_keeps_nan_to_its_row_and_column(run):
    x, other = np.float16([[1, INF], [2, 3]]), np.float16([[1, NAN, 1], [0, 1, -1]])
    same(run("matmul {}", x=x, other=other), np.float16([[NAN, NAN, -INF], [2, NAN, -1]]))


@pytest.mark.parametrize("op", REDUCTIONS | RUNNING)
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_folding_an_axis(run, rng, op, dtype):
    x = rng.choice(
        [1, -1, 2, 0, NAN if dtype == np.float32 else 1],
        (3, 9, 300),
        p=[0.5, 0.4, 0.09, 0.009, 0.001],
    )
    x = x.astype(dtype)
    for axis in (0, 1, -1):
        if op in RUNNING:
            check(run(f"{op} {{ dim: {axis} }}", x=x), RUNNING[op].accumulate(wide(x), axis))
            continue
        for keep in (True, False):
            expected = REDUCTIONS[op](wide(x), axis, keepdims=keep)
            check(run(f"{op} {{ dim: {axis} keep_dim: {keep} }}", x=x), expected)


def test_an_empty_axis_folds_to_the_identity(run):
    x = np.zeros((2, 0), np.float32)
    for op in ("sum_dim", "prod_dim", "any_dim", "all_dim"):
        check(run(f"{op} {{ dim: 1 }}", x=x), REDUCTIONS[op](x, 1, keepdims=True))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sorting_is_stable_and_puts_nan_above_all(host, rng, axis):
    x = rng.choice(EDGES, (6, 40, 5))
    rank = np.nan_to_num(wide(x), nan=1e300, posinf=1e200, neginf=-1e200)
    up, down = np.argsort(rank, axis, stable=True), np.argsort(-rank, axis, stable=True)
    for op, indices in {
        f"sort {{ dim: {axis} }}": up,
        f"sort {{ dim: {axis} descending: true }}": down,
        f"topk {{ dim: {axis} k: 3 }}": down.take(range(3), axis),
        f"topk {{ dim: {axis} k: 3 largest: false }}": up.take(range(3), axis),
    }.items():
        outputs = host.execute(op, {"x": x})
        same(outputs["indices"], indices)
        same(outputs["y"], np.take_along_axis(x, indices, axis))


def test_a_safe_softmax_gives_zeros_for_a_hidden_line_but_keeps_nan(run):
    x = np.float32([[-INF, -INF], [0, -INF], [NAN, -INF]])
    expected = np.float32([[0, 0], [1, 0], [NAN, NAN]])
    same(run("softmax { safe: true }", x=x), expected)
    same(run("softmax { safe: true dim: 0 }", x=x.T), expected.T)


EXPRESSIONS = ["7", "2 + 3 * 4", "(2 + 3) * 4", "9 - 3 - 2", "100 / 7 / 2", "4611686018427387905"]
EXPRESSIONS += ["-7 / 2", "7 / -2", "-7 % 3", "7 % -3", "--2"]
EXPRESSIONS += ["min(x[0], x[-1]) + max(1, 2)", "( x[ 1 ]+1 )/2"]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_a_size_expression_is_pythons_integer_arithmetic(run, text):
    op = f"full {{ dtype: INT64 value_of: '{text.replace('x[', 'like3[')}' }}"
    assert run(op, like3=np.zeros((3, 8, 0))) == eval(text.replace("/", "//"), {"x": (3, 8, 0)})


def test_the_ops_that_read_no_elements(run):
    like = np.zeros((2, 5))
    same(run("full { shape: ['like[1]', '2'] value: -inf }", like=like), np.full((5, 2), -INF, "f"))
    same(run("full { shape: '0' dtype: BOOL value: 1 }"), np.ones(0, bool))
    same(run("arange { end: 'like[1]' }", like=like), np.arange(5))
    same(run("arange { start: '9' end: '-2' step: -4 dtype: INT8 }"), np.int8([9, 5, 1]))
    same(run("arange { start: '3' end: '3' dtype: FP32 }"), np.float32([]))
    same(run("constant {}", weight=INTEGERS), INTEGERS)


@pytest.mark.parametrize("dtype", TYPES)
def test_copying(run, draw, dtype):
    x = draw(dtype, 3, 1, 70)
    same(run("expand { shape: ['2', '-1', 'x[0]', '70'] }", x=x), np.broadcast_to(x, (2, 3, 3, 70)))
    same(run("expand { shape: ['3', '1', '9'] }", x=x[..., :1]), x[..., :1].repeat(9, 2))
    same(run("repeat { times: ['2', '5', 'x[0]'] }", x=x), np.tile(x, (2, 5, 3)))
    same(run("repeat { times: ['1', '0', '1'] }", x=x), x[:, :0])
    for axes in ([0], [2], [0, -1], []):
        same(run(f"flip {{ axes: {axes} }}", x=x), np.flip(x, axes))
    for axis, size, step in [(2, 7, 3), (0, 2, 1), (2, 70, 10**18)]:
        windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
        expected = windows.take(range(0, windows.shape[axis], step), axis)
        same(run(f"unfold {{ dim: {axis} size: {size} step: {step} }}", x=x), expected)
    same(run("slice { dim: 2 start_at: 'x[0]' end: -2 step: 4 }", x=x), x[..., 3:-2:4])
    same(run("reshape { sizes: ['-1', 'x[2] / 2'] }", x=x), x.reshape(6, 35))
    expected, other = x.copy(), draw(dtype, 2, 1, 9)
    expected[1:, :, 3:66:7] = other
    op = "slice_assign { starts: ['1', '0', 'x[0]'] steps: [1, 1, 7] }"
    same(run(op, x=x, other=other), expected)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("dtype", TYPES)
def test_pad(run, draw, mode, dtype):
    x = draw(dtype, 2, 4, 6, 9)
    value, options = ("value: 1", {"constant_values": 1}) if mode == "constant" else ("", {})
    for counts in ([0, 3], [5, 1, 8, 8], [1, 1, 0, 3, 2, 0, 0, 0]):
        pairs = np.reshape([0] * (8 - len(counts)) + counts, (4, 2))
        op = f"pad {{ padding: {list(map(str, counts))} mode: {mode.upper()} {value} }}"
        same(run(op, x=x), np.pad(x, pairs, mode, **options))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", TYPES)
def test_gather_and_select(run, rng, draw, axis, dtype):
    x = draw(dtype, 4, 5, 6)
    indices = rng.integers(-4, 4, (3, 4, 5), np.int8)
    fitted = x[tuple(slice(None if i == axis else n) for i, n in enumerate(indices.shape))]
    options = f"{{ dim: {axis} negative_indices: true }}"
    same(run(f"gather {options}", x=x, indices=indices), np.take_along_axis(fitted, indices, axis))
    for chosen in (indices[0], indices[0, 0], indices[0, 0, 0], indices[0, 0, :0]):
        same(run(f"select {options}", x=x, indices=chosen), x.take(chosen, axis))


@pytest.mark.parametrize("update", ["ASSIGN", "ADD", "MUL", "MIN", "MAX"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.int64])
def test_scatter_and_select_assign_apply_updates_in_order(run, rng, draw, update, dtype):
    combine = {"ADD": np.add, "MUL": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
    x, other, indices = draw(dtype, 2, 3, 4), draw(dtype, 2, 5, 4), rng.integers(0, 3, (2, 5, 4))
    for op, given in {"scatter": indices, "select_assign": indices[0, :, 0]}.items():
        expected = x.copy()
        for i, j, k in np.ndindex(other.shape):
            place = i, given[i, j, k] if op == "scatter" else given[j], k
            new = other[i, j, k]
            expected[place] = combine[update](expected[place], new) if update in combine else new
        same(run(f"{op} {{ dim: 1 update: {update} }}", x=x, indices=given, other=other), expected)


ROW = {"x": np.float32([[1, 2, 3]])}
WHOLE = {"x": np.int32([1, 2])}


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("exp {}", WHOLE, "x is INT32, but must be FP32"),
        ("bool_not {}", ROW, "must be BOOL or integers"),
        ("bitwise_and { scalar: 0.5 }", WHOLE, "scalar is FP32"),
        ("lower { scalar: 1 }", {"x": np.uint64([2**63])}, "x is UINT64"),
        ("sum_dim { dim: 0 }", {"x": np.float64([1])}, "x is FP64"),
        ("int_div { scalar: 0 }", WHOLE, "divides an integer by 0"),
        ("remainder { scalar: 1 reverse: true }", {"x": np.int8([1, 0])}, "by 0"),
        ("powf { scalar: -1 }", WHOLE, "exponent is -1"),
        ("bitwise_left_shift { scalar: 64 }", WHOLE, "a shift is 64"),
        ("clamp { min: 2 max: 1 }", ROW, "in that order"),
        ("clamp { min: 0.5 }", WHOLE, "min is 0.5, which INT64 does not hold"),
        ("cast {}", ROW, "dtype is required"),
        ("where {}", ROW | {"mask": np.bool_(True)}, "exactly one of other and scalar"),
        ("where { scalar: 0 }", ROW | {"mask": np.ones(2, bool)}, "do not broadcast"),
        ("where { scalar: inf }", WHOLE | {"mask": np.bool_(True)}, "INT32 does not hold"),
        ("matmul {}", ROW | {"other": ROW["x"]}, "are [1, 3] and [1, 3]"),
        ("argmax { dim: 0 }", {"x": np.float32([])}, "is empty"),
        ("cumsum {}", ROW, "dim is required"),
        ("topk { k: 4 }", ROW, "k is 4"),
        ("log_softmax { safe: true }", ROW, "only for softmax"),
        ("gather { dim: 1 }", ROW | {"indices": np.int64([[0, 3]])}, "element 1 of indices is 3"),
        ("gather { dim: 1 }", ROW | {"indices": np.int64([[0], [0]])}, "larger only along axis 1"),
        ("select { dim: 1 }", ROW | {"indices": np.int8([-1])}, "indices is -1, but axis 1"),
        (
            "select { dim: 1 negative_indices: true }",
            ROW | {"indices": np.uint64([2**64 - 1])},
            "size 3",
        ),
        ("scatter { dim: 1 }", ROW | {"indices": np.int64([[0]]), "other": [1]}, "other must be"),
        ("expand { shape: ['1', '4'] }", ROW, "cannot be expanded to size 4"),
        ("repeat { times: '2' }", ROW, "needs one for each axis"),
        ("repeat { times: ['99999999999', '99999999999'] }", ROW, "overflows"),
        ("pad { padding: ['3', '0'] mode: REFLECT }", ROW, "needs a size of 4"),
        ("pad { padding: ['-1', '0'] }", ROW, "padding has the value -1"),
        ("flip { axes: [1, -1] }", ROW, "axis 1 twice"),
        ("slice { dim: 1 end_at: '4' }", ROW, "from 0 to 4 is not within axis 1"),
        ("slice_assign { starts: ['0', '1'] }", ROW | {"other": ROW["x"]}, "does not fit axis 1"),
        ("reshape { sizes: ['2', '-1'] }", ROW, "cannot take the shape"),
        ("arange { end: '-1' }", {}, "does not lead from start"),
        ("arange { end: '300' dtype: UINT8 }", {}, "299, which UINT8 does not hold"),
        ("arange { start: '-9223372036854775808' end: '9223372036854775807' }", {}, "overflows"),
        ("full { shape: 'batch' }", {}, "only in a manifest"),
        ("full { shape: 'like[0]' }", {}, 'no input "like"'),
        ("expand { shape: ['x[2]', '3'] }", ROW, "has no axis 2"),
        ("full { shape: '1 / (2 - 2)' }", {}, "divides by 0"),
        ("full { shape: '4611686018427387904 * 2' }", {}, "overflows"),
        ("full { shape: '(1 + ' }", {}, "ends too soon"),
        ("full { shape: '1.5' }", {}, 'from ".5" on'),
        pytest.param(f"full {{ shape: '{'(' * 999}1{')' * 999}' }}", {}, "not a size", id="deep"),
    ],
)
def test_what_cannot_be_computed_is_refused(run, op, inputs, message):
    with refused("INVALID_ARGUMENT", message):
        run(op, **inputs)
