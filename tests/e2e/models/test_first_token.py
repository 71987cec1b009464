"""A model that reads only its first token computes no more of its last layer than that needs."""

import shutil

import numpy as np
import pytest
from kiln_testing.callers import worker_held
from kiln_testing.cases import MODELS, assert_matches, read_case
from kiln_testing.programs import PATIENCE, eventually, kiln, succeeded
from kiln_testing.protocol import infer_request, models_pb2, outputs_of, refused, tensor_pb2
from kiln_testing.reference import assert_close

ANY_PADDING, CLS = "bert_classifier/any_padding", "bert_sentences/cls"
NAMES = ["roberta_classifier", "distilbert_classifier", ANY_PADDING, CLS]


def place(name, folder, *flags):
    """A tiny model, or a variant of one, with what its own library gives."""
    shutil.copytree(MODELS / "hub" / name.split("/")[0], folder)
    if "/" in name:
        shutil.copytree(MODELS / "hub_variants" / name, folder, dirs_exist_ok=True)
    succeeded(kiln("init", folder, *flags))
    return folder


def describe(server):
    return server.models.Describe(models_pb2.DescribeRequest(model="m", plan=True))


def noted(server, note):
    return " ".join(step.op for step in describe(server).steps if note in step.notes)


@pytest.mark.parametrize("name", NAMES)
def test_only_keys_and_values_are_computed_for_other_tokens(serve, tmp_path, name):
    folder = place(name, tmp_path / "m")
    server = serve("--models", folder)
    assert_matches(server, "m", folder)
    layer = "linear attention linear layer_norm linear linear layer_norm"
    assert noted(server, "one position") == layer
    assert noted(server, "no padding") == f"{layer} linear linear"


@pytest.mark.parametrize("name", ["bert_three_poolings", "xlm_roberta"])
def test_every_token_is_computed_if_an_output_needs_it(serve, tmp_path, name):
    assert not noted(serve("--models", place(name, tmp_path / "m")), "one position")


@pytest.mark.parametrize("name", [ANY_PADDING, CLS])
def test_callers_of_different_lengths_share_a_batch(serve, tmp_path, name):
    folder = place(name, tmp_path / "m")
    server = serve("--models", folder, "--threads", 1, "--max-batch-time", "1m")
    inputs, expected = read_case(folder)
    # Only the second is padded on the right. The last two begin with padding.
    lengths = [7, 3, 7, 7]
    calls = []
    with worker_held(server):
        for row, length in enumerate(lengths):
            text = {key: array[row : row + 1, :length] for key, array in inputs.items()}
            calls.append(server.inference.Infer.future(infer_request("m", text), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for key, wanted in expected.items():
        assert_close([outputs_of(call.result())[key][0] for call in calls], wanted, 1e-4)
    assert server.metric("kiln_batch_size_count", model="m") == 1


def test_a_large_request_runs_in_slices(serve, tmp_path):
    folder = place(ANY_PADDING, tmp_path / "m")
    # The same, but that its rows are not known to be independent.
    manifest = shutil.copytree(folder, tmp_path / "whole") / "model.pbtxt"
    manifest.write_text(manifest.read_text().replace('"batch"', '"rows"'))
    server = serve("--models", tmp_path, "--threads", 1, "--max-admitted-bytes", "4MiB")
    inputs, expected = read_case(folder)
    many = {key: np.tile(array, (1001, 1)) for key, array in inputs.items()}
    with refused("RESOURCE_EXHAUSTED", 'model "whole"'):
        server.infer("whole", many)
    assert_close(server.infer("m", many)["logits"], np.tile(expected["logits"], (1001, 1)), 1e-4)


@pytest.mark.parametrize("name", [ANY_PADDING, CLS])
def test_int8_gives_what_it_gives_for_every_token(serve, tmp_path, name):
    folder = place(name, tmp_path / "m", "--precision", "int8")
    planned, written = serve("--models", folder), serve("--models", folder, "--no-passes")
    if describe(planned).precision != tensor_pb2.INT8:
        pytest.skip("this CPU cannot run INT8")
    assert noted(planned, "one position")
    inputs, exact = read_case(folder)
    found, expected = planned.infer("m", inputs), written.infer("m", inputs)
    for key in exact:
        # A difference in the last bit may round to another integer, but seldom does.
        error = np.abs(expected[key] - exact[key]).mean()
        assert np.abs(found[key] - expected[key]).mean() < error / 2
