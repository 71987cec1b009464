"""Whole models give what Burn, transformers, sentence-transformers and timm give."""

import json
import os
import re

import numpy as np
import pytest
from kiln_testing.cases import MNIST, MODELS, assert_matches, place, place_mnist, read_case
from kiln_testing.image_requests import png_of
from kiln_testing.programs import BIN, PATIENCE, Server, kiln, run, succeeded
from kiln_testing.protocol import ROOT, image_pb2, models_pb2, refused
from kiln_testing.reference import assert_close

BURN = sorted((MODELS / "burn").iterdir())
HUB = sorted((MODELS / "hub").iterdir())


@pytest.fixture(scope="module")
def tiny_repository(tmp_path_factory):
    """Burn's models with their manifests, and the others with those of kiln init."""
    repository = tmp_path_factory.mktemp("models")
    for folder in BURN:
        (repository / folder.name).symlink_to(folder)
    for folder in HUB:
        succeeded(kiln("init", folder, "--out", repository / folder.name))
    return repository


@pytest.fixture(scope="module", params=[(), ("--no-passes",)], ids=["planned", "as written"])
def tiny(request, tiny_repository):
    server = Server("--models", tiny_repository, *request.param)
    try:
        yield server.connect()
    finally:
        server.stop()


@pytest.mark.parametrize("folder", BURN + HUB, ids=lambda folder: folder.name)
def test_a_model_gives_what_its_own_library_gives(tiny, folder):
    assert_matches(tiny, folder.name, folder)


@pytest.mark.parametrize("name", ["bert_sentences", "bert_three_poolings", "roberta_classifier"])
def test_a_text_gives_the_same_without_its_padding(tiny, name):
    inputs, expected = read_case(MODELS / "hub" / name)
    for row, length in enumerate(inputs["attention_mask"].sum(1)):
        alone = {key: array[row : row + 1, :length] for key, array in inputs.items()}
        for key, output in tiny.infer(name, alone).items():
            assert_close(output[0], expected[key][row], 1e-4)


@pytest.mark.parametrize(("name", "most"), [("distilbert_classifier", 16), ("xlm_roberta", 14)])
def test_a_bad_token_or_too_long_a_text_is_invalid(tiny, name, most):
    def infer(length, token=5):
        ones = np.ones((1, length), np.int64)
        return tiny.infer(name, {"input_ids": ones * token, "attention_mask": ones})

    infer(most, 39)
    for length, token in ((most + 1, 5), (3, 40), (3, -1)):
        with refused("INVALID_ARGUMENT"):
            infer(length, token)


def test_no_model_loads_with_a_warning(tiny):
    def warnings(folder):
        return tiny.models.Describe(models_pb2.DescribeRequest(model=folder.name)).warnings

    assert not [folder.name for folder in BURN + HUB if warnings(folder)]


@pytest.mark.parametrize("extension", ["mpk", "bin", "safetensors"])
def test_burns_other_formats_give_the_same(serve, tmp_path, extension):
    # Bincode has positions for paths. An encoder has 16 tensors a layer, and a BiLstm 32.
    positions = {
        "topics": {"embedding_token": 0, "embedding_pos": 1, "transformer": 2, "output": 34},
        "tagger": {"embedding": 0, "lstm": 1, "output": 33},
    }
    for name, paths in positions.items():
        text = (MODELS / "burn" / name / "model.pbtxt").read_text().replace("bpk", extension)
        if extension == "bin":
            text = text.replace("n_heads:", "n_layers: 2 n_heads:")
            for path, position in paths.items():
                text = text.replace(f'weights: "{path}"', f'weights: "{position}"')
        place(tmp_path / name, MODELS / "burn" / name / f"model.{extension}", text + "layout: BURN")
    server = serve("--models", tmp_path)
    for name in positions:
        assert_matches(server, name, MODELS / "burn" / name)


def test_the_example_reads_digits_that_it_has_not_seen_as_burn_does(server):
    assert_matches(server, "digits", MODELS / "digits")
    inputs, _ = read_case(MODELS / "digits")
    labels = json.loads((MODELS / "digits/labels.json").read_text())
    assert np.mean(server.infer("digits", inputs)["probabilities"].argmax(1) == labels) > 0.97


def test_the_example_reads_pictures_of_dark_digits_on_white(server):
    inputs, expected = read_case(MODELS / "digits")
    shades = np.round(255 - inputs["image"][:20] * 255 / 16)
    files = [png_of(np.kron(one[..., None], np.ones((3, 3, 3)))) for one in shades]
    request = image_pb2.ClassifyImagesRequest(model="digits", images=files)
    results = server.image.Classify(request, timeout=PATIENCE).results
    best = [int(result.labels[0].label) for result in results]
    assert best == expected["probabilities"][:20].argmax(1).tolist()
    # A byte holds a pixel only to 1 part in 500.
    scores = [result.labels[0].score for result in results]
    assert_close(scores, expected["probabilities"][:20].max(1), 0.02)


def test_the_readmes_example_reads_a_seven(server):
    (command,) = re.findall(r"^kiln infer digits '[^']*'", (ROOT / "README.md").read_text(), re.M)
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "KILN_ADDRESS": server.address}
    printed = succeeded(run("bash", "-ec", command, env=env))
    probabilities = json.loads(printed[printed.index("[[") :])
    assert np.argmax(probabilities) == 7
    assert np.max(probabilities) > 0.99


def test_burns_own_mnist_models_read_their_samples(serve, external_data, tmp_path):
    data = external_data / "burn"
    for name in MNIST:
        place_mnist(tmp_path / name, data / name)
    server, inputs = serve("--models", tmp_path), {"image": np.load(data / "mnist_images.npy")}
    logits = {name: server.infer(name, inputs)["logits"] for name in MNIST}
    expected = np.load(data / "mnist_logits.npy")
    np.testing.assert_allclose(logits["v0.22dev_mnist_bn.bpk"], expected, rtol=0, atol=1e-4)
    # published_models.py checks these against PyTorch. The samples are 0 to 9.
    for name, output in logits.items():
        assert np.sum(output.argmax(1) == np.arange(10)) >= 9, name
