"""What the calls of kiln.v1.Text accept, refuse and report."""

import shutil

import numpy as np
import pytest
from kiln_testing.callers import write_slow_model
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.operating import held_up
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import refused, text_pb2

SHORT = "A kiln fires clay."
LONG = "Clay is fired in a kiln. " * 40
LIMIT = 32


@pytest.fixture(scope="module")
def texts_server():
    server = Server("--models", TEXT_MODELS, "--log-requests", "all")
    try:
        yield server.connect()
    finally:
        server.stop()


def call(server, method, metadata=(), **fields):
    request = getattr(text_pb2, method + "Request")(**fields)
    return getattr(server.text, method)(request, PATIENCE, metadata)


def embed(server, *texts, **fields):
    response = call(server, "Embed", texts=texts, **fields)
    return np.float32([each.values for each in response.embeddings])


@pytest.mark.parametrize(
    ("method", "fields", "model"),
    [
        ("Embed", {}, "embedder"),
        ("Rerank", {"query": "clay"}, "reranker"),
        ("Classify", {}, "classifier"),
        ("Tag", {}, "tagger"),
        ("Answer", {"question": "What?"}, "answerer"),
    ],
)
def test_the_one_model_of_a_task_need_not_be_named(texts_server, method, fields, model):
    report = call(texts_server, method, texts=[SHORT], **fields).report
    assert (report.model, report.version) == (model, 1)


def test_one_of_several_models_must_be_named(texts_server):
    with refused("INVALID_ARGUMENT", "must name a model", "embedder", "tagger"):
        call(texts_server, "Tokenize", texts=[SHORT])


def test_a_reranker_does_not_stand_in_for_a_classifier_that_failed(serve, tmp_path):
    for name in ("reranker", "embedder"):
        shutil.copytree(TEXT_MODELS / name, tmp_path / name)
    assert call(serve("--models", tmp_path), "Classify", texts=[SHORT]).report.model == "reranker"
    (tmp_path / "classifier").mkdir()
    (tmp_path / "classifier/model.safetensors").write_bytes(b"cut short")
    with refused("NOT_FOUND", "no model that serves is made to classify"):
        call(serve("--models", tmp_path), "Classify", texts=[SHORT])


def test_a_model_of_another_kind_says_what_it_does(texts_server, server):
    with refused("FAILED_PRECONDITION", '"tagger" cannot embed', "made to tag tokens"):
        embed(texts_server, SHORT, model="tagger")
    with refused("FAILED_PRECONDITION", '"layer_norm" cannot embed', "takes no text"):
        embed(server, SHORT, model="layer_norm")


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        ("Embed", {"dimensions": 0}, "from 1 to 16, but is 0"),
        ("Embed", {"dimensions": 17}, "from 1 to 16, but is 17"),
        ("Embed", {"options": {"prompt_name": "qurey"}}, "document, query"),
        ("Embed", {"options": {"prompt": "x" * 20_000}}, "the prompt has 20000 bytes"),
        ("Embed", {"options": {"max_tokens": 0}}, "max_tokens"),
        ("Embed", {"options": {"max_tokens": 1}}, "special tokens"),
        ("Embed", {"options": {"cut_side": 7}}, "cut_side"),
        ("Rerank", {"top_k": 0}, "top_k"),
        ("Rerank", {"scores": 9}, "scores"),
        ("Classify", {"pairs": ["a", "b"]}, "1 texts, but 2 pairs"),
        ("Tag", {"aggregation": 9}, "aggregation"),
        ("Answer", {}, "the question is empty"),
        ("Answer", {"question": "Who?", "top_k": 101}, "at most 100"),
        ("Answer", {"question": "Who?", "max_answer_tokens": 0}, "max_answer_tokens"),
    ],
)
def test_a_bad_field_is_named(texts_server, method, fields, message):
    with refused("INVALID_ARGUMENT", message):
        call(texts_server, method, **({"texts": [SHORT]} | fields))


def test_a_request_may_have_from_no_texts_to_the_limit(texts_server):
    assert call(texts_server, "Embed").report.model == "embedder"
    for count in (2049, 500_000):
        with refused("RESOURCE_EXHAUSTED", "--max-request-texts"):
            embed(texts_server, *[""] * count)


def test_text_that_is_not_utf8_is_refused(texts_server):
    with refused("INVALID_ARGUMENT", "not UTF-8"):
        texts_server.channel.unary_unary("/kiln.v1.Text/Embed")(b"\x12\x04caf\xe9", PATIENCE)


def test_the_reply_says_which_texts_were_cut(texts_server):
    names = ("kiln_texts_total", "kiln_text_tokens_total", "kiln_texts_truncated_total")
    before = [texts_server.metric(name, model="embedder") for name in names]
    report = call(texts_server, "Embed", texts=[LONG, "", LONG * 5000]).report
    assert (report.truncated, report.tokens) == ([0, 2], 2 * LIMIT + 2)
    after = [texts_server.metric(name, model="embedder") for name in names]
    assert np.subtract(after, before).tolist() == [3, report.tokens, 2]


def test_a_passage_is_not_cut(texts_server):
    report = call(texts_server, "Answer", question="What?", texts=[LONG]).report
    assert report.tokens > 5 * LIMIT
    assert not report.truncated


def test_a_caller_may_have_an_error_instead_of_a_cut(texts_server):
    strict = {"options": {"truncate": False}}
    assert embed(texts_server, SHORT, **strict).shape == (1, 16)
    with refused("INVALID_ARGUMENT", "texts[1]", f"limit of {LIMIT} tokens"):
        embed(texts_server, SHORT, LONG, **strict)


def test_a_request_may_lower_the_limit_but_not_raise_it(texts_server):
    for asked, tokens in ((8, 8), (1000, LIMIT)):
        response = call(texts_server, "Embed", texts=[LONG], options={"max_tokens": asked})
        assert response.report.tokens == tokens


def test_a_prompt_is_a_prefix(texts_server):
    prompted = embed(texts_server, SHORT, options={"prompt": "the clay: "})
    assert np.array_equal(prompted, embed(texts_server, "the clay: " + SHORT))
    assert not np.allclose(prompted, embed(texts_server, SHORT), atol=1e-3)


def test_a_span_counts_both_characters_and_bytes(texts_server):
    texts = ["Zoë 窑 🔥 kiln", "é"]
    response = call(texts_server, "Tokenize", model="tagger", texts=texts[:1], pairs=texts[1:])
    tokens = response.results[0].tokens
    assert not tokens[0].HasField("span")
    placed = [token for token in tokens if token.HasField("span")]
    assert "".join(token.span.text for token in placed) == "".join(texts).replace(" ", "")
    for token in placed:
        text, span = texts[token.type_id], token.span
        assert text[span.start : span.end] == span.text
        assert text.encode()[span.start_byte : span.end_byte].decode() == span.text


def test_tokenizing_cuts_only_when_asked(texts_server):
    fields = {"model": "embedder", "texts": [LONG]}
    assert call(texts_server, "Tokenize", **fields).report.tokens > 5 * LIMIT
    assert (
        call(texts_server, "Tokenize", options={"truncate": True}, **fields).report.tokens == LIMIT
    )


def test_a_reply_past_the_limit_is_refused(serve):
    server = serve("--models", TEXT_MODELS, "--max-output-bytes", 20_000)
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes"):
        embed(server, *[SHORT] * 100)
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes"):
        call(server, "Tokenize", model="embedder", texts=[LONG])


def test_a_query_counts_against_the_limit_once_for_each_text(serve):
    server = serve("--models", TEXT_MODELS, "--max-request-bytes", 100_000)
    assert len(call(server, "Rerank", query=LONG, texts=["a"] * 50).results) == 50
    with refused("RESOURCE_EXHAUSTED", "--max-request-bytes"):
        call(server, "Rerank", query=LONG, texts=["a"] * 200)


def test_no_model_is_chosen_while_another_loads(launch, tmp_path):
    shutil.copytree(TEXT_MODELS / "embedder", tmp_path / "a")
    write_slow_model(tmp_path / "b", nodes=1)
    with held_up(tmp_path / "b/model.pbtxt"):
        server = launch("--models", tmp_path).connect(until="listening")
        server.wait_for_log('"a" version 1 is serving')
        with refused("UNAVAILABLE", "still loading"):
            embed(server, SHORT)


def test_the_log_has_the_callers_ids_and_not_its_text(texts_server):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    headers = (("traceparent", trace), ("x-request-id", 'a" b'))
    call(texts_server, "Embed", headers, texts=["confidential"], options={"id": "mine"})
    line = texts_server.wait_for_log(r'.*id="mine".*').group()
    assert f'request_id="a\\" b" traceparent="{trace}"' in line
    assert 'model="embedder"' in line
    assert "confidential" not in texts_server.log
    with refused("UNIMPLEMENTED", "there is no method"):
        texts_server.channel.unary_unary("/kiln.v1.Text/Sing")(b"", metadata=headers)
    texts_server.wait_for_log(f'method="unknown" request_id=.* traceparent="{trace}"')
