"""kiln init. test_hugging_face.py has what is particular to Hugging Face folders."""

import json
import re
import shutil

import numpy as np
import pytest
from cases import MNIST, MODELS, assert_matches, place, read_case
from programs import assert_failed, kiln, succeeded
from protocol import ROOT, models_pb2
from reference import assert_close, read_safetensors, write_safetensors

ZOOS = ROOT / "tests/data/burn"


def draft(path, *flags):
    return succeeded(kiln("init", path, "--print", *flags))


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
    server = serve("--models", place(tmp_path / "tagger", record, draft(record)))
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
    assert_matches(serve("--models", folder), "artifacts", source)


def test_an_older_burns_formulas_are_written_out(serve, tmp_path):
    def old_norms(version):
        text = draft(ZOOS / f"v{version}/zoo_full.mpk")
        return set(re.findall(r"(\w+) \{[^{}]*epsilon_outside_sqrt: true", text))

    assert old_norms("0.13") == {"layer_norm", "group_norm", "instance_norm"}
    assert old_norms("0.16") == {"group_norm", "instance_norm"}
    assert old_norms("0.21") == set()
    record = ZOOS / "v0.13/layer_norm.mpk"
    succeeded(kiln("init", record, "--out", tmp_path / "norm"))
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
    assert serve("--models", record.parent).infer("net", {"x": [[1, 2, 3]]})["y"].tolist() == [
        [30, 30]
    ]


def test_a_layout_that_nothing_shows_is_marked(tmp_path):
    record = write_safetensors(tmp_path / "w.safetensors", floats(a__weight=(3, 3), a__bias=3))
    assert "ASSUMED: the layout" in draft(record)


def test_names_from_a_file_stay_text(serve, tmp_path):
    name = 'é"\\\nexpose_modules: true #'
    tensors = floats(**{f"{name}.weight": (2, 3), f"{name}.bias": 2, f"{name}x": 4})
    succeeded(kiln("init", write_safetensors(tmp_path / 'odd/"é.safetensors', tensors)))
    server = serve("--models", tmp_path / "odd")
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
