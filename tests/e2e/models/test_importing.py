"""Hugging Face folders that have no manifest, and those whose weights are in several files."""

import json
import shutil

import numpy as np
import pytest
from kiln_testing.cases import MODELS, assert_matches, read_case
from kiln_testing.folders import copy_model, describe, edit
from kiln_testing.operating import MIB, files_of
from kiln_testing.programs import assert_failed, eventually, kiln, succeeded
from kiln_testing.protocol import refused
from kiln_testing.reference import assert_close, layer_norm, read_safetensors, write_safetensors
from kiln_testing.tuning import Run

LAYOUTS = ["shards", "dense", "encoder_apart"]
INDEX = "model.safetensors.index.json"
X = np.arange(12, dtype=np.float32) ** 2


def assert_exposed(server, model, folder):
    """Execute may use the norm of the encoder's embeddings."""
    weights = read_safetensors(folder / "model.safetensors")
    (path,) = (name[:-5] for name in weights if name.endswith("embeddings.LayerNorm.bias"))
    y = server.execute("layer_norm {}", {"x": X}, f"{model}:{path}")["y"]
    assert_close(y, layer_norm(X, weights[f"{path}.weight"], weights[f"{path}.bias"]))


def test_every_folder_is_served_as_it_lies_and_nothing_is_written(serve, tmp_path):
    sources = [*MODELS.glob("hub/*"), *MODELS.glob("hub_layouts/*")]
    for source in sources:
        shutil.copytree(source, tmp_path / source.name)
    before = files_of(tmp_path)
    server = serve("--models", tmp_path)
    for source in sources:
        assert_matches(server, source.name, source)
        assert not describe(server, source.name).warnings
    assert_exposed(server, "dense", tmp_path / "dense")
    assert_exposed(server, "encoder_apart", tmp_path / "encoder_apart/0_Transformer")
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_folder_is_one_model_and_init_carries_all_of_it(serve, tmp_path, name):
    source = MODELS / "hub_layouts" / name
    assert_matches(serve("--models", source), name, source)
    succeeded(kiln("init", source, "--out", tmp_path / "out"))
    assert files_of(tmp_path / "out").keys() ^ files_of(source).keys() == {
        "model.pbtxt",
        "case.npz",
    }
    server = serve("--models", tmp_path / "out")
    assert_matches(server, "out", source)
    assert not describe(server, "out").warnings


def test_a_folder_that_cannot_be_imported_serves_as_a_record(serve, tmp_path):
    causes = {
        "unknown": "albert",
        "uncompiled": "n_heads",
        "damaged": "config.json",
        "pickle": ".bin",
    }
    folders = {name: copy_model("hub_layouts/dense", tmp_path / name) for name in causes}
    edit(folders["unknown"] / "config.json", model_type="albert")
    edit(folders["uncompiled"] / "config.json", num_attention_heads=5)
    (folders["damaged"] / "config.json").write_text("{")
    dense = folders["pickle"] / "2_Dense"
    (dense / "model.safetensors").rename(dense / "pytorch_model.bin")
    server = serve("--models", tmp_path)
    for name, cause in causes.items():
        assert_exposed(server, name, folders[name])
        (warning,) = describe(server, name).warnings
        assert cause in warning
        assert str(tmp_path) not in warning
        with refused("FAILED_PRECONDITION"):
            server.infer(name, read_case(folders[name])[0])


def test_a_first_module_that_is_no_encoder_is_named(serve, tmp_path):
    folder = copy_model("hub_layouts/encoder_apart", tmp_path / "model")
    file = folder / "modules.json"
    first, *others = json.loads(file.read_text())
    file.write_text(json.dumps([first | {"type": "sentence_transformers.models.BoW"}, *others]))
    assert_failed(kiln("init", folder), "models.BoW")
    server = serve("--models", folder)
    assert "models.BoW" in describe(server, "model").warnings[0]
    assert_exposed(server, "model", folder / "0_Transformer")


def test_a_folder_is_a_record_only_if_its_graph_cannot_fit(serve, tmp_path):
    names = ["a", "b", "c"]
    for name in names:
        file = copy_model("hub/distilbert", tmp_path / name) / "model.safetensors"
        table = {"embeddings.word_embeddings.weight": np.ones((MIB // 12, 12), np.float32)}
        write_safetensors(file, read_safetensors(file) | table)
    # Each record and each graph takes 4 MiB, and the loads run side by side.
    server = serve("--models", tmp_path, "--max-model-bytes", 25 * MIB)
    assert not [name for name in names if describe(server, name).warnings]
    server = serve("--models", tmp_path / "a", "--max-model-bytes", 6 * MIB)
    assert "--max-model-bytes" in describe(server, "a").warnings[0]
    assert_exposed(server, "a", tmp_path / "a")


def test_an_import_leaves_room_for_the_records_that_load_after_it(serve, tmp_path):
    for name in "abcd":
        file = copy_model("hub/distilbert", tmp_path / name) / "model.safetensors"
        table = {"embeddings.word_embeddings.weight": np.ones((MIB // 12, 12), np.float32)}
        write_safetensors(file, read_safetensors(file) | table)
    server = serve("--models", tmp_path, "--max-model-bytes", 22 * MIB)
    assert server.health() == "SERVING"
    assert [describe(server, name).summary.has_graph for name in "abcd"] == [True] + [False] * 3
    assert_exposed(server, "d", tmp_path / "d")


@pytest.mark.parametrize(
    ("file", "lost"), [("tokenizer.json", "take no text"), ("config.json", "have no graph")]
)
def test_a_damaged_version_does_not_replace_one_that_works(
    operate, repository, tmp_path, file, lost
):
    copy_model("text/embedder", repository / "words/1")
    damaged = copy_model("text/embedder", tmp_path / "damaged")
    (damaged / file).write_text('{"model_type": "bert", "truncation": null, "model": {')
    server = operate().server
    admin = ("--token-file", tmp_path / "admin.token")
    assert_failed(server.kiln(*admin, "upload", "words", damaged), lost)
    shutil.copytree(damaged, repository / "words/2")
    assert lost in server.kiln(*admin, "load", "words").stderr
    succeeded(server.kiln("embed", "words", "clay"))


def test_a_damaged_tokenizer_fails_a_model_id(launch, tmp_path):
    folder = copy_model("text/embedder", tmp_path / "words")
    (folder / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes()[:-50])
    server = launch("--model-id", folder)
    assert server.wait() == 1
    assert "tokenizer.json" in server.log


def test_padding_that_would_move_a_text_is_refused(serve, tmp_path):
    folder = copy_model("text/embedder", tmp_path / "words")
    edit(folder / "tokenizer_config.json", padding_side="left")
    edit(
        folder / "sentence_bert_config.json", processing_kwargs={"text": {"padding": "max_length"}}
    )
    assert_failed(serve("--models", folder).kiln("embed", "words", "clay"), "padding")


def test_execute_keeps_the_lone_record_beside_an_encoder_that_is_apart(serve, tmp_path):
    folder = copy_model("hub_layouts/encoder_apart", tmp_path / "model")
    shutil.copy(MODELS / "hub/distilbert_answers/model.safetensors", folder)
    server = serve("--models", folder)
    assert_exposed(server, "model", folder)
    assert_matches(server, "model", folder)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"activation_function": "torch.nn.Softmax"}, "torch.nn.Softmax"),
        ({"activation_function": "own.Tanh"}, "own.Tanh"),
        ({"module_input_name": "token_embeddings"}, "token_embeddings"),
        ({"module_output_name": "scores"}, "scores"),
        ({"bias": True}, "linear.bias"),
        ({"use_residual": False}, "residual.weight"),
        ({"out_features": 8}, "[8, 12]"),
        ({"unheard_of": 1}, "unheard_of"),
    ],
)
def test_a_dense_module_that_kiln_would_compute_wrongly_is_refused(tmp_path, changes, named):
    folder = copy_model("hub_layouts/dense", tmp_path / "model")
    edit(folder / "2_Dense/config.json", **changes)
    assert_failed(kiln("init", folder), "2_Dense", named)


def test_shards_are_one_record(serve, tmp_path):
    folder = copy_model("hub_layouts/shards", tmp_path / "model")
    weights = {}
    for shard in folder.glob("*.safetensors"):
        weights |= read_safetensors(shard)
    listed = json.loads(succeeded(kiln("inspect", folder / INDEX, "--json")))["tensors"]
    assert {each["path"]: tuple(each["shape"]) for each in listed} == {
        path: array.shape for path, array in weights.items()
    }
    (folder / "config.json").unlink()
    write_safetensors(tmp_path / "whole/model.safetensors", weights)
    assert_exposed(serve("--models", folder), "model", tmp_path / "whole")
    largest = max(shard.stat().st_size for shard in folder.glob("*.safetensors"))
    for flag, limit in {"--max-model-bytes": largest, "--max-record-tensors": 40}.items():
        assert_failed(kiln("inspect", folder / INDEX, flag, limit), flag)


@pytest.mark.parametrize(
    ("shard", "named"),
    [
        ("../model.safetensors", "beside its index"),
        ("/model.safetensors", "beside its index"),
        ("absent.safetensors", "absent.safetensors"),
        (INDEX, INDEX),
        ("other.safetensors", 'lacks the tensor "extra"'),
        ("twice.safetensors", "duplicate"),
        (1, "must be text"),
    ],
)
def test_an_index_that_is_wrong_is_refused(tmp_path, shard, named):
    folder = copy_model("hub_layouts/shards", tmp_path / "model")
    write_safetensors(tmp_path / "model.safetensors", {"extra": X})
    write_safetensors(folder / "other.safetensors", {"other": X})
    write_safetensors(folder / "twice.safetensors", {"extra": X, "classifier.bias": X})
    places = json.loads((folder / INDEX).read_text())["weight_map"]
    edit(folder / INDEX, weight_map=places | {"extra": shard})
    assert_failed(kiln("inspect", folder / INDEX), named)


@pytest.mark.parametrize("written", [False, True], ids=["imported", "with a manifest"])
def test_a_poll_sees_the_subfolders_that_the_model_reads(serve, tmp_path, written):
    folder = copy_model("hub_layouts/encoder_apart", tmp_path / "model")
    if written:
        succeeded(kiln("init", folder))
    server = serve("--models", folder, "--poll-interval", "20ms")
    inputs, expected = read_case(folder)
    file = folder / "2_Dense/model.safetensors"
    write_safetensors(file, {name: -array for name, array in read_safetensors(file).items()})

    def is_negated():
        output = server.infer("model", inputs)["sentence_embedding"]
        return np.allclose(output, -expected["sentence_embedding"], atol=1e-4)

    eventually(is_negated)


@pytest.mark.parametrize("written", [False, True], ids=["imported", "with a manifest"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_upload_export_and_publishing_carry_the_whole_model(operate, tmp_path, name, written):
    source = copy_model(f"hub_layouts/{name}", tmp_path / "source")
    if written:
        succeeded(kiln("init", source))
    admin = operate()
    server = admin.server
    succeeded(server.kiln("--token-file", tmp_path / "admin.token", "upload", "net", source))
    assert admin.export("net", subfolders=True) == files_of(source)
    assert admin.export("net").keys() == {file.name for file in source.glob("*.*")}

    inputs, expected = read_case(source)
    (output,) = expected
    run = Run(admin, "net")
    bias = ("bert." if name == "shards" else "") + "embeddings.LayerNorm.bias"
    for version in (2, 3):
        run.descend({bias: X - 30})
        assert run.publish().version == version
    assert not describe(server, "net").warnings
    assert np.abs(server.infer("net", inputs)[output] - expected[output]).max() > 1e-3
    assert len([file for file in admin.export("net") if file.endswith(".safetensors")]) <= 1
    trained = run.state()[bias][0]
    run.stop()
    assert np.array_equal(Run(admin, "net").state()[bias][0], trained)

    admin.load("net", pin={"versions": [1]})
    assert_matches(server, "net", source)


def test_an_imported_folder_does_not_replace_a_manifest(operate, repository):
    succeeded(kiln("init", MODELS / "hub/distilbert", "--out", repository / "net/1"))
    with refused("FAILED_PRECONDITION", "may not replace version 1"):
        operate().upload("net", files_of(MODELS / "hub/distilbert"))


def test_only_a_weight_that_the_model_should_use_is_reported(serve, tmp_path):
    spare = ["bert.embeddings.position_ids", "bert.pooler.dense.bias", "cls.predictions.bias"]
    file = copy_model("hub/bert_tagger", tmp_path / "tagger") / "model.safetensors"
    write_safetensors(file, read_safetensors(file) | dict.fromkeys([*spare, "crf.scores"], X))
    folder = copy_model("hub/bert_classifier", tmp_path / "classifier")
    lines = succeeded(kiln("init", folder, "--print")).splitlines(keepends=True)
    (folder / "model.pbtxt").write_text("".join(line for line in lines if "pooler" not in line))
    server = serve("--models", tmp_path)
    assert describe(server, "tagger").warnings == [
        "no node uses 1 of the record's tensors: crf.scores"
    ]
    assert "bert.pooler.dense.weight" in describe(server, "classifier").warnings[0]
