"""kiln init on Hugging Face folders. test_whole_models.py checks each architecture's numbers."""

import json
import re
import shutil

import pytest
from cases import MODELS, assert_matches, read_case
from programs import assert_failed, kiln, succeeded
from reference import assert_close


def draft(path, *flags):
    return succeeded(kiln("init", path, "--print", *flags))


def comments(manifest):
    return " ".join(re.findall(r"^# (.*)", manifest, re.MULTILINE))


def copy(name, tmp_path):
    return shutil.copytree(MODELS / "hub" / name, tmp_path / name)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_snapshot_of_links_is_served_where_it_is(serve, tmp_path):
    source, snapshot = MODELS / "hub/bert_sentences", tmp_path / "snapshots/0123abc"
    (blobs := tmp_path / "blobs").mkdir()
    for index, file in enumerate(path for path in source.rglob("*") if path.is_file()):
        link = snapshot / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(file, blobs / str(index)))
    assert draft(snapshot / "model.safetensors") == draft(snapshot / "config.json") == draft(source)
    succeeded(kiln("init", ".", cwd=snapshot))
    assert_matches(serve("--models", snapshot), "0123abc", source)


def test_a_hub_models_manifest_assumes_nothing_and_says_what_callers_need(tmp_path):
    folder = copy("distilbert_classifier", tmp_path)
    edit(folder / "config.json", id2label={"1": "POSITIVE", "0": "NEGATIVE"})
    text = draft(folder, "--precision", "int8")
    assert "ASSUMED" not in text
    assert "precision: INT8" in text
    assert 'axes: ["batch", "length"]' in text
    assert "NEGATIVE, POSITIVE" in comments(text)
    assert "up to 16 tokens" in comments(text)


def test_truncated_embeddings_are_cut(serve, tmp_path):
    folder = copy("bert_sentences", tmp_path)
    edit(folder / "config_sentence_transformers.json", truncate_dim=5)
    succeeded(kiln("init", folder))
    inputs, expected = read_case(folder)
    output = serve("--models", folder).infer(folder.name, inputs)["sentence_embedding"]
    assert_close(output, expected["sentence_embedding"][:, :5], 1e-4)


@pytest.mark.parametrize(
    ("name", "file", "changes", "named"),
    [
        ("bert_tagger", "config.json", {"model_type": "mpnet"}, '"mpnet"'),
        ("bert_tagger", "config.json", {"architectures": ["BertLMHeadModel"]}, "BertLMHeadModel"),
        ("bert_tagger", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert_tagger", "config.json", {"hidden_act": "mish"}, "mish"),
        ("bert_tagger", "config.json", {"is_decoder": True}, "is_decoder"),
        ("bert_tagger", "config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("bert_tagger", "config.json", {"auto_map": {"AutoModel": "own.Bert"}}, "auto_map"),
        ("bert_tagger", "config.json", {"num_hidden_layers": 2**31}, "encoder.layer.2"),
        ("bert_tagger", "config.json", {"num_attention_heads": "3"}, "num_attention_heads must"),
        ("bert_sentences", "1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "lasttoken"),
        ("bert_sentences", "1_Pooling/config.json", {"include_prompt": False}, "include_prompt"),
        ("bert_sentences", "2_Normalize/config.json", {"module_input_name": "x"}, "module_input"),
        ("resnet_basic", "config.json", {"layer_type": "preactivation"}, "preactivation"),
        ("resnet_basic", "config.json", {"depths": [1e300]}, "stages.0.layers.2"),
        ("timm_basic", "config.json", {"architecture": "seresnet18"}, "seresnet18"),
        ("timm_basic", "config.json", {"architecture": "resnet50_gn"}, "resnet50_gn"),
        ("timm_basic", "config.json", {"model_args": {"output_stride": 8}}, "output_stride"),
        ("timm_basic", "config.json", {"global_pool": "max"}, "global_pool"),
    ],
)
def test_what_kiln_would_compute_wrongly_is_refused_by_name(tmp_path, name, file, changes, named):
    folder = copy(name, tmp_path)
    edit(folder / file, **changes)
    assert_failed(kiln("init", folder), named)
    assert not (folder / "model.pbtxt").exists()


def test_a_hub_folder_that_is_not_whole_says_what_is_wrong(tmp_path):
    folder = copy("bert_sentences", tmp_path)
    modules = json.loads((folder / "modules.json").read_text())
    dense = {"path": "3_Dense", "type": "sentence_transformers.models.Dense"}
    (folder / "modules.json").write_text(json.dumps([*modules, dense]))
    assert_failed(kiln("init", folder), "models.Dense")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_failed(kiln("init", folder), "LFS")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_failed(kiln("init", folder), "pytorch_model.bin", "model.safetensors")
    (folder / "model.safetensors.index.json").write_text("{}")
    assert_failed(kiln("init", folder), "shards")
    (folder / "config.json").write_text("{")
    assert_failed(kiln("init", folder), "config.json", "line 1")
