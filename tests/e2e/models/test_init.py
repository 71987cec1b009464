"""kiln init. test_hugging_face.py has what is particular to Hugging Face folders."""

import json
import re
import shutil

import numpy as np
import pytest
from kiln_testing.cases import MNIST, MODELS, assert_matches, place, read_case
from kiln_testing.operating import files_of
from kiln_testing.programs import BIN, assert_failed, kiln, run, succeeded
from kiln_testing.protocol import ROOT, models_pb2, refused
from kiln_testing.reference import assert_close, read_safetensors, write_safetensors

ZOOS = ROOT / "tests/data/burn"


def draft(path, *flags):
    return succeeded(kiln("init", path, "--print", *flags))


def accept(folder):
    """Takes the guesses of the draft in `folder` to be right."""
    manifest = folder / "model.pbtxt"
    assert "\ndraft: true\n" in manifest.read_text()
    manifest.write_text(manifest.read_text().replace("\ndraft: true\n", "\n"))
    return folder


def check(folder):
    return run(BIN / "kiln-server", "--check", "--models", folder)


def ops(manifest):
    """The ops of the nodes that are not in comments."""
    return re.findall(r"^[^#\n]*\bop \{ (\w+)", manifest, re.MULTILINE)


def paths(manifest):
    return re.findall(r'^[^#\n]*\bweights: "(.*?)"', manifest, re.MULTILINE)


def floats(**shapes):
    return {name.replace("__", "."): np.ones(shape, np.float32) for name, shape in shapes.items()}


def assert_all_run(serve, repository, records):
    """The draft of each record loads, and runs on inputs of the shapes that it declares."""
    for index, record in enumerate(records):
        succeeded(kiln("init", record, "--out", repository / f"model{index}"))
        accept(repository / f"model{index}")
    server = serve("--models", repository)
    for index, record in enumerate(records):
        described = server.models.Describe(models_pb2.DescribeRequest(model=f"model{index}"))
        assert not described.summary.error, record
        types = {1: np.float32, 8: np.int64, 13: bool}
        inputs = {
            given.name: np.zeros([12 if n < 0 else n for n in given.shape], types[given.dtype])
            for given in described.inputs
        }
        assert np.isfinite(server.infer(f"model{index}", inputs)["y"]).all(), record


def test_a_draft_of_every_kind_of_record_runs(serve, tmp_path):
    records = [*ZOOS.glob("*/zoo_full.*"), *ZOOS.glob("*/layer_norm.*"), *ZOOS.glob("*/zoo.bpk")]
    records += [file for file in MODELS.glob("[bd]*/**/model.*") if file.suffix != ".pbtxt"]
    assert len(records) > 35
    assert_all_run(serve, tmp_path, records)


def test_a_draft_of_everyone_elses_records_runs(serve, external_data, tmp_path):
    records = [file for file in (external_data / "burn").glob("v*") if "v0.6" not in file.name]
    assert_all_run(serve, tmp_path, records)


@pytest.mark.parametrize("extension", ["bpk", "mpk", "bin", "safetensors"])
def test_modules_are_recognised_in_every_format(extension):
    tagger = draft(MODELS / f"burn/tagger/model.{extension}")
    assert ops(tagger) == ["embedding", "bi_lstm", "linear"]
    topics = draft(MODELS / f"burn/topics/model.{extension}")
    embeddings = ["embedding", "positions", "embedding", "add"]
    assert ops(topics) == [*embeddings, "transformer_encoder", "linear"]
    assert "ASSUMED: THE ORDER OF THE LAYERS" in topics
    assert "ASSUMED: n_heads, quiet_softmax, causal, norm_first" in topics
    assert "LEFT OUT" not in tagger + topics


@pytest.mark.parametrize("extension", ["bpk", "mpk", "bin", "safetensors"])
def test_a_draft_whose_guesses_are_right_gives_burns_numbers(serve, tmp_path, extension):
    record = MODELS / f"burn/tagger/model.{extension}"
    server = serve("--models", accept(place(tmp_path / "tagger", record, draft(record))))
    inputs, expected = read_case(record.parent)
    scores = server.infer("tagger", inputs)["y"]
    assert_close(scores - np.log(np.exp(scores).sum(-1, keepdims=True)), expected["y"], 1e-4)


def test_burns_config_gives_what_it_can_and_is_not_taken_for_the_hubs(serve, tmp_path):
    source, folder = MODELS / "burn/post_norm_padded", tmp_path / "artifacts"
    (folder / "checkpoint").mkdir(parents=True)
    shutil.copy(source / "model.mpk", folder)
    encoder = {"d_model": 16, "n_heads": 4, "norm_first": False, "quiet_softmax": False}
    config = {"model_type": "bert", "other": {"d_model": 8, "n_heads": 2}, "transformer": encoder}
    (folder / "config.json").write_text(json.dumps(config))
    assert "It is a draft" in succeeded(kiln("init", folder))
    assert "ASSUMED: causal" in (folder / "model.pbtxt").read_text()
    assert_matches(serve("--models", accept(folder)), "artifacts", source)


def test_an_older_burns_formulas_are_written_out(serve, tmp_path):
    def old_norms(version):
        text = draft(ZOOS / f"v{version}/zoo_full.mpk")
        return set(re.findall(r"(\w+) \{[^{}]*epsilon_outside_sqrt: true", text))

    assert old_norms("0.13") == {"layer_norm", "group_norm", "instance_norm"}
    assert old_norms("0.16") == {"group_norm", "instance_norm"}
    assert old_norms("0.21") == set()
    record = ZOOS / "v0.13/layer_norm.mpk"
    succeeded(kiln("init", record, "--out", tmp_path / "norm"))
    accept(tmp_path / "norm")
    server = serve("--models", tmp_path)
    burn = read_safetensors(ZOOS / "v0.13/outputs.safetensors")
    y = server.infer("norm", {"x": burn["x"].reshape(-1, 8)})["y"]
    assert_close(y, burn["layer_norm"].reshape(-1, 8))


def test_no_tensor_is_dropped_in_silence():
    record = ZOOS / "v0.21/zoo_full.mpk"
    text = draft(record)
    assert "LEFT OUT" in text
    for tensor in json.loads(succeeded(kiln("inspect", record, "--json")))["tensors"]:
        assert f'"{tensor["path"].rpartition(".")[0]}"' in text


def test_norms_that_are_listed_apart_follow_their_layers(external_data):
    text = draft(external_data / "burn/v0.17_cnn_bn_half.mpk")
    assert paths(text) == ["conv1", "bn1", "conv2", "bn2", "conv3", "bn3", "fc1", "fc2"]


@pytest.mark.parametrize("name", MNIST)
def test_the_size_of_mnists_images_is_found_from_the_widths(external_data, name):
    text = draft(external_data / "burn" / name)
    assert "shape: [-1, 1, 28, 28]" in text
    assert ops(text).count("max_pool2d") == (0 if MNIST[name] == "0.8" else 2)


def test_pytorchs_layout_and_numbered_names_are_understood(serve, tmp_path):
    widths = {2: (5, 3), 10: (2, 5)}
    tensors = {f"net.{n}.weight": np.ones(shape, np.float32) for n, shape in widths.items()}
    tensors |= {f"net.{n}.bias": np.zeros(shape[0], np.float32) for n, shape in widths.items()}
    record = write_safetensors(tmp_path / "net/w.safetensors", dict(sorted(tensors.items())))
    succeeded(kiln("init", record))
    text = record.with_name("model.pbtxt").read_text()
    assert paths(text) == ["net.2", "net.10"]
    assert "layout: PYTORCH" in text
    server = serve("--models", accept(record.parent))
    assert server.infer("net", {"x": [[1, 2, 3]]})["y"].tolist() == [[30, 30]]


def test_a_layout_that_nothing_shows_is_marked(tmp_path):
    record = write_safetensors(tmp_path / "w.safetensors", floats(a__weight=(3, 3), a__bias=3))
    assert "ASSUMED: the layout" in draft(record)


def test_names_from_a_file_stay_text(serve, tmp_path):
    name = 'é"\\\nexpose_modules: true #'
    tensors = floats(**{f"{name}.weight": (2, 3), f"{name}.bias": 2, f"{name}x": 4})
    succeeded(kiln("init", write_safetensors(tmp_path / 'odd/"é.safetensors', tensors)))
    server = serve("--models", accept(tmp_path / "odd"))
    assert server.infer("odd", {"x": [[1, 2, 3]]})["y"].tolist() == [[7, 7]]
    assert not server.models.List(models_pb2.ListRequest()).models[0].exposes_modules


def test_odd_shapes_do_no_harm(tmp_path):
    shapes = [(), (0,), (2, 0), (0, 2, 3), (2, 2), (2, 1, 1, 1), (1,) * 5, (1,) * 6]
    for index, shape in enumerate(shapes):
        tensors = floats(a__weight=shape, a__bias=shape[:1], b__gamma=shape, c__weight=(4, 2))
        tensors |= floats(d__running_mean=shape, d__running_var=shape, d__weight=shape)
        assert "format: 1" in draft(write_safetensors(tmp_path / f"{index}.safetensors", tensors))


def test_what_holds_no_model_is_refused(tmp_path):
    assert_failed(kiln("init", tmp_path / "absent"), "absent", "No such file")
    assert_failed(kiln("init", tmp_path), "holds no record")
    assert_failed(kiln("init", MODELS / "burn/tagger", "--print"), "several", "model.bin")
    assert_failed(kiln("init", ZOOS / "v0.21/adagrad.mpk", "--print"), "AdaGrad's state")
    assert_failed(kiln("init", ROOT / "LICENSE", "--print"), "LICENSE")


def test_a_manifest_is_replaced_only_when_asked(tmp_path):
    folder, out = shutil.copytree(MODELS / "hub/distilbert", tmp_path / "model"), tmp_path / "out"
    out.mkdir()
    for target, flags in ((folder, ()), (out, ("--out", out))):
        (manifest := target / "model.pbtxt").write_text("mine")
        before = set(target.iterdir())
        assert_failed(kiln("init", folder, *flags), "model.pbtxt", "--force")
        assert (manifest.read_text(), set(target.iterdir())) == ("mine", before)
        assert "draft" not in succeeded(kiln("init", folder, *flags, "--force"))
        assert manifest.read_text() == draft(folder)
    (out / "model.pbtxt").unlink()
    (out / "model.safetensors").write_text("mine")
    assert_failed(kiln("init", folder, "--out", out), "model.safetensors", "--force")


def test_the_guides_draft_has_the_layers_of_its_corrected_manifest(tmp_path):
    (command,) = re.findall(r"^kiln (init .*)", (ROOT / "docs/from-burn.md").read_text(), re.M)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    succeeded(kiln(*command.split(), cwd=tmp_path))
    drafted, corrected = (
        base / "models/digits/1/model.pbtxt" for base in (tmp_path, ROOT / "deploy")
    )
    assert paths(drafted.read_text()) == paths(corrected.read_text())


def test_tables_that_the_next_layer_reads_side_by_side_each_get_an_input(external_data):
    text = draft(external_data / "burn/v0.17.1_bilstm_full.mpk")
    assert ops(text) == ["embedding", "embedding", "cat", "bi_lstm", "linear"]


def test_a_draft_does_not_load_and_its_error_lists_its_guesses(operate, repository):
    folder = repository / "digits"
    succeeded(kiln("init", MODELS / "digits/model.mpk", "--out", folder))
    lines = (folder / "model.pbtxt").read_text().splitlines()
    marked = [f"(line {n}) " for n, line in enumerate(lines, 1) if line.startswith("# ASSUMED")]
    assert len(marked) > 8
    parts = ["it is a draft", "give an example", "delete `draft: true`", "an activation here"]
    with refused("FAILED_PRECONDITION", *parts, "each reads only the one before it;", *marked):
        operate().server.infer("digits", {"x": np.zeros((1, 1, 8, 8), np.float32)})


def test_a_bincode_record_that_is_cut_short_does_not_serve(external_data, tmp_path):
    whole = (external_data / "burn/v0.21_mnist_bn.bin").read_bytes()
    drafted = 0
    for cut in range(1, 80):
        (record := tmp_path / "cut.bin").write_bytes(whole[:-cut])
        if kiln("init", record, "--force").returncode == 0:
            drafted += 1
            assert "it is a draft" in check(tmp_path).stderr
    assert drafted > 0


def test_an_example_refuses_a_wrong_draft_and_proves_the_corrected_one(external_data, tmp_path):
    data = external_data / "burn"
    images = np.load(data / "mnist_images.npy").astype(np.float32).reshape(-1, 28, 28)
    tensors = {"scores": np.load(data / "mnist_logits.npy"), "digits": images}
    example, out = write_safetensors(tmp_path / "ten.safetensors", tensors), tmp_path / "mnist"
    succeeded(kiln("init", data / "v0.22dev_mnist_bn.bpk", "--example", example, "--out", out))
    failed = check(out)
    assert failed.returncode == 1
    assert 'output "scores": it is off by 4.1' in failed.stderr
    assert "an activation here" in failed.stderr
    convolutions, linears = (out / "model.pbtxt").read_text().split("flatten")
    (out / "model.pbtxt").write_text(f"{convolutions}flatten{linears.replace('relu', 'gelu')}")
    succeeded(check(out))


@pytest.mark.parametrize(
    ("shape", "first_op"),
    [((2, 1, 8, 8), "conv2d"), ((2, 8, 8), "unsqueeze"), ((2, 12, 8, 1), "permute")],
)
def test_a_draft_takes_its_sizes_from_the_example(tmp_path, shape, first_op):
    example = write_safetensors(tmp_path / "e.safetensors", floats(p=(2, 10), q=shape))
    text = draft(MODELS / "digits/model.mpk", "--example", example)
    assert f'input {{ name: "q" dtype: FP32 shape: {[-1, *shape[1:]]}' in text
    assert 'output { name: "p" }' in text
    assert ops(text)[0] == first_op


def test_an_example_beside_the_record_names_a_drafts_inputs(tmp_path):
    source = MODELS / "burn/post_norm_padded"
    shutil.copy(source / "model.mpk", tmp_path)
    (tmp_path / "config.json").write_text('{"n_heads": 4}')
    inputs, expected = read_case(source)
    example = write_safetensors(tmp_path / "example.safetensors", inputs | expected)
    succeeded(kiln("init", tmp_path, "--example", example))
    succeeded(check(tmp_path))


def test_an_example_that_cannot_be_understood_is_refused(tmp_path):
    record = MODELS / "digits/model.mpk"
    for tensors, why in [
        (floats(a=(1, 3), b=(1, 3)), "the float input x and the float output y, but has a, b"),
        ({"x": np.ones((1, 8, 8)), "y": np.ones((1, 10))}, "must be FP32"),
    ]:
        example = write_safetensors(tmp_path / "e.safetensors", tensors)
        assert_failed(kiln("init", record, "--example", example, "--print"), why)
    other = ZOOS / "v0.21/layer_norm.mpk"
    assert_failed(kiln("init", record, "--example", other, "--print"), "must be safetensors")


def test_out_gets_the_configuration_the_tokenizer_and_the_labels(tmp_path):
    folder = shutil.copytree(MODELS / "hub/bert_sentences", tmp_path / "source")
    (folder / "case.npz").unlink()
    for name in (
        "tokenizer.json",
        "vocab.txt",
        "spiece.model",
        "labels.txt",
        "coco.names",
        "hparams.yaml",
    ):
        (folder / name).write_text("{}")
    wanted = files_of(folder)
    (folder / "onnx").mkdir()
    for name in ("pytorch_model.bin", "onnx/config.json", "train.log", ".token"):
        (folder / name).write_text(name)
    printed = succeeded(kiln("init", folder, "--out", tmp_path / "out"))
    assert "train.log" in printed.partition("not copied:")[2]
    assert files_of(tmp_path / "out") == wanted | {"model.pbtxt": draft(folder).encode()}


def write_burnpack(folder, tensors):
    """As Burn 0.22 saves them, in the order of their fields."""
    plain = write_safetensors(folder / "plain.safetensors", tensors)
    succeeded(kiln("convert", plain, folder / "model.bpk"))
    plain.unlink()
    return folder / "model.bpk"


def assert_draft_is_proved(folder, tensors, x, y):
    example = write_safetensors(folder / "e.safetensors", {"x": np.float32(x), "y": y})
    succeeded(kiln("init", write_burnpack(folder, tensors), "--example", example))
    succeeded(check(folder))
    return (folder / "model.pbtxt").read_text()


@pytest.mark.parametrize("bias", [True, False])
def test_one_transposed_layer_makes_the_square_ones_guesses(tmp_path, rng, bias):
    tensors, x = {}, np.float32(rng.normal(size=(5, 3)))
    y = np.float64(x)
    for index, shape in enumerate([(4, 3), (4, 4), (2, 4)]):
        weight = tensors[f"fc{index}.weight"] = np.float32(rng.normal(size=shape))
        y = (np.maximum(y, 0) if index else y) @ weight.T
        if bias:
            y += tensors.setdefault(f"fc{index}.bias", np.float32(rng.normal(size=shape[0])))
    text = assert_draft_is_proved(tmp_path, tensors, x, y)
    assert text.count("ASSUMED: the layout") == (1 if bias else 3)


@pytest.mark.parametrize(("width", "bias"), [(6, True), (6, False), (4, False)])
def test_a_swiglu_multiplies_its_two_layers(tmp_path, rng, width, bias):
    x, tensors = np.float32(rng.normal(size=(5, 4))), {}

    def linear(name, x, width, bias=True):
        weight = tensors[f"{name}.weight"] = np.float32(rng.normal(size=(x.shape[1], width)))
        if bias:
            tensors[f"{name}.bias"] = np.float32(rng.random(width))
        return np.float64(x) @ weight + tensors.get(f"{name}.bias", 0)

    inner, outer = (linear(f"ff.linear_{name}", x, width, bias) for name in ("inner", "outer"))
    y = linear("head", inner / (1 + np.exp(-inner)) * outer, 3)
    text = assert_draft_is_proved(tmp_path, tensors, x, y)
    assert ops(text) == ["linear", "silu", "linear", "mul", "linear"]
