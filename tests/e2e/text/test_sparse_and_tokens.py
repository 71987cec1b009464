"""EmbedSparse and EmbedTokens: their choice of a model, their batches and their memory.

test_text_architectures.py compares their values with the libraries'.
"""

import json
import shutil

import numpy as np
import pytest
from kiln_testing.callers import await_idle, worker_held
from kiln_testing.cases import ARCHITECTURES, TEXT_MODELS
from kiln_testing.operating import MIB, memory
from kiln_testing.programs import PATIENCE, SANITIZED, Server, eventually
from kiln_testing.protocol import refused, text_pb2
from kiln_testing.reference import read_safetensors, write_safetensors

SPLADE = ARCHITECTURES / "bert_splade"
TEXTS = ["A kiln fires clay.", "", "Anna walks to Paris, and the potter stays.", "clay " * 40]


@pytest.fixture(scope="module")
def sparse_server():
    ids = [f"--model-id={each}" for each in (SPLADE, TEXT_MODELS / "embedder")]
    flags = ("--threads", 1, "--max-batch-time", "1m", "--http-address", "127.0.0.1:0")
    server = Server(*ids, "--model-id", TEXT_MODELS / "tagger", *flags)
    try:
        yield server.connect()
    finally:
        server.stop()


def sparse(server, texts, **fields):
    response = server.text.EmbedSparse(text_pb2.EmbedSparseRequest(texts=texts, **fields), PATIENCE)
    return [dict(zip(each.indices, each.values, strict=True)) for each in response.embeddings]


def tokens_request(texts, model="embedder"):
    return text_pb2.EmbedTokensRequest(model=model, texts=texts)


def test_a_model_says_all_that_it_can_do(sparse_server):
    with refused("FAILED_PRECONDITION", "cannot give sparse vectors: it is made to embed, and to "):
        sparse(sparse_server, ["a"], model="embedder")
    with refused("FAILED_PRECONDITION", "made to give sparse vectors, and to give each token's"):
        sparse_server.text.Embed(text_pb2.EmbedRequest(model="bert_splade", texts=["a"]))
    with refused("INVALID_ARGUMENT", "several can give each token's vector: bert_splade"):
        sparse_server.text.EmbedTokens(tokens_request(["a"], model=""))
    info = sparse_server.http("/info?model=bert_splade").ok()
    assert info["model_type"] == {"embedding": {"pooling": "splade"}}
    assert info["routes"] == {"text": ["/embed_sparse", "/embed_all", "/tokenize"], "image": []}


def test_callers_share_batches_of_one_task(sparse_server):
    def runs():
        return sparse_server.metric("kiln_batch_size_count", model="bert_splade")

    text, calls, before = sparse_server.text, [], runs()
    asked = [(text.EmbedSparse, text_pb2.EmbedSparseRequest(texts=[each])) for each in TEXTS]
    asked += [(text.EmbedTokens, tokens_request([each], "bert_splade")) for each in TEXTS]
    with worker_held(sparse_server):
        for method, request in asked:
            calls.append(method.future(request, PATIENCE))
            eventually(lambda: sparse_server.metric("kiln_queued_requests") == len(calls))
    together = [call.result().embeddings[0].values for call in calls]
    assert runs() == before + 2
    for values, (method, request) in zip(together, asked, strict=True):
        np.testing.assert_allclose(values, method(request).embeddings[0].values, atol=1e-5)
    await_idle(sparse_server)


def test_replies_are_bounded(serve):
    server = serve("--model-id", SPLADE, "--max-output-bytes", 50_000)
    assert sparse(server, TEXTS[:1])
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes", "send fewer texts"):
        sparse(server, TEXTS * 50)
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes", "send fewer texts"):
        server.text.EmbedTokens(tokens_request(TEXTS * 5, "bert_splade"))


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
def test_2048_texts_with_berts_vocabulary_fit_in_256_mib(serve, sparse_server, tmp_path):
    """The words that are added never get a weight. All the vectors would take 250 MB as floats."""
    folder, words = shutil.copytree(SPLADE, tmp_path / "wide"), 30_522
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": words}))
    tensors = read_safetensors(folder / "model.safetensors")
    for name, array in tensors.items():
        if len(array) == config["vocab_size"]:
            tensors[name] = np.pad(array, [(0, words - len(array))] + [(0, 0)] * (array.ndim - 1))
    write_safetensors(folder / "model.safetensors", tensors)
    server = serve("--model-id", folder, "--max-memory-bytes", 256 * MIB)
    texts = ["clay", "a kiln", "", "Paris"] * 511 + TEXTS
    found = sparse(server, texts)
    assert memory(server, "VmHWM") < 160 * MIB
    for each, expected in zip(found, sparse(sparse_server, texts), strict=True):
        assert each.keys() == expected.keys()
        np.testing.assert_allclose([*each.values()], [*expected.values()], atol=1e-5)
