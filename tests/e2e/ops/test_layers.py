"""Recurrent layers, 3-D and transposed convolutions, interpolation, rotary encoding and the rarer
activations, against PyTorch's values and float64 formulas."""

import itertools

import numpy as np
import pytest
from kiln_testing.programs import Server
from kiln_testing.protocol import ROOT, refused
from kiln_testing.reference import assert_close, read_safetensors

PYTORCH = ROOT / "tests/data/layers/pytorch.safetensors"
RECORDED = read_safetensors(PYTORCH)
MODULES = {
    "lstm": "layout: PYTORCH",
    "bi_lstm": "layout: PYTORCH num_layers: 3 batch_first: false",
    "gru": "layout: PYTORCH",
    "bi_gru": "layout: PYTORCH",
    "rnn": "layout: PYTORCH batch_first: false hidden_activation { kind: RELU }",
    "bi_rnn": "layout: PYTORCH",
    "conv3d": "stride: [1, 2, 1] padding: [1, 0, 2] dilation: [2, 1, 1] groups: 2",
    "conv_transpose2d": "stride: [3, 2] padding: [2, 1] padding_out: [2, 0] dilation: [1, 2] "
    "groups: 2",
    "conv_transpose3d": "stride: 2 padding: 1 padding_out: 1",
    "prelu": "",
}
ATTRIBUTES = {
    "elu": "alpha: 0.7",
    "celu": "alpha: 0.7",
    "softplus": "beta: 2 threshold: 4",
    "hard_sigmoid": f"alpha: {1 / 6}",
    "hardtanh": "min_val: -2 max_val: 0.5",
    "soft_shrink": "lambda: 1.5",
    "threshold": "threshold: 0.5 value: -3",
}


@pytest.fixture(scope="module")
def host():
    started = Server("--models", PYTORCH, "--threads", 2, "--threads-per-request", 2)
    try:
        yield started.connect()
    finally:
        started.stop()


@pytest.fixture
def normal(rng):
    return lambda *shape: (rng.standard_normal(shape) / 2).astype(np.float32)


def under(prefix):
    return {k.removeprefix(prefix): v for k, v in RECORDED.items() if k.startswith(prefix)}


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


@pytest.mark.parametrize("op", MODULES)
def test_a_module_of_pytorchs_binds_by_its_names_and_gives_its_values(host, op):
    outputs = host.execute(f"{op} {{ {MODULES[op]} }}", under(f"in.{op}."), f"pytorch:{op}")
    expected = under(f"out.{op}.")
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        assert_close(output, expected[name])


@pytest.mark.parametrize("op", ["conv3d", "conv_transpose2d", "conv_transpose3d", "prelu"])
def test_channels_last_gives_the_same(host, op):
    x = np.moveaxis(RECORDED[f"in.{op}.x"], 1, -1)
    y = host.execute(f"{op} {{ {MODULES[op]} channels_last: true }}", {"x": x}, f"pytorch:{op}")
    assert_close(np.moveaxis(y["y"], -1, 1), RECORDED[f"out.{op}.y"])


@pytest.mark.parametrize("op", under("out.edges."))
def test_an_activation_gives_pytorchs_values_nan_and_infinities(host, op):
    y = host.execute(f"{op} {{ {ATTRIBUTES.get(op, '')} }}", {"x": RECORDED["in.edges"]})["y"]
    np.testing.assert_allclose(y, RECORDED[f"out.edges.{op}"], rtol=2e-6, atol=3e-7)


def test_the_activations_that_pytorch_lacks(host):
    x = np.float32([-2, -1, -0.5, 0, 1, 1.5, np.nan])
    shrunk = host.execute("shrink { lambda: 1 bias: 0.25 }", {"x": x})["y"]
    np.testing.assert_array_equal(shrunk, [-1.75, 0, 0, 0, 0, 1.25, np.nan])
    cut = host.execute("thresholded_relu {}", {"x": x})["y"]
    np.testing.assert_array_equal(cut, [0, 0, 0, 0, 0, 1.5, np.nan])
    assert_close(host.execute("hard_sigmoid {}", {"x": [-3, 1, 3]})["y"], [0, 0.7, 1])


@pytest.mark.parametrize("case", under("out.image."))
def test_interpolation_gives_pytorchs_values(host, case):
    mode, aligned = case.split(".")
    x, expected = RECORDED["in.image"], RECORDED[f"out.image.{case}"]
    options = f"mode: {mode} align_corners: {aligned}"
    op = f"interpolate2d {{ {options} output_size: ['13', 'x[1]'] }}"
    assert_close(host.execute(op, {"x": x})["y"], expected)
    op = f"interpolate2d {{ {options} scale_factor: [2.7, 0.4] channels_last: true }}"
    y = host.execute(op, {"x": np.moveaxis(x, 1, -1)})["y"]
    assert_close(np.moveaxis(y, -1, 1), expected)


@pytest.mark.parametrize("mode", ["NEAREST", "LINEAR", "CUBIC", "LANCZOS"])
def test_interpolation_to_a_far_shorter_row_is_one_axis_after_the_other(host, rng, mode):
    x = rng.standard_normal((1, 2, 5, 200), np.float32)
    options = f"mode: {mode} align_corners: false"
    tall = host.execute(f"interpolate2d {{ {options} output_size: ['9', '200'] }}", {"x": x})["y"]
    expected = host.execute(f"interpolate1d {{ {options} output_size: '3' }}", {"x": tall[0]})["y"]
    op = f"interpolate2d {{ {options} output_size: ['9', '3'] }}"
    assert_close(host.execute(op, {"x": x})["y"][0], expected)
    op = f"interpolate2d {{ {options} output_size: ['9', '3'] channels_last: true }}"
    y = host.execute(op, {"x": np.moveaxis(x, 1, -1)})["y"]
    assert_close(np.moveaxis(y, -1, 1)[0], expected)


@pytest.mark.parametrize("aligned", [False, True])
def test_lanczos_leaves_out_the_taps_beyond_the_edge(host, normal, aligned):
    x = normal(2, 3, 9)
    places = np.arange(20) * 8 / 19 if aligned else (np.arange(20) + 0.5) * 9 / 20 - 0.5
    distances = places - np.arange(9)[:, None]
    weights = np.sinc(distances) * np.sinc(distances / 3) * (abs(distances) < 3)
    op = f"interpolate1d {{ output_size: '20' mode: LANCZOS align_corners: {aligned} }}"
    assert_close(host.execute(op, {"x": x})["y"], x @ (weights / weights.sum(0)))


def test_a_convolution_of_many_blocks_applies_its_fusion(host, normal):
    x, weight, bias = normal(3, 5, 9, 12, 14), normal(7, 5, 2, 3, 3), normal(7)
    padded = np.pad(sigmoid(x.astype(float)), [(0, 0), (0, 0), (0, 1), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3, 3), (2, 3, 4))
    plain = np.einsum("ncdhwijk,ocijk->nodhw", windows, weight) + bias[:, None, None, None]
    residual = normal(*plain.shape)
    fusion = "fusion { before { kind: SIGMOID } residual: true after { kind: TANH } }"
    tensors = {"x": x, "weight": weight, "bias": bias, "residual": residual}
    for padding in ("padding_same: true", "padding: [0, 1, 1, 1, 1, 1]"):
        y = host.execute(f"conv3d {{ {padding} {fusion} }}", tensors)["y"]
        assert_close(y, np.tanh(plain + residual))


def gate_weights(normal, gates, inputs, units):
    return {
        f"{gate}.{side}_transform.{kind}": normal(*([depth] * (kind == "weight")), units)
        for gate, (side, depth), kind in itertools.product(
            gates, [("input", inputs), ("hidden", units)], ["weight", "bias"]
        )
    }


def transform(weights, gate, side, value):
    return (
        value @ weights[f"{gate}.{side}_transform.weight"]
        + weights[f"{gate}.{side}_transform.bias"]
    )


@pytest.mark.parametrize("reset_after", [True, False])
def test_burns_gru(host, normal, reset_after):
    weights = gate_weights(normal, ["update_gate", "reset_gate", "new_gate"], 4, 19)
    x, hidden, steps = normal(3, 7, 4), np.zeros((3, 19)), []
    for step in x.swapaxes(0, 1)[::-1]:
        update, reset = (
            sigmoid(
                transform(weights, gate, "input", step) + transform(weights, gate, "hidden", hidden)
            )
            for gate in ("update_gate", "reset_gate")
        )
        if reset_after:
            product = reset * transform(weights, "new_gate", "hidden", hidden)
        else:
            product = transform(weights, "new_gate", "hidden", reset * hidden)
        new = np.tanh(transform(weights, "new_gate", "input", step) + product)
        hidden = np.clip(new * (1 - update) + update * hidden, -0.5, 0.5)
        steps.append(hidden)
    op = f"gru {{ reset_after: {reset_after} reverse: true clip: 0.5 }}"
    outputs = host.execute(op, {"x": x} | weights)
    assert_close(outputs["y"], np.stack(steps[::-1], 1))
    assert_close(outputs["hidden"], hidden)


def test_burns_lstm_with_every_option(host, normal):
    gates = ["input_gate", "output_gate", "cell_gate"]
    weights = gate_weights(normal, gates, 4, 6)
    x, hidden, cell = normal(2, 5, 4), np.zeros((2, 6)), np.zeros((2, 6))
    for step in x.swapaxes(0, 1):
        opened, shown, new = (
            transform(weights, gate, "input", step) + transform(weights, gate, "hidden", hidden)
            for gate in gates
        )
        cell = (1 - np.tanh(opened)) * cell + np.tanh(opened) * np.maximum(new, 0)
        cell = np.clip(cell, -0.3, 0.3)
        hidden = np.tanh(shown) * sigmoid(cell)
    op = """lstm { input_forget: true clip: 0.3 gate_activation { kind: TANH }
                   cell_activation { kind: RELU } hidden_activation { kind: SIGMOID } }"""
    outputs = host.execute(op, {"x": x} | weights)
    assert_close(outputs["cell"], cell)
    assert_close(outputs["y"][:, -1], hidden)


def test_an_empty_sequence_leaves_the_states_and_an_empty_batch_has_none(host):
    inputs = under("in.bi_gru.")
    op = "bi_gru { layout: PYTORCH }"
    outputs = host.execute(op, inputs | {"x": inputs["x"][:, :0]}, "pytorch:bi_gru")
    np.testing.assert_array_equal(outputs["hidden"], inputs["hidden"])
    assert host.execute(op, {"x": inputs["x"][:0]}, "pytorch:bi_gru")["y"].shape == (0, 4, 10)


def test_rotary_encoding_turns_pairs(host, normal):
    x = normal(2, 3, 5, 8)
    turns = np.exp(1j * np.outer(np.arange(4, 9), 50.0 ** (-np.arange(4) / 4)))
    y = host.execute("rotary_encoding { theta: 50 start: 4 max_sequence_length: 9 }", {"x": x})["y"]
    assert_close(y, (x.view(np.complex64) * turns).view(np.float64))


def test_the_layers_of_a_recurrent_module_must_fit_each_other(host):
    op, x, weights = "lstm { layout: PYTORCH }", {"x": RECORDED["in.lstm.x"]}, under("lstm.")
    with refused("INVALID_ARGUMENT", "num_layers is 1, but the weights have 2"):
        host.execute("lstm { layout: PYTORCH num_layers: 1 }", x, "pytorch:lstm")
    with refused("INVALID_ARGUMENT", "weight_ih_l1 must be floats [20, 5], but is FP32 [20, 6]"):
        host.execute(op, x | weights | {"weight_ih_l1": weights["weight_ih_l0"]})
    with refused("INVALID_ARGUMENT", "weight_ih_l2 is missing"):
        host.execute(op, x | weights | {"weight_ih_l3": weights["weight_ih_l1"]})
    with refused("INVALID_ARGUMENT", "hidden must be FP32 [2, 3, 5]"):
        host.execute(op, x | weights | {"hidden": np.zeros((3, 5), np.float32)})


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("conv3d {}", {"x": (1, 1, 1, 1, 1), "weight": (1, 1, 2, 1, 1)}, "is too short"),
        ("conv3d { stride: [1, 1] }", {"x": (1,) * 5, "weight": (1,) * 5}, "for each spatial axis"),
        ("conv3d {}", {"x": (1, 2, 1, 1, 1), "weight": (1,) * 5}, "has 2 channels"),
        ("conv_transpose2d { padding: 1 }", {"x": (1,) * 4, "weight": (1,) * 4}, "is too short"),
        ("conv_transpose2d { groups: 2 }", {"x": (1,) * 4, "weight": (1,) * 4}, "does not divide"),
        (
            "conv_transpose2d { stride: 1000000000 }",
            {"x": (1, 1, 9, 9), "weight": (1,) * 4},
            "overflows",
        ),
        ("interpolate1d {}", {"x": (1, 1, 1)}, "either output_size or scale_factor"),
        ("interpolate1d { scale_factor: -1 }", {"x": (1, 1, 1)}, "above 0"),
        ("interpolate1d { scale_factor: 1e30 }", {"x": (1, 1, 1)}, "overflows"),
        ("interpolate1d { output_size: '2' }", {"x": (1, 1, 0)}, "is empty"),
        ("prelu {}", {"x": (1, 3), "alpha": (2,)}, "one for each channel"),
        ("rotary_encoding {}", {"x": (1, 3)}, "must be even"),
        ("rotary_encoding { max_sequence_length: 2 }", {"x": (3, 2)}, "too long"),
        ("celu { alpha: 0 }", {"x": (1,)}, "alpha must not be 0"),
        ("elu { alpha: nan }", {"x": (1,)}, "alpha must be a number"),
        ("hardtanh { min_val: 2 }", {"x": (1,)}, "above max_val"),
        ("threshold { value: 1 }", {"x": (1,)}, "are required"),
    ],
)
def test_what_cannot_be_computed_is_refused(host, normal, op, shapes, message):
    with refused("INVALID_ARGUMENT", message):
        host.execute(op, {name: normal(*shape) for name, shape in shapes.items()})


def test_a_masked_tap_hides_a_large_input(server):
    x = np.ones((1, 16, 2), np.float32)
    x[..., 1] = 1e9
    weight = np.zeros((16, 16, 2), np.float32)
    weight[..., 0] = 1
    y = server.execute("conv1d {}", {"x": x, "weight": weight})["y"]
    np.testing.assert_array_equal(y, np.full((1, 16, 1), 16))


def test_a_tap_that_is_masked_in_one_channel_hides_a_large_input(server):
    x = np.ones((1, 16, 2), np.float32)
    x[0, 3, 1] = 1e9
    weight = np.ones((16, 16, 2), np.float32)
    weight[:, 3, 1] = 0
    y = server.execute("conv1d {}", {"x": x, "weight": weight})["y"]
    np.testing.assert_array_equal(y, np.full((1, 16, 1), 31))
