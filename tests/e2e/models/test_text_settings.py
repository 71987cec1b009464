"""A manifest's `text`: what the importer writes, and what a load checks."""

import json

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from kiln_testing.cases import MODELS
from kiln_testing.folders import copy_model, describe, edit
from kiln_testing.programs import BIN, kiln, run, succeeded
from kiln_testing.protocol import manifest_pb2, text_model_pb2

SETTINGS = json.loads((MODELS / "hub_settings.json").read_text())
CONFIG, TOKENIZER = "config.json", "tokenizer_config.json"
ENCODER, WHOLE = "sentence_bert_config.json", "config_sentence_transformers.json"
TOKENS = {"input_ids": [[2, 7, 3]], "attention_mask": [[1, 1, 1]]}


def manifest_of(folder):
    return text_format.Parse(succeeded(kiln("init", folder, "--print")), manifest_pb2.Manifest())


def assert_takes_tensors(server, model):
    assert server.infer(model, {name: np.int64(ids) for name, ids in TOKENS.items()})


@pytest.mark.parametrize("name", SETTINGS)
def test_text_is_treated_as_its_own_library_treats_it(tmp_path, name):
    folder = copy_model("text/" + name.split("/")[0], tmp_path / "model")
    for file, changes in SETTINGS[name]["changes"].items():
        if changes is None:
            (folder / file).unlink()
        else:
            edit(folder / file, **changes)
    text = manifest_of(folder).text
    text.cut_side = text.cut_side or text.RIGHT
    assert text.other_tasks == ([text.EMBED_TOKENS] if text.task == text.EMBED else [])
    text.ClearField("other_tasks")
    assert text == json_format.ParseDict(SETTINGS[name]["text"], text_model_pb2.TextModel())


@pytest.mark.parametrize(
    ("name", "task", "labels", "limit"),
    [
        ("bert_tagger", "TAG", 4, 16),
        ("distilbert_answers", "ANSWER", 0, 16),
        ("distilbert_classifier", "CLASSIFY", 2, 16),
        ("xlm_roberta", "EMBED_TOKENS", 0, 14),
    ],
)
def test_the_head_gives_the_task_and_the_positions_bound_the_limit(
    tmp_path, name, task, labels, limit
):
    folder = copy_model(f"hub/{name}", tmp_path / "model")
    assert not manifest_of(folder).HasField("text")
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    (folder / TOKENIZER).write_text('{"model_max_length": 512}')
    text = manifest_of(folder).text
    assert (text.Task.Name(text.task), text.max_tokens) == (task, limit)
    assert text.labels == [f"LABEL_{index}" for index in range(labels)]


REFUSED = [
    ("embedder", ENCODER, {"query_length": 8}, "query_length"),
    ("embedder", ENCODER, {"document_length": 8}, "document_length"),
    ("embedder", ENCODER, {"tokenizer_name_or_path": "other/model"}, "tokenizer_name_or_path"),
    ("embedder", ENCODER, {"tokenizer_args": {"strip_accents": False}}, "strip_accents"),
    ("embedder", ENCODER, {"processing_kwargs": {"text": {"truncation": False}}}, "truncation"),
    ("embedder", ENCODER, {"processing_kwargs": {"common": {"stride": 2}}}, "stride"),
    ("embedder", WHOLE, {"default_prompt_name": "absent"}, "absent"),
    ("embedder", WHOLE, {"prompts": {"query": 1}}, "query must be a string"),
    ("reranker", WHOLE, {"activation_fn": "torch.nn.Tanh"}, "torch.nn.Tanh"),
    ("reranker", WHOLE, {"activation_fn": "own.Sigmoid"}, "own.Sigmoid"),
    ("classifier", CONFIG, {"problem_type": "ranking"}, "ranking"),
    ("classifier", CONFIG, {"id2label": {"0": "a", "1": "b"}}, "id2label"),
    ("classifier", TOKENIZER, {"truncation_side": "middle"}, "middle"),
    ("classifier", TOKENIZER, {"model_max_length": "many"}, "model_max_length"),
    ("answerer", TOKENIZER, {"truncation_side": "left"}, "truncation_side"),
    ("answerer", TOKENIZER, {"padding_side": "left"}, "padding_side"),
    ("answerer", "tokenizer.json", {"padding": {"direction": "Left"}}, "padding_side"),
]


def test_a_setting_that_kiln_cannot_follow_costs_only_the_text(serve, tmp_path):
    for index, (name, file, changes, named) in enumerate(REFUSED):
        folder = copy_model(f"text/{name}", tmp_path / f"models/m{index}")
        edit(folder / file, **changes)
        assert not manifest_of(folder).HasField("text")
        assert named in succeeded(kiln("init", folder, "--out", tmp_path / f"out{index}"))
    server = serve("--models", tmp_path / "models")
    for index, (name, file, _, named) in enumerate(REFUSED):
        (warning,) = describe(server, f"m{index}").warnings
        assert warning.startswith(f"it takes no text: {CONFIG if name == 'answerer' else file}: ")
        assert named in warning
        assert_takes_tensors(server, f"m{index}")


def test_a_tokenizer_that_does_not_load_costs_only_the_text(serve, tmp_path):
    for name in ("imported", "written", "missing"):
        folder = copy_model("text/classifier", tmp_path / name)
        if name != "imported":
            succeeded(kiln("init", folder))
        (folder / "tokenizer.json").write_text('{"truncation": null, "model": 1}')
    (tmp_path / "missing/tokenizer.json").unlink()
    server = serve("--models", tmp_path)
    for name in ("imported", "written", "missing"):
        (warning,) = describe(server, name).warnings
        assert warning.startswith("it takes no text: ")
        assert_takes_tensors(server, name)
    assert describe(server, "missing").warnings == ["it takes no text: it has no tokenizer"]


LENGTHS = 'axes: ["batch", "length"] }'


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("embedder", "task: EMBED", "task: CLASSIFY", 'needs the output "logits"'),
        ("embedder", "task: EMBED", "task: 9", "has no name"),
        ("embedder", "task: EMBED", 'task: EMBED labels: "a"', "1 labels"),
        ("embedder", "task: EMBED", 'task: EMBED default_prompt: "absent"', '"absent"'),
        ("embedder", "task: EMBED", 'task: EMBED tokenizer: "../other"', "subfolder"),
        ("embedder", "max_tokens: ", "max_tokens: 10", "has positions for 64"),
        ("embedder", "max_tokens: ", "max_tokens: 0 #", "max_tokens must be"),
        ("embedder", "max_tokens: ", "max_tokens: 1 #", "max_tokens"),
        ("embedder", '"attention_mask"', '"mask"', 'the input "mask"'),
        ("embedder", '"attention_mask" dtype: INT64', '"attention_mask" dtype: BOOL', "INT64"),
        ("embedder", LENGTHS, LENGTHS[:-1] + 'bounds { axis: "length" max: 4 } }', "at most 4"),
        ("classifier", "task: CLASSIFY", 'task: CLASSIFY labels: "more"', "FP32 [1, 4]"),
        ("classifier", "task: CLASSIFY", "task: TAG", "FP32 [1, 2, 3]"),
        ("classifier", '"neutral"', r'"\377"', "UTF-8"),
        ("reranker", "task: RERANK", "task: ANSWER", "labels"),
        ("answerer", "task: ANSWER", "task: ANSWER cut_side: LEFT", "cut_side"),
    ],
)
def test_text_that_does_not_fit_the_graph_fails_the_load(tmp_path, name, old, new, named):
    folder = copy_model(f"text/{name}", tmp_path / "model")
    manifest = succeeded(kiln("init", folder, "--print"))
    assert old in manifest
    (folder / "model.pbtxt").write_text(manifest.replace(old, new))
    checked = run(BIN / "kiln-server", "--check", "--models", folder)
    assert checked.returncode == 1
    assert named in checked.stdout + checked.stderr
