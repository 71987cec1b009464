"""Texts of all callers share batches, and none of them affects another."""

import numpy as np
import pytest
from kiln_testing.callers import await_idle, worker_held
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.operating import memory
from kiln_testing.programs import PATIENCE, SANITIZED, eventually
from kiln_testing.protocol import models_pb2, refused, text_pb2

WORDS = ["the", "potter", "fires", "clay", "in", "a", "kiln", "and", "Anna", "walks", "to", "Paris"]


def sentences(rng, count, most_words=30):
    return [" ".join(rng.choice(WORDS, rng.integers(most_words))) for _ in range(count)]


def vectors(response):
    return np.float32([each.values for each in response.embeddings])


def embed(server, texts):
    return vectors(server.text.Embed(text_pb2.EmbedRequest(texts=texts), PATIENCE))


def queue_up(server, method, requests):
    calls = []
    with worker_held(server):
        for request in requests:
            calls.append(method.future(request, PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    return calls


@pytest.fixture
def one_worker(serve):
    flags = ("--models", TEXT_MODELS, "--threads", 1, "--max-batch-time", "1m")
    return lambda *more: serve(*flags, *more)


@pytest.mark.parametrize("batch_tokens", [1, 50, 1024])
def test_a_vector_does_not_depend_on_its_companions(one_worker, rng, batch_tokens):
    server = one_worker("--max-batch-tokens", batch_tokens)
    texts = sentences(rng, 40)
    alone = np.concatenate([embed(server, [text]) for text in texts])
    np.testing.assert_allclose(embed(server, texts), alone, rtol=0, atol=1e-6)


def test_entities_do_not_depend_on_their_companions(one_worker, rng):
    server = one_worker()
    steps = server.models.Describe(models_pb2.DescribeRequest(model="tagger", plan=True)).steps
    assert all("texts unpadded" in step.notes for step in steps if step.op == "attention")

    def tag(texts):
        request = text_pb2.TagRequest(texts=texts, aggregation="NONE", keep_outside=True)
        return [entity for result in server.text.Tag(request).results for entity in result.entities]

    texts = sentences(rng, 12)
    together, alone = tag(texts), [entity for text in texts for entity in tag([text])]
    assert [(each.label, each.span) for each in together] == [
        (each.label, each.span) for each in alone
    ]
    np.testing.assert_allclose([e.score for e in together], [e.score for e in alone], atol=1e-5)


@pytest.mark.parametrize(("flags", "runs"), [((), 1), (("--max-batch-size", 2), 3)])
def test_waiting_callers_share_a_batch(one_worker, rng, flags, runs):
    server = one_worker(*flags)
    groups = [sentences(rng, 2) for _ in range(6)]
    requests = [text_pb2.EmbedRequest(texts=texts) for texts in groups]
    answers = [vectors(call.result()) for call in queue_up(server, server.text.Embed, requests)]
    assert server.metric("kiln_batch_size_count", model="embedder") == runs
    assert server.metric("kiln_batch_size_sum", model="embedder") == 6
    for texts, answer in zip(groups, answers, strict=True):
        np.testing.assert_allclose(answer, embed(server, texts), rtol=0, atol=1e-6)
    await_idle(server)


def test_a_bad_or_abandoned_request_fails_alone(one_worker):
    server = one_worker()
    good = text_pb2.EmbedRequest(texts=["clay"])
    bad = text_pb2.EmbedRequest(texts=["clay", "clay " * 99], options={"truncate": False})
    with worker_held(server):
        calls = [server.text.Embed.future(each, PATIENCE) for each in (good, bad, good, good)]
        eventually(lambda: server.metric("kiln_queued_requests") == 4)
        calls[2].cancel()
    with refused("INVALID_ARGUMENT", "texts[1]"):
        calls[1].result()
    for call in (calls[0], calls[3]):
        np.testing.assert_allclose(vectors(call.result()), embed(server, ["clay"]), atol=1e-6)
    await_idle(server)


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
def test_2048_texts_of_any_lengths_fit_in_512_mib(serve, rng):
    server = serve("--models", TEXT_MODELS, "--max-memory-bytes", 512 << 20)
    kinds = [
        "",
        "clay " * 2_000_000,
        "窑" * 100_000,
        *sentences(rng, 20, 3000),
        *sentences(rng, 20),
    ]
    order = [*range(3), *rng.integers(3, len(kinds), 2045)]
    expected = np.concatenate([embed(server, [text]) for text in kinds])[order]
    np.testing.assert_allclose(embed(server, [kinds[i] for i in order]), expected, atol=1e-6)
    assert memory(server, "VmHWM") < 256 << 20
