"""kiln init on Hugging Face folders. test_whole_models.py checks each architecture's numbers."""

import json
import re
import shutil

import numpy as np
import pytest
from kiln_testing.callers import worker_held
from kiln_testing.cases import MODELS, assert_matches, read_case
from kiln_testing.folders import edit
from kiln_testing.programs import PATIENCE, Server, assert_failed, eventually, kiln, succeeded
from kiln_testing.protocol import infer_request, outputs_of
from kiln_testing.reference import assert_close, read_safetensors, write_safetensors

VARIANTS = {
    f"{path.parent.name}.{path.name}": path for path in sorted(MODELS.glob("hub_variants/*/*"))
}
ENCODER, WHOLE = "sentence_bert_config.json", "config_sentence_transformers.json"


def draft(path, *flags):
    return succeeded(kiln("init", path, "--print", *flags))


def comments(manifest):
    return " ".join(re.findall(r"^# (.*)", manifest, re.MULTILINE))


def copy(name, tmp_path):
    return shutil.copytree(MODELS / "hub" / name, tmp_path / name)


def copy_variant(name, parent):
    folder = shutil.copytree(MODELS / "hub" / VARIANTS[name].parent.name, parent / name)
    shutil.copytree(VARIANTS[name], folder, dirs_exist_ok=True)
    succeeded(kiln("init", folder))
    return folder


def output_of(name, **others):
    return {"modality_config": {"text": {"method": "forward", "method_output_name": name} | others}}


@pytest.fixture(scope="module", params=[(), ("--no-passes",)], ids=["planned", "as written"])
def variants(request, tmp_path_factory):
    repository = tmp_path_factory.mktemp("variants")
    for name in VARIANTS:
        copy_variant(name, repository)
    server = Server("--models", repository, *request.param)
    try:
        yield server.connect()
    finally:
        server.stop()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_setting_does_what_it_does_in_its_own_library(variants, name):
    assert_matches(variants, name, VARIANTS[name])


@pytest.mark.parametrize(
    "name",
    ["bert_sentences.cls", "bert_three_poolings.other_modes", "bert_three_poolings.only_a_prompt"],
)
def test_pooling_shares_a_batch_and_skips_padding(serve, tmp_path, name):
    folder = copy_variant(name, tmp_path)
    server = serve("--models", tmp_path, "--threads", 1, "--max-batch-time", "1m")
    assert "no padding" in succeeded(server.kiln("models", folder.name, "--plan"))
    inputs, expected = read_case(folder)
    calls = []
    with worker_held(server):
        for row, length in enumerate([7, 4, 7, 7]):
            text = {key: array[row : row + 1, :length] for key, array in inputs.items()}
            calls.append(server.inference.Infer.future(infer_request(folder.name, text), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    embeddings = [outputs_of(call.result())["sentence_embedding"][0] for call in calls]
    assert_close(embeddings, expected["sentence_embedding"], 1e-4)
    assert server.metric("kiln_batch_size_count", model=folder.name) == 1


def test_padding_has_no_weight_however_low_the_scores_are(serve, tmp_path):
    folder = copy("bert_tagger", tmp_path)
    weights = read_safetensors(folder / "model.safetensors")
    for part, bias in (("query", 100), ("key", -100)):  # Every score is -20,000.
        path = f"bert.encoder.layer.0.attention.self.{part}"
        weights[f"{path}.weight"] = np.zeros((12, 12), np.float32)
        weights[f"{path}.bias"] = np.full(12, bias, np.float32)
    write_safetensors(folder / "model.safetensors", weights)
    succeeded(kiln("init", folder))
    server, (inputs, _) = serve("--models", folder), read_case(folder)
    alone = server.infer(folder.name, {key: array[1:2, :3] for key, array in inputs.items()})
    assert_close(server.infer(folder.name, inputs)["logits"][1:2, :3], alone["logits"], 1e-4)


def test_the_weights_are_those_that_the_config_names(serve, tmp_path):
    folder = copy("distilbert", tmp_path)
    usual = folder / "model.safetensors"
    weights = read_safetensors(usual.rename(folder / "tuned.safetensors"))
    write_safetensors(usual, {name: -array for name, array in weights.items()})
    edit(folder / "config.json", transformers_weights="tuned.safetensors")
    assert_failed(kiln("init", usual), "transformers_weights", "tuned.safetensors")
    succeeded(kiln("init", folder))
    assert_matches(serve("--models", folder), folder.name, folder)


def test_harmless_and_null_keys_change_nothing(tmp_path):
    folder = copy("bert_sentences", tmp_path)
    before = draft(folder)
    old = {"pruned_heads": {}, "num_beams": 1, "position_embedding_type": "absolute"}
    odd = {"_name_or_path": 'a\\": NaN', "temperature": -np.inf, "bad_words_ids": [np.nan]}
    edit(folder / "config.json", **old, **odd, auto_map=None, unheard_of=None)
    edit(folder / ENCODER, max_seq_length=None, model_args={"torch_dtype": "float32"})
    edit(folder / WHOLE, truncate_dim=None)
    assert draft(folder) == before


def test_with_no_tokenizer_the_manifest_says_what_sentence_transformers_does_to_a_text(tmp_path):
    folder = copy("bert_sentences", tmp_path)
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 14}')
    assert "at most 14 tokens" in comments(draft(folder))
    edit(folder / ENCODER, max_seq_length=12, do_lower_case=True)
    edit(folder / WHOLE, prompts={"query": "Find: NaN"}, default_prompt_name="query")
    for note in ("at most 12 tokens", "do_lower_case: true", 'puts "Find: NaN" before'):
        assert note in comments(draft(folder))
    edit(folder / ENCODER, tokenizer_args={"model_max_length": 10})
    assert "at most 10 tokens" in comments(draft(folder))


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
        ("bert_tagger", "config.json", {"model_type": "albert"}, '"albert"'),
        ("bert_tagger", "config.json", {"architectures": ["BertLMHeadModel"]}, "BertLMHeadModel"),
        ("bert_tagger", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert_tagger", "config.json", {"hidden_act": "mish"}, "mish"),
        ("bert_tagger", "config.json", {"is_causal": True}, "is_causal"),
        ("bert_tagger", "config.json", {"is_decoder": True, "is_causal": None}, "is_causal"),
        ("bert_tagger", "config.json", {"add_cross_attention": True}, "add_cross_attention"),
        ("bert_tagger", "config.json", {"per_layer_config": {"0": {}}}, "per_layer_config"),
        ("bert_tagger", "config.json", {"configuration_files": ["x"]}, "configuration_files"),
        ("bert_tagger", "config.json", {"attn_implementation": "own/kernel"}, "own/kernel"),
        ("bert_tagger", "config.json", {"transformers_weights": "../w.safetensors"}, "../w"),
        ("bert_tagger", "config.json", {"layer_norm_eps": np.inf}, "layer_norm_eps must"),
        ("bert_tagger", "config.json", {"layer_norm_eps": np.nan}, "layer_norm_eps must"),
        ("bert_tagger", "config.json", {"hidden_act": None}, "hidden_act must"),
        ("xlm_roberta", "config.json", {"pad_token_id": None}, "pad_token_id must"),
        ("distilbert", "config.json", {"is_causal": True}, "is_causal"),
        ("bert_sentences", ENCODER, {"config_args": {"unheard_of": 1}}, "unheard_of"),
        ("bert_sentences", ENCODER, {"config_args": {"hidden_act": 1}}, f"{ENCODER}: hidden_act"),
        ("bert_sentences", ENCODER, {"config_args": {"model_type": "roberta"}}, "model_type"),
        ("bert_sentences", ENCODER, {"model_args": {"variant": "fp16"}}, "variant"),
        ("bert_sentences", ENCODER, {"transformer_task": "fill-mask"}, "fill-mask"),
        ("bert_sentences", ENCODER, {"module_output_name": "scores"}, "module_output_name"),
        ("bert_sentences", ENCODER, {"query_expansion": {"length": 8}}, "query_expansion"),
        ("bert_sentences", ENCODER, {"modality_config": {"message": {}}}, "message"),
        ("bert_sentences", ENCODER, output_of("pooler_output"), "pooler_output"),
        ("bert_sentences", ENCODER, output_of(None), "method_output_name null"),
        ("bert_sentences", ENCODER, output_of(["hidden_states", 3]), "hidden state 3"),
        ("bert_sentences", ENCODER, output_of(["hidden_states", -4]), "hidden state -4"),
        ("bert_sentences", ENCODER, output_of("last_hidden_state", method="embed"), "embed"),
        ("bert_sentences", WHOLE, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("bert_sentences", "1_Pooling/config.json", {"include_prompt": None}, "include_prompt"),
        ("resnet_bottleneck", "config.json", {"num_labels": 0}, "num_labels"),
        ("timm_basic", "config.json", {"model_args": {"num_classes": 0}}, "num_classes"),
        ("timm_basic", "config.json", {"model_args": {"in_chans": 1}}, "in_chans"),
        ("timm_basic", "config.json", {"pretrained_cfg": {"unheard_of": 1}}, "unheard_of"),
        ("bert_tagger", "config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("bert_tagger", "config.json", {"auto_map": {"AutoModel": "own.Bert"}}, "auto_map"),
        ("bert_tagger", "config.json", {"num_hidden_layers": 2**31}, "encoder.layer.2"),
        ("bert_tagger", "config.json", {"num_attention_heads": "3"}, "num_attention_heads must"),
        ("bert_sentences", "1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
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


@pytest.mark.parametrize("name", ["bert_sentences", "distilbert", "resnet_basic", "timm_basic"])
def test_a_key_that_kiln_does_not_know_is_refused_in_every_file(tmp_path, name):
    folder = copy(name, tmp_path)
    for file in folder.rglob("*.json"):
        before = file.read_text()
        file.write_text(before.replace("{", '{"unheard_of": false,', 1))
        assert_failed(kiln("init", folder), str(file), "unheard_of")
        file.write_text(before)


@pytest.mark.parametrize(
    ("index", "changes", "named"),
    [
        (0, {"path": "0_Transformer"}, "0_Transformer"),
        (0, {"path": "/"}, "outside the folder"),
        (1, {"path": "../1_Pooling"}, "outside the folder"),
        (2, {"name": "1"}, "two modules"),
    ],
)
def test_modules_that_the_library_finds_elsewhere_are_refused(tmp_path, index, changes, named):
    file = copy("bert_sentences", tmp_path) / "modules.json"
    modules = json.loads(file.read_text())
    modules[index] |= changes
    file.write_text(json.dumps(modules))
    assert_failed(kiln("init", file.parent), named)


def test_an_adapter_is_refused(tmp_path):
    folder = copy("distilbert", tmp_path)
    (folder / "adapter_config.json").write_text("{}")
    assert_failed(kiln("init", folder / "model.safetensors"), "adapter_config.json")
    (folder / "config.json").unlink()
    assert_failed(kiln("init", folder), "adapter_config.json")


def test_a_timm_block_with_further_weights_is_refused(tmp_path):
    record = copy("timm_basic", tmp_path) / "model.safetensors"
    # A counter takes the name, of the same length, of a gate's bias.
    counter, gate = b"layer1.0.bn1.num_batches_tracked", b"layer1.0.squeeze_excite.fc1.bias"
    record.write_bytes(record.read_bytes().replace(counter, gate))
    assert_failed(kiln("init", record), gate.decode())


def test_a_config_that_nests_without_end_is_refused(tmp_path):
    file = copy("distilbert", tmp_path) / "config.json"
    file.write_text('{"model_type": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert_failed(kiln("init", file), "config.json", "nest")


def test_a_hub_folder_that_is_not_whole_says_what_is_wrong(tmp_path):
    folder = copy("bert_sentences", tmp_path)
    modules = json.loads((folder / "modules.json").read_text())
    other = {"path": "3_LSTM", "type": "sentence_transformers.models.LSTM"}
    (folder / "modules.json").write_text(json.dumps([*modules, other]))
    assert_failed(kiln("init", folder), "models.LSTM")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_failed(kiln("init", folder), "LFS")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_failed(kiln("init", folder), "pytorch_model.bin", "model.safetensors")
    (folder / "model.safetensors.index.json").write_text("{}")
    assert_failed(kiln("init", folder), "shards")
    (folder / "config.json").write_text("{")
    assert_failed(kiln("init", folder), "config.json", "line 1")
