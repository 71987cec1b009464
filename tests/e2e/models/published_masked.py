"""Published masked-language models give what transformers and SparseEncoder give.

Run it through ./dev test models, as published_models.py. Each difference is measured against
the largest value of its text's result.
"""

from pathlib import Path

import numpy as np
import pytest
from kiln_testing.models import hub
from kiln_testing.models.cache import REFERENCES
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import text_pb2
from kiln_testing.reference import assert_close

pytestmark = pytest.mark.parametrize("transport", ["gRPC", "HTTP"])


@pytest.fixture(scope="module", params=[hub.MODERNBERT, hub.BERT, hub.DISTILBERT, hub.ROBERTA])
def model_id(request):
    return request.param


@pytest.fixture(scope="module")
def served(model_id):
    server = Server("--model-id", model_id, "--http-address", "127.0.0.1:0")
    try:
        yield server.connect()
    finally:
        server.stop()


@pytest.fixture(scope="module")
def case(model_id):
    with np.load(REFERENCES / "masked" / f"{Path(model_id).name}.npz") as arrays:
        return dict(arrays)


def compare(what, found, expected, tolerance=1e-4):
    pairs = list(zip(found, expected, strict=True))
    largest = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    print(f"\n{what}: the largest difference is {largest:.1e} of the largest value")
    for ours, theirs in pairs:
        assert_close(ours, theirs, tolerance)


def test_each_token_has_its_librarys_vector(served, model_id, case, transport):
    texts = case["texts"].tolist()
    if transport == "gRPC":
        reply = served.text.EmbedTokens(text_pb2.EmbedTokensRequest(texts=texts), timeout=PATIENCE)
        found = [np.reshape(each.values, (-1, each.width)) for each in reply.embeddings]
    else:
        found = [np.array(each) for each in served.http("/embed_all", {"inputs": texts}).ok()]
    expected = np.split(case["tokens"], case["lengths"].cumsum()[:-1])
    compare(f"{model_id}'s tokens over {transport}", found, expected)


def test_each_text_has_splades_vector(served, model_id, case, transport):
    texts = case["texts"].tolist()
    if transport == "gRPC":
        reply = served.text.EmbedSparse(text_pb2.EmbedSparseRequest(texts=texts), timeout=PATIENCE)
        entries = [zip(each.indices, each.values, strict=True) for each in reply.embeddings]
    else:
        reply = served.http("/embed_sparse", {"inputs": texts}).ok()
        entries = [[(entry["index"], entry["value"]) for entry in each] for each in reply]
    found = np.zeros_like(case["sparse"])
    for row, each in zip(found, entries, strict=True):
        indices, values = zip(*each, strict=True)
        assert min(values) > 0
        row[list(indices)] = values
    # A small weight has the whole error of its logit, and ModernBERT's logits reach 50. On one of
    # these texts, PyTorch's FP32 is 9e-5 from its own float64.
    tolerance = 5e-4 if model_id == hub.MODERNBERT else 1e-4
    compare(f"{model_id}'s sparse vectors over {transport}", found, case["sparse"], tolerance)


def test_the_logits_are_the_librarys(served, model_id, case, transport):
    name = Path(model_id).name
    inputs = {key: case[key] for key in ("input_ids", "attention_mask")}
    if transport == "gRPC":
        found = served.infer(name, inputs, outputs=["logits"])["logits"]
    else:
        tensors = [
            {"name": key, "datatype": "INT64", "shape": array.shape, "data": array.tolist()}
            for key, array in inputs.items()
        ]
        body = {"inputs": tensors, "outputs": [{"name": "logits"}]}
        (output,) = served.http(f"/v2/models/{name}/infer", body).ok()["outputs"]
        found = np.reshape(output["data"], output["shape"])
    compare(f"{model_id}'s logits over {transport}", found, case["logits"])
