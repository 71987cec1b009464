"""What a version must prove before it serves: its sizes, its example, and kiln-server --check."""

import shutil

import numpy as np
import pytest
from kiln_testing.cases import MODELS, read_case
from kiln_testing.operating import X, files_of, tree
from kiln_testing.programs import BIN, EXAMPLES, assert_failed, run, succeeded
from kiln_testing.protocol import models_pb2, refused
from kiln_testing.reference import (
    SHIFT_MANIFEST,
    assert_close,
    layer_norm,
    read_safetensors,
    write_safetensors,
    write_shift_model,
)
from kiln_testing.tuning import Run

VOCODER = MODELS / "burn/vocoder"
WITH_EXAMPLE = SHIFT_MANIFEST + 'example: "example.safetensors"\n'
Y = np.float32(layer_norm(X) + 2)
SIGNAL = 'input { name: "x" dtype: FP32 shape: [-1, 2, -1] }'
IMAGE = 'input { name: "x" dtype: FP32 shape: [-1, 2, -1, -1] }'
WEIGHTS = {"up": (2, 2, 4), "odd": (7, 1), "wide": (2000, 1), "table": (4, 2)}


def check(path, *flags):
    return run(BIN / "kiln-server", "--check", "--models", path, *flags)


def assert_check_fails(path, *parts):
    finished = check(path)
    assert finished.returncode == 1, finished
    for part in parts:
        assert part in finished.stderr


def with_example(folder, tensors, manifest=WITH_EXAMPLE):
    write_safetensors(folder / "example.safetensors", tensors)
    return write_shift_model(folder, 2, manifest)


def node(op, name="", weights="", **inputs):
    wires = " ".join(f'inputs {{ key: "{key}" value: "{value}" }}' for key, value in inputs.items())
    return f'node {{ name: "{name}" weights: "{weights}" op {{ {op} }} {wires} }}\n'


def write_graph(folder, inputs, nodes):
    tensors = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in WEIGHTS.items()}
    write_safetensors(folder / "w.safetensors", tensors)
    head = f'format: 1 record: "w.safetensors" layout: BURN {inputs} output {{ name: "y" }}\n'
    (folder / "model.pbtxt").write_text(head + "".join(nodes))
    return folder


HALVE = node("max_pool1d { kernel_size: 2 }")
DOUBLE = node("conv_transpose1d { stride: 2 padding: 1 }", weights="up")
ODD = node("conv_transpose1d { stride: 2 padding: 1 padding_out: 1 }", "odd", "up")
SHORTEN = node("slice { dim: 2 end: -1 }", x="x")
PAIRS = "reshape { shape: [0, 0, -1, 2] }"
IDS = 'input {{ name: "x" dtype: INT64 shape: [-1, {}] }}'.format
POSITIONS = [node("positions {}"), node("embedding {}", weights="table")]


def test_a_vocoder_with_any_one_padding_changed_does_not_replace_the_good_one(operate):
    admin = operate()
    manifest = (VOCODER / "model.pbtxt").read_text()
    good = {"model.bpk": (VOCODER / "model.bpk").read_bytes(), "model.pbtxt": manifest.encode()}
    admin.upload("vocoder", good)
    lines = manifest.splitlines()
    residual = [index for index, line in enumerate(lines) if "branches" in line and "pad" in line]
    assert len(residual) == 16
    for index in residual:
        start, padding = lines[index].removesuffix(" } } }").rsplit(" ", 1)
        # The branch comes out shorter or longer than what it is added to.
        for change in (-1, 1):
            changed = [*lines[:index], f"{start} {int(padding) + change} }} }} }}"]
            bad = good | {"model.pbtxt": "\n".join(changed + lines[index + 1 :]).encode()}
            with refused("INVALID_ARGUMENT", "no input can run", "add"):
                admin.upload("vocoder", bad)
    assert admin.states("vocoder") == {1: "READY"}
    inputs, expected = read_case(VOCODER)
    assert_close(admin.server.infer("vocoder", inputs)["y"], expected["y"], 1e-4)


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        (SIGNAL, [node("slice { dim: 2 start: 1 }"), node("cat { dim: 1 }", x1="x")]),
        (SIGNAL, [HALVE, node("cat { dim: 1 }", x1="x")]),
        (SIGNAL, [ODD, node(PAIRS)]),
        (SIGNAL, [ODD, HALVE, DOUBLE, node("add {}", other="odd")]),
        (SIGNAL, [node(PAIRS, "even"), SHORTEN, node(PAIRS), node("cat { dim: 2 }", x1="even")]),
        (SIGNAL, [node("cat { dim: 2 }", x1="x"), node("linear {}", weights="odd")]),
        (IMAGE, [node("flatten {}"), node("linear {}", weights="odd")]),
        (IDS(5), POSITIONS),
    ],
)
def test_a_graph_whose_sizes_can_never_agree_does_not_load(tmp_path, inputs, nodes):
    assert_check_fails(write_graph(tmp_path / "m", inputs, nodes), "no input can run")


@pytest.mark.parametrize(
    ("inputs", "nodes", "shape"),
    [
        (SIGNAL, [node(PAIRS)], (1, 2, 4)),
        (SIGNAL, [HALVE, DOUBLE, node("cat { dim: 1 }", x1="x")], (1, 2, 6)),
        (SIGNAL, [node("reshape { shape: [0, 0, -1, 1000] }")], (1, 2, 3000)),
        (SIGNAL, [HALVE, node("flatten {}"), node("linear {}", weights="wide")], (1, 2, 2001)),
        (SIGNAL, [node("slice { dim: 2 start: 7 }"), node("add {}", other="x")], (1, 2, 8)),
        (SIGNAL, [node("slice { dim: 2 start: -900 }"), node("cat { dim: 1 }", x1="x")], (1, 2, 9)),
        (IMAGE, [node("flatten {}"), node("linear {}", weights="wide")], (1, 2, 8, 125)),
        (IDS(4), POSITIONS, (1, 4)),
    ],
)
def test_a_graph_that_takes_only_some_sizes_loads(serve, tmp_path, inputs, nodes, shape):
    server = serve("--models", write_graph(tmp_path / "m", inputs, nodes))
    x = np.ones(shape, np.int64 if "INT64" in inputs else np.float32)
    assert server.infer("m", {"x": x})["y"].size > 0


def test_a_node_that_never_runs_need_not_take_any_input(serve, tmp_path):
    nodes = [HALVE, node("cat { dim: 1 }", "unused", x1="x"), node("relu {}", x="x")]
    server = serve("--models", write_graph(tmp_path / "m", SIGNAL, nodes))
    assert server.infer("m", {"x": np.float32([[[-1, 2], [3, -4]]])})["y"].sum() == 5


def test_branches_that_agree_only_by_broadcasting_are_refused_unless_stored(serve, tmp_path):
    nodes = [node("slice { dim: 2 start: 1 }"), node("add {}", other="x")]
    folder, why = write_graph(tmp_path / "m", SIGNAL, nodes), "a size falls to 1"
    assert_check_fails(folder, why)
    server = serve("--models", folder)
    assert why in succeeded(server.kiln("models", "m"))
    y = server.infer("m", {"x": np.float32([[[1, 2], [3, 4]]])})["y"]
    assert y.tolist() == [[[3, 4], [7, 8]]]
    succeeded(check(write_graph(tmp_path / "fixed", SIGNAL.replace("-1]", "2]"), nodes)))


def test_a_version_that_fails_its_example_is_refused_and_the_old_one_carries_on(
    operate, repository, tmp_path
):
    admin = operate()
    wrong = Y.copy()
    wrong[1, 2] += 0.001
    files = files_of(with_example(tmp_path / "wrong", {"x": X, "y": wrong}))
    before = tree(repository)
    with refused("FAILED_PRECONDITION", 'output "y"', "off by 0.001", "at [1, 2]"):
        admin.upload("shift", files)
    assert tree(repository) == before
    shutil.copytree(tmp_path / "wrong", repository / "shift/2")
    with refused("FAILED_PRECONDITION", "example.safetensors"):
        admin.load()
    assert admin.answering() == 1
    with_example(repository / "shift/2", {"x": X, "y": np.float64(Y)})
    admin.load()
    assert admin.answering() == 2
    described = admin.server.models.Describe(models_pb2.DescribeRequest(model="shift", plan=True))
    assert described.steps[0].seconds > 0


@pytest.mark.parametrize(
    ("tensors", "why"),
    [
        ({"y": Y}, 'lacks the input "x"'),
        ({"x": X}, "proves nothing"),
        ({"x": X[:0], "y": Y[:0]}, "proves nothing"),
        ({"x": X, "Y": Y}, '"Y", but the model\'s inputs and outputs are x, y'),
        ({"x": np.float64(X), "y": Y}, "must be FP32"),
        ({"x": X, "y": Y[:1]}, "but the example has FP32 [1, 4]"),
        ({"x": X, "y": np.int32(Y)}, "but the example has INT32"),
        ({"x": X, "y": Y * np.nan}, "the example has nan"),
        ({"x": X * np.nan, "y": Y}, "nan, but the example has"),
    ],
)
def test_an_example_that_does_not_fit_says_why(tmp_path, tensors, why):
    assert_check_fails(with_example(tmp_path / "m", tensors), why)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("../example.safetensors", "beside the manifest"),
        ("model.safetensors", "another file"),
        ("absent.safetensors", "No such file"),
    ],
)
def test_an_example_is_a_file_of_its_own_beside_the_manifest(tmp_path, name, why):
    write_safetensors(tmp_path / "example.safetensors", {"x": X, "y": Y})
    manifest = f'{SHIFT_MANIFEST}example: "{name}"'
    assert_check_fails(write_shift_model(tmp_path / "m", 2, manifest), why)


def test_the_tolerance_follows_the_precision_but_not_for_a_draft(tmp_path, rng):
    x, weight = rng.normal(size=(2, 5, 64)).astype(np.float32)
    write_safetensors(tmp_path / "w.safetensors", {"weight": weight})

    def passes(settings, error):
        y = np.float64(x) @ weight.T
        y[0, 0] += error * np.abs(y).max()
        write_safetensors(tmp_path / "e.safetensors", {"x": x, "y": y})
        (tmp_path / "model.pbtxt").write_text(
            f'format: 1 record: "w.safetensors" example: "e.safetensors" {settings} '
            'layout: PYTORCH input { name: "x" dtype: FP32 shape: [-1, 64] } output { name: "y" }'
            + node("linear {}", weights=".")
        )
        return check(tmp_path).returncode == 0

    for settings, allowed, too_much in [
        ("", 5e-5, 2e-4),
        ("precision: BF16", 0.02, 0.08),
        ("precision: INT8", 0.05, 0.2),
        ("precision: INT8 draft: true", 5e-5, 2e-4),
    ]:
        assert passes(settings, allowed), settings
        assert not passes(settings, too_much), settings


def test_an_honest_example_that_8_bits_cannot_match_loads_with_a_warning(serve, tmp_path, rng):
    x, weight = rng.normal(size=(2, 1, 64))
    # The products nearly cancel, so their rounding errors are far larger than the result.
    x = np.float32(x - 0.9999 * (x @ weight.T) / (weight @ weight.T) * weight + 1e-3 * weight)
    weight = np.float32(weight)
    folder = tmp_path / "m"
    write_safetensors(folder / "w.safetensors", {"weight": weight})
    write_safetensors(folder / "e.safetensors", {"x": x, "y": np.float64(x) @ weight.T})
    (folder / "model.pbtxt").write_text(
        'format: 1 record: "w.safetensors" example: "e.safetensors" precision: INT8 '
        'layout: PYTORCH input { name: "x" dtype: FP32 shape: [-1, 64] } output { name: "y" }'
        + node("linear {}", weights=".")
    )
    assert "in FP32 it passes" in succeeded(serve("--models", folder).kiln("models", "m"))


def test_a_run_keeps_the_example_of_a_base_that_is_deleted(operate, repository):
    base = with_example(repository / "shift/2", {"x": X, "y": Y})
    write_shift_model(repository / "shift/3", 3)
    tuned = Run(operate(), version=2)
    shutil.rmtree(base)
    tuned.descend({"norm.beta": [1, -2, 3, 0]})
    published = tuned.publish()
    assert published.serving
    example = read_safetensors(repository / f"shift/{published.version}/example.safetensors")
    assert np.array_equal(example["x"], X)


def test_zeros_prove_nothing_of_a_draft(tmp_path):
    folder = with_example(tmp_path / "m", {"x": X, "y": 0 * Y}, WITH_EXAMPLE + "draft: true")
    assert_check_fails(folder, "prove nothing of a draft")


@pytest.mark.parametrize("draft", ["", "draft: true"])
def test_publishing_recomputes_the_examples_outputs(operate, repository, draft):
    with_example(repository / "shift/2", {"x": X, "y": Y}, WITH_EXAMPLE + draft)
    tuned = Run(operate())
    for version in (3, 4):
        tuned.descend({"norm.beta": [1, -2, 3, 0]})
        assert tuned.publish(keep=1).serving
        beta = read_safetensors(repository / f"shift/{version}/model.safetensors")["norm.beta"]
        example = read_safetensors(repository / f"shift/{version}/example.safetensors")
        assert np.abs(beta - 2).max() > 0.05
        assert np.array_equal(example["x"], X)
        assert_close(example["y"], layer_norm(X) + beta)
    succeeded(check(repository))


def test_training_does_not_turn_a_failed_example_into_a_passing_one(operate, repository):
    with_example(repository / "shift/2", {"x": X, "y": Y + 1})
    with refused("FAILED_PRECONDITION", 'output "y"'):
        Run(operate())


def test_check_loads_every_model_and_does_not_listen(server, repository):
    assert succeeded(check(EXAMPLES, "--address", server.address)) == "4 models load\n"
    write_shift_model(repository / "shift/2", 2, "format: 1")
    write_shift_model(repository / "worse", 2, "")
    assert_check_fails(repository, "version 2 did not load", "the check failed for shift, worse")


def test_check_fails_with_nothing_to_check(tmp_path):
    assert_check_fails(tmp_path, "holds no models")
    assert_check_fails(tmp_path / "absent", "No such file")
    assert_failed(run(BIN / "kiln-server", "--check"), "--models")


@pytest.mark.parametrize(
    "wiring",
    [
        'inputs { key: "x" value: "other" } inputs { key: "x" value: "x" }',
        'inputs: [{ key: "x" value: "other" }, { key: "x" value: "x" }]',
    ],
)
def test_an_input_that_is_wired_twice_is_refused_unless_it_is_stored(operate, repository, wiring):
    manifest = SHIFT_MANIFEST.replace("node {", f"{node('relu {}', 'other')}node {{ {wiring}")
    folder = write_shift_model(repository / "shift/1", 1, manifest)
    why = 'line 7: node 2: its input "x" is wired twice'
    admin = operate()
    assert admin.answering() == 1
    assert why in succeeded(admin.server.kiln("models", "shift"))
    with refused("INVALID_ARGUMENT", why):
        admin.upload("shift", files_of(folder))
    assert_check_fails(repository, why)
    tuned = Run(admin)
    tuned.descend({"norm.beta": [1, 0, 0, 0]})
    assert tuned.publish().serving
