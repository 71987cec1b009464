"""Each architecture of text and each head gives what its own library gives, on tiny models.

kiln_testing/models/text_architectures.py lists the models.
"""

import json
import shutil

import numpy as np
import pytest
from kiln_testing.callers import worker_held
from kiln_testing.cases import ARCHITECTURES, read_case
from kiln_testing.folders import describe, edit
from kiln_testing.programs import (
    PATIENCE,
    assert_failed,
    eventually,
    kiln,
    serving,
    succeeded,
)
from kiln_testing.protocol import infer_request, outputs_of, refused
from kiln_testing.reference import assert_close, read_safetensors, write_safetensors
from kiln_testing.text_cases import TRANSPORTS, compare, read_text_case

NAMES = sorted(folder.name for folder in ARCHITECTURES.iterdir())
WITH_CALLS = [name for name in NAMES if (ARCHITECTURES / name / "case.json.gz").exists()]
FAMILIES = ["deberta", "electra", "modernbert", "mpnet", "qwen3"]
CONFIG, ENCODER = "config.json", "sentence_bert_config.json"
WHOLE, SPLADE = "config_sentence_transformers.json", "1_SpladePooling/config.json"


@pytest.fixture(scope="module")
def planned():
    yield from serving("--models", ARCHITECTURES, "--http-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def as_written():
    yield from serving("--models", ARCHITECTURES, "--no-passes")


@pytest.fixture(scope="module")
def quantized():
    yield from serving("--models", ARCHITECTURES, "--precision", "int8")


def copy(name, tmp_path):
    return shutil.copytree(ARCHITECTURES / name, tmp_path / name)


def tasks_of(server, name):
    text = describe(server, name).text
    return [text.Task.Name(task) for task in (text.task, *text.other_tasks)]


@pytest.mark.parametrize("name", NAMES)
def test_each_output_is_its_librarys_at_every_position(planned, as_written, name):
    inputs, expected = read_case(ARCHITECTURES / name)
    for server in (planned, as_written):
        for wanted in (*([output] for output in expected), list(expected)):
            outputs = server.infer(name, inputs, outputs=wanted)
            for output in wanted:
                assert_close(outputs[output], expected[output], 1e-4)


@pytest.mark.parametrize("name", WITH_CALLS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_text_gives_what_its_library_gives(planned, transport, name):
    compare(planned, transport, name, read_text_case(ARCHITECTURES / name)["calls"])


@pytest.mark.parametrize("name", NAMES)
def test_int8_comes_close(quantized, name):
    inputs, expected = read_case(ARCHITECTURES / name)
    for output, found in quantized.infer(name, inputs).items():
        error = np.linalg.norm(found - expected[output]) / np.linalg.norm(expected[output])
        assert 1e-5 < error < 0.1


@pytest.mark.parametrize(
    ("name", "outputs", "tasks"),
    [
        ("mpnet_embedder", ["sentence_embedding"], ["EMBED", "EMBED_TOKENS"]),
        ("bert_masked_words", ["last_hidden_state"], ["EMBED_SPARSE", "EMBED_TOKENS"]),
        ("bert_splade", ["sparse_embedding"], ["EMBED_SPARSE", "EMBED_TOKENS"]),
        ("bert_pretraining", ["last_hidden_state", "pooler_output"], ["TASK_UNSPECIFIED"]),
        ("electra_reranker", ["logits"], ["RERANK"]),
    ],
)
def test_a_folder_has_its_default_outputs_and_its_tasks(planned, name, outputs, tasks):
    assert list(planned.infer(name, read_case(ARCHITECTURES / name)[0])) == outputs
    assert tasks_of(planned, name) == tasks


@pytest.mark.parametrize(
    "name",
    [
        *(f"{family}_classifier" for family in FAMILIES),
        *(f"{family}_embedder" for family in ("modernbert", "mpnet", "qwen3")),
        *("bert_splade", "bert_splade_sum", "deberta_conv", "modernbert_reranker"),
    ],
)
def test_attention_does_no_work_on_padding(planned, name):
    plan = succeeded(planned.kiln("models", name, "--plan"))
    assert "no padding" in next(line for line in plan.splitlines() if " attention " in line)


def test_callers_with_texts_of_different_lengths_share_a_batch(serve):
    server = serve("--models", ARCHITECTURES, "--threads", 1, "--max-batch-time", "1m")
    names = [f"{family}_classifier" for family in FAMILIES]
    names += ["bert_splade", "bert_splade_largest", "modernbert_tagger", "qwen3_embedder"]
    # Its attention would give weight to padding that was computed.
    names += ["deberta_word_tagger"]
    calls = {}
    with worker_held(server):
        for name in names:
            inputs, _ = read_case(ARCHITECTURES / name)
            for row, length in enumerate(inputs["attention_mask"][:2].sum(1)):
                text = {key: array[row : row + 1, :length] for key, array in inputs.items()}
                calls[name, row] = server.inference.Infer.future(
                    infer_request(name, text), PATIENCE
                )
        eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for (name, row), call in calls.items():
        for output, found in outputs_of(call.result()).items():
            expected = read_case(ARCHITECTURES / name)[1][output][row]
            assert_close(found[0], expected[: len(found[0])], 1e-4)
    for name in names:
        assert server.metric("kiln_batch_size_count", model=name) == 1, name


def test_a_batch_computes_the_padding_that_a_caller_sent(serve):
    name = "mpnet_embedder"
    server = serve("--models", ARCHITECTURES / name, "--threads", 1, "--max-batch-time", "1m")
    inputs, expected = read_case(ARCHITECTURES / name)
    calls = []
    with worker_held(server):
        for row, length in enumerate([None, 15]):
            text = {key: array[row : row + 1, :length] for key, array in inputs.items()}
            request = infer_request(name, text, outputs=["last_hidden_state"])
            calls.append(server.inference.Infer.future(request, PATIENCE))
        eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for row, call in enumerate(calls):
        found = outputs_of(call.result())["last_hidden_state"][0]
        assert_close(found, expected["last_hidden_state"][row, : len(found)], 1e-4)
    assert server.metric("kiln_batch_size_count", model=name) == 1


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("deberta_classifier", {"cls_dropout": 0.2, "pooling": {"dropout": 0}, "z_steps": 0}),
        ("deberta_answerer", {"language": "english", "name": "DebertaV2", "summary_type": "first"}),
        ("deberta_classifier", {"max_length": 192, "padding": "max_length", "total_flos": 10**15}),
        ("qwen3_embedder", {"is_matryoshka": True, "matryoshka_dimensions": [4, 8]}),
        ("electra_classifier", {"summary_type": "last", "position_embedding_type": "absolute"}),
        ("modernbert_classifier", {"reference_compile": False, "repad_logits_with_grad": False}),
        ("modernbert_classifier", {"is_causal": False, "causal_mask": False}),
        ("qwen3_classifier", {"rope_scaling": None, "max_window_layers": 1, "sliding_window": 4}),
    ],
)
def test_harmless_keys_change_nothing(tmp_path, name, keys):
    folder = copy(name, tmp_path)
    before = succeeded(kiln("init", folder, "--print"))
    edit(folder / CONFIG, **keys)
    assert succeeded(kiln("init", folder, "--print")) == before


def test_only_weights_that_a_model_could_use_get_a_warning(planned):
    warned = {name for name in NAMES if "no node uses" in str(describe(planned, name).warnings)}
    # One has a norm for relative positions that it lacks, and two stop before their last norm.
    assert warned == {"deberta_absolute", "modernbert_hidden_state", "modernbert_last_state_untied"}


@pytest.mark.parametrize("name", [name for name in NAMES if "masked" in name])
def test_a_head_of_pretraining_that_is_not_used_gets_no_warning(serve, tmp_path, name):
    folder = copy(name, tmp_path)
    edit(folder / CONFIG, architectures=None)
    assert not describe(serve("--models", folder), name).warnings


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("bert_masked_words", "cls."),
        ("bert_masked_words", "cls.predictions.bias"),
        ("bert_untied", "cls.predictions.decoder.weight"),
    ],
)
def test_a_masked_language_folder_without_its_head_is_a_bare_model(serve, tmp_path, name, lacking):
    folder = copy(name, tmp_path)
    weights = read_safetensors(folder / "model.safetensors")
    kept = {path: array for path, array in weights.items() if not path.startswith(lacking)}
    write_safetensors(folder / "model.safetensors", kept)
    server, (inputs, expected) = serve("--models", folder), read_case(folder)
    assert not describe(server, name).other_signatures
    assert tasks_of(server, name) == ["TASK_UNSPECIFIED" if "untied" in name else "EMBED_TOKENS"]
    found = server.infer(name, inputs)["last_hidden_state"]
    assert_close(found, expected["last_hidden_state"], 1e-4)


def rope(**parameters):
    return {"rope_parameters": parameters}


@pytest.mark.parametrize(
    ("name", "file", "changes", "named"),
    [
        ("mpnet_long", CONFIG, {"is_decoder": True}, "is_decoder"),
        ("mpnet_long", CONFIG, {"architectures": ["MPNetForMultipleChoice"]}, "MultipleChoice"),
        ("electra_causal", CONFIG, {"architectures": ["ElectraForCausalLM"]}, "ForCausalLM"),
        ("electra_causal", CONFIG, {"position_embedding_type": "relative_key"}, "relative_key"),
        ("modernbert_long", CONFIG, {"is_causal": True}, "is_causal"),
        ("modernbert_long", CONFIG, {"head_dim": 4}, "head_dim"),
        ("modernbert_long", CONFIG, {"classifier_pooling": "max"}, "classifier_pooling"),
        ("modernbert_long", CONFIG, {"layer_types": ["full_attention"]}, "1 layer_types for 3"),
        ("modernbert_long", CONFIG, {"layer_types": ["chunked_attention"] * 3}, "chunked"),
        ("modernbert_long", CONFIG, rope(full_attention={"rope_type": "yarn"}), "yarn"),
        ("modernbert_long", CONFIG, rope(rope_theta=5), "rope_theta"),
        ("modernbert_masked", CONFIG, {"global_attn_every_n_layers": 0}, "every_n_layers of 0"),
        ("modernbert_masked", CONFIG, {"local_rope_theta": None}, "local_rope_theta"),
        ("modernbert_masked", CONFIG, {"rope_scaling": {"type": "linear", "factor": 2}}, "type"),
        ("modernbert_masked", CONFIG, {"num_hidden_layers": 2**31}, "layers.3"),
        ("modernbert_embedder", ENCODER, {"config_args": {"local_rope_theta": 5}}, "local_rope"),
        ("deberta_long", CONFIG, {"position_buckets": 9}, "reads 18 rows"),
        ("deberta_long", CONFIG, {"position_buckets": 8.5}, "position_buckets must"),
        ("deberta_long", CONFIG, {"share_att_key": False}, "pos_key_proj"),
        ("deberta_conv", CONFIG, {"conv_kernel_size": 2}, "conv_kernel_size"),
        ("deberta_conv", CONFIG, {"conv_act": "mish"}, "mish"),
        ("deberta_conv", CONFIG, {"model_type": "deberta"}, '"deberta"'),
        ("qwen3_long", CONFIG, {"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "yarn"),
        ("qwen3_long", CONFIG, {"rope_scaling": {"type": "dynamic", "factor": 4}}, "dynamic"),
        ("qwen3_long", CONFIG, {"rope_scaling": {"type": "linear"}}, "no factor"),
        ("qwen3_long", CONFIG, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3_eager", CONFIG, rope(partial_rotary_factor=0.5), "partial_rotary_factor"),
        ("qwen3_eager", CONFIG, rope(mrope_section=[1, 2]), "mrope_section"),
        ("qwen3_eager", CONFIG, {"use_sliding_window": False}, "use_sliding_window"),
        ("qwen3_embedder", CONFIG, {"auto_map": {"AutoModel": "own.Qwen"}}, "auto_map"),
        ("qwen3_embedder", ENCODER, {"transformer_task": "text-generation"}, "text-generation"),
        ("bert_splade", SPLADE, {"pooling_strategy": "mean"}, "pooling_strategy"),
        ("bert_splade", SPLADE, {"activation_function": "gelu"}, "activation_function"),
        ("bert_splade", SPLADE, {"unheard_of": 1}, "unheard_of"),
        ("bert_splade", ENCODER, {"transformer_task": "feature-extraction"}, "SpladePooling"),
        ("bert_splade", WHOLE, {"max_active_dims": 0}, "max_active_dims"),
        ("bert_splade", WHOLE, {"truncate_dim": 5}, "truncate_dim"),
        ("bert_splade", CONFIG, {"tie_word_embeddings": False}, "masked-language head"),
    ],
)
def test_what_kiln_would_compute_wrongly_is_refused_by_name(tmp_path, name, file, changes, named):
    folder = copy(name, tmp_path)
    edit(folder / file, **changes)
    assert_failed(kiln("init", folder), named)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_key_that_kiln_does_not_know_is_refused(tmp_path, family):
    folder = copy(f"{family}_tagger", tmp_path)
    edit(folder / CONFIG, unheard_of=False)
    assert_failed(kiln("init", folder), "unheard_of")


@pytest.mark.parametrize("key", ["attention_bias", "classifier_bias", "mlp_bias", "norm_bias"])
def test_a_bias_that_the_config_denies_is_refused(serve, tmp_path, key):
    folder = copy("modernbert_tagger", tmp_path)
    edit(folder / CONFIG, **{key: False})
    server = serve("--models", folder)
    with refused("FAILED_PRECONDITION", "bias"):
        server.infer(folder.name, read_case(folder)[0])


def test_a_module_after_splades_pooling_is_refused(tmp_path):
    file = copy("bert_splade", tmp_path) / "modules.json"
    other = {"path": "2", "type": "sentence_transformers.models.Normalize"}
    file.write_text(json.dumps([*json.loads(file.read_text()), other]))
    assert_failed(kiln("init", file.parent), "Normalize")


def test_a_reranker_with_a_chat_template_takes_only_tensors(tmp_path):
    folder = copy("electra_reranker", tmp_path)
    assert "task: RERANK" in succeeded(kiln("init", folder, "--print"))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert "task: RERANK" not in succeeded(kiln("init", folder, "--print"))
    assert "chat_template" in succeeded(kiln("init", folder))
