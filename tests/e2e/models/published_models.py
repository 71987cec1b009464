"""Published models give what their own libraries give. Run it through ./dev test models.

That first runs kiln_testing.models.references, which downloads the models and writes what they must
give. Without it these tests cannot run, so this file's name keeps it out of the plain ./dev test.
"""

from pathlib import Path

import numpy as np
import pytest
from kiln_testing.cases import MNIST, assert_matches, place_mnist, read_case
from kiln_testing.models.cache import REFERENCES
from kiln_testing.programs import kiln, succeeded
from kiln_testing.protocol import models_pb2, tensor_pb2
from kiln_testing.text_cases import TRANSPORTS, compare, read_text_case

MINILM = REFERENCES / "all-MiniLM-L6-v2"
MODELS = [
    "all-MiniLM-L6-v2",
    "ms-marco-MiniLM-L6-v2",
    "distilbert-base-uncased-finetuned-sst-2-english",
    "resnet18.a1_in1k",
    "resnet-50",
]
TEXT_MODEL_IDS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
]


@pytest.fixture
def serve_hub(serve, tmp_path):
    def start(reference, precision="f32", **options):
        out = tmp_path / "model"
        succeeded(kiln("init", reference / "model", "--out", out, "--precision", precision))
        return serve("--models", out, **options)

    return start


def cosines(embeddings):
    expected = read_case(MINILM)[1]["sentence_embedding"][: len(embeddings)].astype(np.float64)
    lengths = np.linalg.norm(embeddings, axis=1) * np.linalg.norm(expected, axis=1)
    return np.sum(embeddings * expected, axis=1) / lengths


def embed(server, precision, count=None):
    described = server.models.Describe(models_pb2.DescribeRequest(model="model"))
    if tensor_pb2.DataType.Name(described.precision) != precision:
        pytest.skip(f"this CPU cannot run {precision}")
    inputs = {name: array[:count] for name, array in read_case(MINILM)[0].items()}
    return server.infer("model", inputs)["sentence_embedding"]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_what_its_own_library_gives(serve_hub, name):
    assert_matches(serve_hub(REFERENCES / name), "model", REFERENCES / name)


@pytest.mark.parametrize("model_id", TEXT_MODEL_IDS)
def test_text_in_gives_what_the_models_own_library_gives(serve, model_id):
    server = serve("--model-id", model_id, "--http-address", "127.0.0.1:0")
    calls = read_text_case(REFERENCES / "text" / model_id)["calls"]
    for transport in TRANSPORTS:
        largest = compare(server, transport, Path(model_id).name, calls)
        print(f"{model_id} over {transport}: the largest difference is {largest:.1e}")


def test_embeddings_in_bf16_keep_their_direction(serve_hub):
    # Where the CPU lacks bf16, this has oneDNN emulate it.
    found = cosines(embed(serve_hub(MINILM, "bf16", env={"KILN_EMULATE_BF16": 1}), "BF16"))
    print(f"bf16: mean cosine {found.mean():.6f}, least {found.min():.6f}")
    assert 0.999 < found.min() < 1 - 1e-9


def test_embeddings_in_int8_are_no_worse_than_onnx_runtimes(serve_hub):
    ours = cosines(embed(serve_hub(MINILM, "int8"), "INT8"))
    with np.load(MINILM / "int8.npz") as quantized:
        theirs = {f"ONNX Runtime, {way}": cosines(found) for way, found in quantized.items()}
    for name, found in {"Kiln": ours, **theirs}.items():
        print(f"int8, {name}: mean cosine {found.mean():.6f}, least {found.min():.6f}")
    assert ours.mean() >= max(found.mean() for found in theirs.values())
    assert ours.min() >= max(found.min() for found in theirs.values())
    assert ours.mean() >= 0.999


@pytest.mark.parametrize("name", [name for name in MNIST if name.endswith(".bin")])
def test_burns_mnist_records_give_what_pytorch_gives(serve, external_data, tmp_path, name):
    server = serve("--models", place_mnist(tmp_path / "model", external_data / "burn" / name))
    inputs, expected = read_case(REFERENCES / name)
    logits = server.infer("model", inputs)["logits"]
    np.testing.assert_allclose(logits, expected["logits"], rtol=0, atol=1e-4)
