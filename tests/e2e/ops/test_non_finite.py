"""NaNs and infinities land where the float64 formulas put them, with the passes and without."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import pytest
from kiln_testing.programs import Server
from kiln_testing.protocol import models_pb2
from kiln_testing.reference import conv_transpose1d, write_safetensors

INF, NAN = np.inf, np.nan
ERFC = np.vectorize(math.erfc)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def leaky(slope):
    attribute = f"negative_slope: {slope}"
    return (
        f"leaky_relu {{ {attribute} }}",
        f"LEAKY_RELU {attribute}",
        lambda x: np.where(x > 0, x, slope * x),
    )


# Each as an op, as a fusion's kind, and as a formula.
ACTIVATIONS = [
    ("relu {}", "RELU", lambda x: np.maximum(x, 0)),
    *map(leaky, (0.25, 0, -0.5)),
    ("gelu {}", "GELU", lambda x: x * ERFC(-x / math.sqrt(2)) / 2),
    (
        "gelu { approximate: true }",
        "GELU_APPROXIMATE",
        lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    ),
    ("silu {}", "SILU", lambda x: x * sigmoid(x)),
    ("tanh {}", "TANH", np.tanh),
    ("sigmoid {}", "SIGMOID", sigmoid),
]
IDENTITY = ("", "KIND_UNSPECIFIED", lambda x: x)


def convolve(x, weight, stride=1, padding=0, groups=1):
    axes = x.ndim - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * axes)
    windows = np.lib.stride_tricks.sliding_window_view(
        padded, weight.shape[2:], range(2, 2 + axes)
    )[:, :, *[slice(None, None, stride)] * axes]
    formula = "nchk,ock->noh" if axes == 1 else "nchwkl,ockl->nohw"
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum(formula, *part) for part in parts], 1)


@dataclass
class Layer:
    """One whose output has its channels on axis 1."""

    kind: str
    x: tuple[int, ...]
    weight: tuple[int, ...]
    attributes: dict[str, int] = field(default_factory=dict)

    def op(self, more=""):
        written = " ".join(f"{name}: {value}" for name, value in self.attributes.items())
        return f"{self.kind} {{ {written} {more} }}"

    def tensors(self, rng):
        """Finite, and exact in BF16. Some weights are 0, which makes a NaN of an infinity."""
        x = rng.integers(-16, 17, self.x) / 8
        weight = rng.integers(-8, 9, self.weight) / 64
        y = self.product(x, weight)
        bias, residual = rng.standard_normal(y.shape[1]), rng.standard_normal(y.shape)
        named = {"x": x, "weight": weight, "bias": bias, "residual": residual}
        return {name: array.astype(np.float32) for name, array in named.items()}

    def product(self, x, weight):
        x, weight = x.astype(np.float64), weight.astype(np.float64)
        if self.kind == "linear":
            return np.einsum("ni,io->no", x, weight)
        formula = conv_transpose1d if self.kind == "conv_transpose1d" else convolve
        return formula(x, weight, **self.attributes)

    def per_channel(self, vector):
        return vector.reshape(-1, *[1] * (len(self.x) - 2))

    def formula(self, x, weight, bias):
        return self.product(x, weight) + self.per_channel(bias)


LAYERS = {
    "linear": Layer("linear", (13, 33), (33, 70)),
    "linear to one": Layer("linear", (9, 5), (5, 1)),
    "linear of strips": Layer("linear", (37, 401), (401, 130)),
    "sliding": Layer("conv1d", (2, 9, 48), (17, 9, 3), {"padding": 1}),
    "sliding in pairs": Layer("conv1d", (2, 10, 30), (8, 10, 3), {"padding": 2}),
    "paired": Layer("conv1d", (2, 17, 31), (18, 17, 3), {"padding": 1}),
    "few outputs": Layer("conv2d", (2, 8, 6, 7), (3, 8, 3, 3), {"padding": 1}),
    "gathered": Layer("conv2d", (1, 65, 4, 5), (66, 65, 2, 2), {"padding": 1}),
    "strided": Layer("conv1d", (2, 3, 41), (5, 3, 4), {"stride": 3, "padding": 2}),
    "pointwise": Layer("conv2d", (2, 7, 4, 6), (20, 7, 1, 1)),
    "narrow": Layer("conv2d", (2, 3, 9, 8), (10, 3, 3, 3), {"padding": 1}),
    "panels": Layer("conv1d", (1, 3, 19), (1030, 3, 1)),
    "groups": Layer("conv2d", (2, 6, 7, 7), (4, 3, 3, 3), {"padding": 1, "groups": 2}),
    "depthwise": Layer("conv2d", (2, 19, 6, 5), (19, 1, 3, 3), {"padding": 1, "groups": 19}),
    "winograd": Layer("conv2d", (2, 32, 5, 7), (128, 32, 3, 3), {"padding": 1}),
    "narrow winograd": Layer("conv2d", (2, 16, 11, 9), (24, 16, 3, 3), {"padding": 1}),
    "winograd of blocks": Layer("conv2d", (1, 96, 17, 17), (32, 96, 3, 3)),
    "polyphase": Layer("conv_transpose1d", (2, 9, 11), (9, 5, 4), {"stride": 2, "padding": 1}),
    "paired polyphase": Layer(
        "conv_transpose1d", (2, 16, 11), (16, 9, 4), {"stride": 2, "padding": 1}
    ),
    "transposed": Layer("conv_transpose1d", (2, 4, 11), (4, 3, 3), {"stride": 2, "groups": 2}),
}


def spoiled(rng, array, values=(NAN, INF, -INF, INF, -INF)):
    array = array.copy()
    count = min(len(values), array.size)
    array.flat[rng.choice(array.size, count, replace=False)] = values[:count]
    return array


def check(actual, expected, tolerance, context):
    """Infinities must agree in sign as well."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance, equal_nan=True, err_msg=str(context)
    )


@pytest.fixture(scope="module", params=["ALL FP32", "ALL BF16", "AVX2 FP32", "SSE41 FP32"])
def cpu(request):
    """A server on each instruction set, with a precision to ask of it."""
    isa, precision = request.param.split()
    server = Server(env={"ONEDNN_MAX_CPU_ISA": isa, "KILN_EMULATE_BF16": 1})
    server.precision = precision
    try:
        yield server.connect()
    finally:
        server.stop()


def check_fusion(server, layer, tensors, before, after):
    x, weight, bias, residual = (
        tensors[name].astype(np.float64) for name in ("x", "weight", "bias", "residual")
    )
    expected = after[2](layer.formula(before[2](x), weight, bias) + residual)
    fusion = (
        f"fusion {{ before {{ kind: {before[1]} }} after {{ kind: {after[1]} }} "
        f"residual: true precision: {server.precision} }}"
    )
    tolerance = 1e-4 if server.precision == "FP32" else 3e-2
    check(server.execute(layer.op(fusion), tensors)["y"], expected, tolerance, fusion)
    if layer.kind != "linear":
        moved = {name: np.moveaxis(tensors[name], 1, -1).copy() for name in ("x", "residual")}
        y = server.execute(layer.op(f"{fusion} channels_last: true"), tensors | moved)["y"]
        check(np.moveaxis(y, -1, 1), expected, tolerance, f"{fusion}, channels last")


@pytest.mark.parametrize("name", LAYERS)
def test_a_stated_fusion_follows_its_formula(cpu, rng, name):
    layer = LAYERS[name]
    tensors = layer.tensors(rng)
    for activation in ACTIVATIONS:
        inputs = {name: spoiled(rng, tensors[name]) for name in ("x", "residual")}
        check_fusion(cpu, layer, tensors | inputs, activation, IDENTITY)
        check_fusion(cpu, layer, tensors | inputs, IDENTITY, activation)


@pytest.mark.parametrize("name", LAYERS)
def test_weights_that_are_not_finite_follow_the_formula(cpu, rng, name):
    layer = LAYERS[name]
    tensors = layer.tensors(rng)
    relu, slanted, tanh = ACTIVATIONS[0], ACTIVATIONS[1], ACTIVATIONS[-2]
    for port, before, after in [
        ("weight", IDENTITY, IDENTITY),
        ("weight", relu, tanh),
        ("weight", slanted, relu),
        ("bias", IDENTITY, relu),
    ]:
        weights = {port: spoiled(rng, tensors[port], (INF, -INF, NAN))}
        check_fusion(cpu, layer, tensors | weights, before, after)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_winograd_keeps_an_infinity_at_every_place_in_a_tile(cpu, dtype):
    x = np.zeros((25, 32, 5, 5), dtype)
    for place in range(25):
        x[place, place, place // 5, place % 5] = INF if place % 2 else -INF
    weight = np.ones((32, 32, 3, 3), np.float32)
    y = cpu.execute("conv2d { padding: 1 }", {"x": x, "weight": weight})["y"]
    np.testing.assert_array_equal(y.astype(float), convolve(x.astype(float), weight, padding=1))


def node(op, name, **inputs):
    wires = "".join(f' inputs {{ key: "{key}" value: "{value}" }}' for key, value in inputs.items())
    weights = f'weights: "{name}"' if name in ("layer", "norm") else ""
    return f'node {{ name: "{name}" {weights} op {{ {op} }}{wires} }}\n'


def write_model(folder, inputs, nodes, weights, precision="FP32"):
    write_safetensors(folder / "model.safetensors", weights)
    text = f'format: 1 record: "model.safetensors" layout: BURN precision: {precision}\n'
    for name, array in inputs.items():
        text += f'input {{ name: "{name}" dtype: FP32 shape: {list(array.shape)} }}\n'
    (folder / "model.pbtxt").write_text(text + 'output { name: "y" }\n' + "".join(nodes))


def write_block(folder, rng, layer, activation, precision, port):
    """A layer with all that fuses around it. Returns a request, and what it should give."""
    tensors = layer.tensors(rng)
    tensors[port] = spoiled(rng, tensors[port])
    inputs = {"x": tensors["x"], "skip": spoiled(rng, tensors["residual"])}
    channels = len(tensors["bias"])
    norm = {
        "gamma": np.resize([-1.5, 0, 0.5], channels),
        "beta": rng.standard_normal(channels),
        "running_mean": rng.standard_normal(channels),
        "running_var": rng.uniform(0.5, 2, channels),
    }
    weights = {f"layer.{name}": tensors[name] for name in ("weight", "bias")}
    weights |= {f"norm.{name}": values.astype(np.float32) for name, values in norm.items()}
    op, _, function = activation
    # A lone convolution would not be put channels-last.
    pool = f"max_pool{len(layer.x) - 2}d {{ kernel_size: 1 }}"
    nodes = [
        node("mul { scalar: 1 }" if layer.kind == "linear" else pool, "same", x="x"),
        node(op, "before"),
        node(layer.op(), "layer"),
        node("batch_norm {}", "norm"),
        node("div { scalar: -2 }", "halved"),
        node("add {}", "sum", other="skip"),
        node(op, "y"),
    ]
    write_model(folder, inputs, nodes, weights, precision)

    gamma, beta, mean, variance = map(layer.per_channel, norm.values())
    y = layer.formula(function(inputs["x"].astype(float)), tensors["weight"], tensors["bias"])
    y = (y - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    return inputs, function(y / -2 + inputs["skip"])


def steps_of(server, model):
    plan = server.models.Describe(models_pb2.DescribeRequest(model=model, plan=True)).steps
    return [step.op for step in plan]


@pytest.mark.parametrize("precision", ["FP32", "BF16"])
def test_the_passes_move_no_nan_or_infinity(serve, tmp_path, rng, precision):
    cases = {}
    for index, layer in enumerate(LAYERS.values()):
        choices = [*itertools.product(ACTIVATIONS, ["x"]), (ACTIVATIONS[1], "weight")]
        for choice, (activation, port) in enumerate(choices):
            name = f"m{index}_{choice}"
            cases[name] = write_block(tmp_path / name, rng, layer, activation, precision, port)
    for flags in ([], ["--no-passes"]):
        server = serve("--models", tmp_path, *flags, env={"KILN_EMULATE_BF16": 1})
        for name, (inputs, expected) in cases.items():
            assert ("batch_norm" in steps_of(server, name)) == bool(flags)
            y = server.infer(name, inputs)["y"]
            check(y, expected, 1e-4 if precision == "FP32" else 5e-2, [name, *flags])


def test_the_passes_move_none_in_int8(serve, tmp_path, rng):
    cases = {
        f"m{index}": write_block(tmp_path / f"m{index}", rng, LAYERS["linear"], each, "INT8", "x")
        for index, each in enumerate(ACTIVATIONS)
    }
    fused, plain = serve("--models", tmp_path), serve("--models", tmp_path, "--no-passes")
    for name, (inputs, formula) in cases.items():
        y = fused.infer(name, inputs)["y"]
        check(y, plain.infer(name, inputs)["y"], 1e-2, name)
        # A row that has no finite range is all NaNs.
        assert np.isnan(y[np.isnan(formula)]).all()
        check(y[~np.isnan(y)], formula[~np.isnan(y)], 0.1, name)


@pytest.mark.parametrize(
    ("weight", "bias", "scalar", "x", "expected"),
    [
        (1, 0, 0, INF, NAN),
        (1, 0, -2, INF, -INF),
        (INF, 0, 0, 1, NAN),
        # Folded, these weights would be 0 and infinite, and this bias infinite.
        (2.0**-100, 0, 2.0**-100, INF, INF),
        (2.0**100, 0, 2.0**100, 0, 0),
        (1, 2.0**100, 2.0**100, -INF, -INF),
    ],
)
def test_a_scale_is_folded_only_if_the_weights_survive(
    serve, tmp_path, weight, bias, scalar, x, expected
):
    inputs = {"x": np.float32([[x]])}
    nodes = [node("linear {}", "layer"), node(f"mul {{ scalar: {scalar} }}", "y")]
    weights = {"layer.weight": np.float32([[weight]]), "layer.bias": np.float32([bias])}
    write_model(tmp_path / "m", inputs, nodes, weights)
    np.testing.assert_array_equal(serve("--models", tmp_path).infer("m", inputs)["y"], [[expected]])


def test_an_image_of_nans_is_no_digit(server):
    images = np.zeros((2, 8, 8), np.float32)
    images[0] = NAN
    probabilities = server.infer("digits", {"image": images})["probabilities"]
    assert np.isnan(probabilities[0]).all()
    assert probabilities[1].sum() == pytest.approx(1)
