"""Texts of many times --max-batch-tokens: their memory, and the other callers' turns."""

import json
import re
import shutil

import grpc
import pytest
from kiln_testing.callers import await_idle
from kiln_testing.cases import ARCHITECTURES
from kiln_testing.operating import MIB
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import refused, text_pb2

LIMIT = 32_768
SENTENCE = "The potter fires the clay in the kiln. "


@pytest.fixture(params=["modernbert_embedder", "qwen3_embedder"])
def folder(request, tmp_path):
    """The model, with Qwen3's own limit."""
    copy = shutil.copytree(ARCHITECTURES / request.param, tmp_path / "long")
    for name, key in {
        "config.json": "max_position_embeddings",
        "sentence_bert_config.json": "max_seq_length",
    }.items():
        (copy / name).write_text(json.dumps(json.loads((copy / name).read_text()) | {key: LIMIT}))
    return copy


def embedding_of(text, **options):
    return text_pb2.EmbedRequest(texts=[text], options=options)


def test_memory_is_in_proportion_to_the_tokens_and_not_the_bytes(serve, folder):
    """The server has room only to count tokens, so it says what running them would take."""
    text = SENTENCE * 1700
    server = serve("--model-id", folder, "--max-admitted-bytes", 32 * MIB + 3 * len(text))
    tokens = server.text.Tokenize(text_pb2.TokenizeRequest(texts=[SENTENCE * 100])).report.tokens
    assert 17 * tokens < LIMIT < len(text)

    def needed(**options):
        with pytest.raises(grpc.RpcError) as refusal:
            server.text.Embed(embedding_of(text, **options), PATIENCE)
        return int(re.search(r"needs (\d+) bytes", refusal.value.details())[1])

    quarter, half, whole = (needed(max_tokens=17 * tokens // part) for part in (4, 2, 1))
    assert whole - half == pytest.approx(2 * (half - quarter), rel=0.1)
    assert needed() == pytest.approx(whole, abs=100)


def test_a_short_text_overtakes_a_long_one(serve, folder):
    server = serve("--model-id", folder, "--threads", 1, "--max-memory-bytes", 512 * MIB)
    request = text_pb2.EmbedRequest(texts=[SENTENCE * 8000] * 20)
    call = server.text.Embed.future(request)
    eventually(lambda: server.metric("kiln_admitted_bytes") > 36 * MIB)
    for _ in range(5):
        assert server.text.Embed(embedding_of(SENTENCE), PATIENCE).embeddings
    assert not call.done()
    call.cancel()
    await_idle(server)
    with refused("INVALID_ARGUMENT", f"texts[0]: it has more than the limit of {LIMIT} tokens"):
        server.text.Embed(embedding_of(SENTENCE * 8000, truncate=False), PATIENCE)
