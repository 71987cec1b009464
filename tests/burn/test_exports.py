"""Exported models give Burn's numbers, at sizes other than their samples'."""

import shutil

import numpy as np
import pytest
from kiln_testing.models.burn_models import BurnModel
from kiln_testing.models.traced import burn_cases
from kiln_testing.programs import EXAMPLES, succeeded
from kiln_testing.protocol import ROOT, models_pb2, refused
from kiln_testing.reference import read_safetensors

CASES = succeeded(burn_cases("list")).split()
MODELS = [c for c in CASES if not c.startswith(("sizes_", "layer_", "activation_", "primitive_"))]
ENCODER = {"d_model": 16, "n_heads": 4, "norm_first": True, "quiet_softmax": False}
VOCODER = {"mels": 5, "rates": [4, 2], "kernels": [3, 7], "dilations": [1, 3]}
BY_HAND = {
    "digits": (EXAMPLES / "digits/1/model.pbtxt").read_text(),
    "encoder": BurnModel("encoder", ENCODER | {"norm_first": False}).manifest(masks=("mask_pad",)),
    "classifier": BurnModel("topics", {"encoder": ENCODER}).manifest(),
    "quiet_classifier": BurnModel(
        "topics", {"encoder": ENCODER | {"quiet_softmax": True}}
    ).manifest(),
    "vocoder": BurnModel("vocoder", VOCODER).manifest(),
}


def describe(server, model, **fields):
    return server.models.Describe(models_pb2.DescribeRequest(model=model, **fields))


def assert_matches(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-6
        )
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[] if case in MODELS or "sizes_" in case else [pytest.mark.slow])
        for case in CASES
    ],
)
def test_an_export_matches_burn(case, export, serve):
    repository = export(case)
    server = serve("--models", repository)
    listed = server.models.List(models_pb2.ListRequest()).models
    assert [(model.name, model.error) for model in listed if model.error] == []
    free = describe(server, "free")
    examples = sorted(repository.glob("fixed*/1/example.safetensors"))
    assert len(examples) == 4
    for example in map(read_safetensors, examples):
        inputs = {tensor.name: example.pop(tensor.name) for tensor in free.inputs}
        outputs = server.infer("free", inputs)
        assert outputs.keys() == example.keys()
        for name, expected in example.items():
            assert_matches(outputs[name], expected)
    if case in MODELS:
        # It would warn of an unused weight, and of an axis `batch` that it cannot batch along.
        assert list(free.warnings) == []


def test_the_exported_digits_reads_what_the_published_one_does(export, serve):
    case = np.load(ROOT / "tests/data/models/digits/case.npz")
    answer = serve("--models", export("digits")).infer("free", {"image": case["image"]})
    assert_matches(answer["probabilities"], case["expected probabilities"])


@pytest.mark.parametrize("case", BY_HAND)
def test_a_trace_runs_no_more_steps_than_a_manifest_written_by_hand(case, export, serve):
    repository = export(case)
    shutil.copytree(repository / "free", repository / "by_hand")
    (repository / "by_hand/1/model.pbtxt").write_text(BY_HAND[case])
    server = serve("--models", repository)
    copies_nothing = {"reshape", "flatten", "squeeze", "unsqueeze"}
    traced, by_hand = (
        sorted(
            step.op
            for step in describe(server, model, plan=True).steps
            if step.op not in copies_nothing
        )
        for model in ("free", "by_hand")
    )
    assert traced == by_hand


@pytest.mark.parametrize(
    ("case", "shape", "axis"),
    [
        ("sizes_looked_up", (1, 2), "length"),
        ("sizes_looked_up", (1, 201), "length"),
        ("sizes_table", (1, 131073), "length"),
        ("unet", (1, 1, 8, 10), "width"),
        ("speech_encoder", (1, 5, 801), "frames"),
    ],
)
def test_the_server_refuses_a_size_beyond_those_traced(case, shape, axis, export, serve):
    server = serve("--models", export(case))
    with refused("INVALID_ARGUMENT", axis):
        server.infer("free", {"x": np.zeros(shape, np.float32)})


def test_a_version_whose_weights_are_not_its_own_does_not_load(export, serve):
    repository = export("layer_prelu")
    shutil.copy(export("layer_prelu_shared") / "free/1/model.bpk", repository / "free/1")
    listed = serve("--models", repository).models.List(models_pb2.ListRequest()).models
    (error,) = (model.error for model in listed if model.error)
    assert "example" in error


# A trace spells these out in primitives, so no export runs the op itself.
ONE_OP = {
    "activation_relu6": "relu6 {}",
    "activation_hardtanh": "hardtanh { min_val: -2 max_val: 1.5 }",
    "activation_tanhshrink": "tanhshrink {}",
    "activation_elu": "elu { alpha: 0.7 }",
    "activation_celu": "celu { alpha: 0.7 }",
    "activation_selu": "selu {}",
    "activation_mish": "mish {}",
    "activation_softplus": "softplus { beta: 3 }",
    "activation_softsign": "softsign {}",
    "activation_hard_shrink": "hard_shrink { lambda: 1 }",
    "activation_soft_shrink": "soft_shrink { lambda: 1 }",
    "activation_shrink": "shrink { lambda: 1 bias: 0.25 }",
    "activation_threshold": "threshold { threshold: 0.5 value: -3 }",
    "activation_thresholded_relu": "thresholded_relu { alpha: 0.5 }",
    "layer_rotary_encoding": "rotary_encoding { theta: 100 }",
    "layer_interpolate1d_nearest": "interpolate1d { mode: NEAREST scale_factor: 1.5 }",
    "layer_interpolate1d_linear_aligned": "interpolate1d { mode: LINEAR scale_factor: 1.5 }",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_OP)
def test_an_op_that_no_export_runs_matches_burn(case, export, serve):
    repository = export(case)
    manifest = repository / "free/1/model.pbtxt"
    declared = manifest.read_text().partition("\noutput ")[0]
    # The cases scale an activation's input, to reach its tails.
    scale = 4 if case.startswith("activation_") else 1
    manifest.write_text(f"""{declared}
        output {{ name: "y" }}
        node {{ op {{ mul {{ scalar: {scale} }} }} }}
        node {{ name: "y" op {{ {ONE_OP[case]} }} }}""")
    server = serve("--models", repository)
    examples = sorted(repository.glob("fixed*/1/example.safetensors"))
    assert len(examples) == 4
    for example in map(read_safetensors, examples):
        assert_matches(server.infer("free", {"x": example["x"]})["y"], example["y"])
