"""The Python client's calls that take text. The real server's replies to single requests, which
tests/e2e/text holds against the models' own libraries, are what they must equal."""

import asyncio
import copy
import pickle
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from kiln_testing.cases import ARCHITECTURES, TEXT_MODELS
from kiln_testing.programs import PATIENCE, Server, run, succeeded
from kiln_testing.protocol import ROOT, text_pb2
from kiln_testing.reference import assert_close
from kiln_testing.sdk import PROJECT, Awaiting
from kiln_testing.sdk import kiln_client as kc

TEXTS = ["A kiln fires clay.", "", "The café 窑烧陶土 😀 sold bricks from London in Berlin."]
LONG = "clay " * 100
MANY = [f"{i} bowls" for i in range(2500)]
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture(scope="module")
def server():
    shared = Server("--models", TEXT_MODELS)
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    with asyncio.Runner() as runner, ExitStack() as stack:

        def connect(server):
            if request.param == "blocking":
                client = kc.Client(server.address, timeout=PATIENCE)
            else:
                client = Awaiting(runner, kc.AsyncClient(server.address, timeout=PATIENCE))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(connect, server):
    return connect(server)


def asked(server, method, **fields):
    request = getattr(text_pb2, f"{method}Request")(**fields)
    return getattr(server.text, method)(request, timeout=PATIENCE)


def vectors(server, texts, **fields):
    response = asked(server, "Embed", model="embedder", texts=texts, **fields)
    return np.float32([each.values for each in response.embeddings])


def near(score):
    return pytest.approx(score, abs=1e-5)


def span_of(text, span):
    return text[span.start : span.end], span.start, span.end


def test_embed_gives_an_array_with_a_report(client, server):
    texts = [*TEXTS, LONG]
    found = client.embed("embedder", texts)
    assert isinstance(found, np.ndarray) and (found.dtype, found.shape) == (np.float32, (4, 16))
    assert_close(found, vectors(server, texts))
    tokens = asked(server, "Embed", model="embedder", texts=texts).report.tokens
    assert (found.model, found.version, found.tokens) == ("embedder", 1, tokens)
    assert found.truncated[-1] == 3 and 0 not in found.truncated and found.warnings == ()

    one = client.embed("", LONG)
    assert (one.shape, one.truncated, one.tokens, one.model) == ((16,), (0,), 32, "embedder")
    assert_close(one, found[3])
    assert len(client.embed("embedder", [])) == 0


def test_embeddings_behave_as_an_array(client):
    found = client.embed("embedder", ["clay", LONG])
    for plain in (found[0], found[:1], found @ found.T, found * 2, next(iter(found))):
        assert type(plain) is np.ndarray
    assert type(found.sum()) is np.float32 and found.flags.writeable and found.flags.c_contiguous
    for same in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found), found.copy()):
        assert same.truncated == (1,) and np.array_equal(same, found)
    found *= 2
    assert found.truncated == (1,)
    assert_close(np.linalg.norm(found, axis=1), [2, 2])


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"dimensions": np.int64(4)}, {"dimensions": 4}),
        ({"dimensions": 4, "normalize": True}, {"dimensions": 4, "normalize": True}),
        ({"prompt_name": "query"}, {"options": {"prompt": "query: "}}),
        ({"prompt": "who: "}, {"options": {"prompt": "who: "}}),
        ({"max_tokens": 4}, {"options": {"max_tokens": 4}}),
        ({"max_tokens": 4, "cut_side": "left"}, {"options": {"max_tokens": 4, "cut_side": "LEFT"}}),
    ],
    ids=str,
)
def test_embeds_options_reach_the_server(client, server, options, fields):
    assert_close(client.embed("embedder", TEXTS, **options), vectors(server, TEXTS, **fields))


@pytest.mark.parametrize("make", [tuple, iter, np.array, lambda texts: np.array(texts, object)])
def test_any_sequence_of_str_is_texts(client, server, make):
    assert_close(client.embed("embedder", make(TEXTS)), vectors(server, TEXTS))


def test_a_pandas_column_is_read_in_order_and_a_table_is_refused(server):
    script = """if True:
        import sys, pandas, kiln_client
        client = kiln_client.Client(sys.argv[1])
        table = pandas.DataFrame({"text": ["clay", "a kiln", None]}, index=[2, 1, 0])
        assert (client.embed("", table.text[:2]) == client.embed("", ["clay", "a kiln"])).all()
        for bad in (table.text, table):
            try:
                client.embed("", bad)
            except ValueError as error:
                print(error)
    """
    python, env = ROOT / ".deps/clients/bin/python", {"PYTHONPATH": PROJECT}
    column, table = succeeded(run(python, "-c", script, server.address, env=env)).splitlines()
    assert "texts[2] must be a str" in column and "DataFrame of 2 axes" in table


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (b"clay", {}, "texts must be a str, but is the bytes b'clay'; decode it first"),
        (None, {}, "texts must be a str, but is the NoneType None"),
        ([*MANY, None], {}, r"texts\[2500\] must be a str, but is the NoneType None"),
        (["a", float("nan")], {}, r"texts\[1\] must be a str, but is the float nan"),
        ([[101, 102]], {}, r"texts\[0\] must be a str, but is the list \[101, 102\]"),
        (["a", "ab\ud83d"], {}, r"texts\[1\] has the lone surrogate '\\ud83d' at 2"),
        ({"a"}, {}, "but is a set"),
        ({"text": "a"}, {}, "but is a dict"),
        (np.array([["a"]]), {}, "of 2 axes"),
        ("a", {"prompt": "\udc80"}, "prompt has the lone surrogate"),
        ("a", {"prompt": "", "prompt_name": "query"}, "not both"),
        ("a", {"cut_side": "top"}, r"cut_side is one of \['right', 'left'\], not 'top'"),
        ("a", {"dimensions": 2.5}, "dimensions cannot be 2.5"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_no_text_is_refused_before_any_request(client, texts, options, message):
    with pytest.raises(kc.InvalidArgumentError, match=message):
        client.embed("embedder", texts, progress=lambda *_: pytest.fail("it was sent"), **options)


def test_an_unknown_option_is_a_type_error(client):
    with pytest.raises(TypeError, match=r"embed\(\) .* 'batch_size'"):
        client.embed("embedder", "clay", batch_size=32)


def test_more_texts_than_a_request_holds(client, server):
    texts, steps = [*MANY, LONG], []
    found = client.embed("embedder", texts, progress=lambda *step: steps.append(step))
    assert_close(found, np.vstack([vectors(server, texts[:2000]), vectors(server, texts[2000:])]))
    assert found.truncated == (2500,)
    assert found.tokens == sum(map(len, client.tokenize("embedder", texts, truncate=True)))
    assert len(steps) > 1 and steps == sorted(steps) and steps[-1] == (2501, 2501)
    with pytest.raises(kc.InvalidArgumentError, match=r"texts\[2500\]"):
        client.embed("embedder", texts, truncate=False)


@pytest.mark.parametrize("limit", [("--max-request-texts", 7), ("--max-request-bytes", 300)])
def test_requests_shrink_to_the_servers_limits(connect, serve, server, limit):
    client = connect(serve("--models", TEXT_MODELS / "embedder", *limit))
    assert_close(client.embed("embedder", MANY[:100]), vectors(server, MANY[:100]))


def test_one_version_answers_though_another_replaces_it(connect, operate, repository):
    shutil.copytree(TEXT_MODELS / "embedder", repository / "embedder/1")
    admin = operate()
    client = connect(admin.server)

    def replace_with(version):
        def progress(done, total):
            if not (folder := repository / f"embedder/{version}").exists():
                shutil.copytree(TEXT_MODELS / "embedder", folder)
                admin.load("embedder")

        return progress

    found = client.embed("embedder", MANY[:300], progress=replace_with(2))
    assert (found.version, len(found)) == (2, 300)
    assert found.tokens == client.embed("embedder", MANY[:300]).tokens
    with pytest.raises(kc.NotFoundError, match="version 2"):
        client.embed("embedder", MANY[:300], version=2, progress=replace_with(3))


def test_embed_tokens_gives_an_array_for_each_text(client, server):
    texts = [*MANY[:40], LONG]
    response = asked(server, "EmbedTokens", model="embedder", texts=texts)
    found = client.embed_tokens("embedder", texts)
    tokens = client.tokenize("embedder", texts, truncate=True)
    assert [each.shape for each in found] == [(len(each), 16) for each in tokens]
    for array, expected in zip(found, response.embeddings, strict=True):
        assert_close(array.ravel(), expected.values)
    assert (found.truncated, found[0].dtype) == ((40,), np.float32)
    one = client.embed_tokens("embedder", LONG, max_tokens=5)
    assert (one.shape, one.tokens) == ((5, 16), 5)
    with pytest.raises(TypeError, match=r"embed_tokens\(\) .* 'dimensions'"):
        client.embed_tokens("embedder", "clay", dimensions=4)


def test_embed_sparse_gives_indices_and_values(connect, serve):
    splade = serve("--models", ARCHITECTURES / "bert_splade")
    client, texts = connect(splade), MANY[:300]
    response = asked(splade, "EmbedSparse", texts=texts, options={"prompt_name": "query"})
    found = client.embed_sparse("", texts, prompt_name="query")
    for vector, expected in zip(found, response.embeddings, strict=True):
        assert expected.indices and vector.indices.tolist() == expected.indices
        assert_close(vector.values, expected.values)
    one = pickle.loads(pickle.dumps(client.embed_sparse("", texts[7], prompt_name="query")))
    assert np.array_equal(one.indices, found[7].indices) and one.model == "bert_splade"


def test_rerank_merges_the_rankings_of_its_requests(client, server):
    texts = MANY[:700]
    raw = asked(server, "Rerank", model="reranker", query="bowl", texts=texts, scores="RAW")
    scores = {each.index: each.score for each in raw.results}
    ranking = client.rerank("reranker", "bowl", texts, scores="raw")
    assert {each.index: each.score for each in ranking} == near(scores)
    assert [each.score for each in ranking] == sorted((x.score for x in ranking), reverse=True)
    assert all(each.text == texts[each.index] for each in ranking)
    assert ranking.tokens == raw.report.tokens
    assert client.rerank("reranker", "bowl", texts, scores="raw", top_k=5) == ranking[:5]
    (best,) = client.rerank("reranker", "bowl", texts, scores="probabilities", top_k=1)
    assert best.score == near(1 / (1 + np.exp(-ranking[0].score)))
    with pytest.raises(kc.InvalidArgumentError, match="query must be a str"):
        client.rerank("reranker", None, texts)


def test_classify(client, server):
    texts, pairs = MANY[:300], MANY[300:600]
    response = asked(server, "Classify", model="classifier", texts=texts, pairs=pairs, top_k=2)
    found = client.classify("classifier", texts, pairs=pairs, top_k=2)
    assert found == [
        [kc.Label(x.label, near(x.score)) for x in each.labels] for each in response.results
    ]
    one = client.classify("classifier", LONG)
    assert {each.label for each in one} == {"negative", "neutral", "positive"}
    assert sum(each.score for each in one) == near(1) and one.truncated == (0,)
    with pytest.raises(kc.InvalidArgumentError, match="300 texts, but 0 pairs"):
        client.classify("classifier", texts, pairs=[])


@pytest.mark.parametrize("aggregation", ["none", "simple", "max"])
def test_tag(client, server, aggregation):
    fields = {"aggregation": aggregation.upper(), "keep_outside": True}
    response = asked(server, "Tag", model="tagger", texts=TEXTS, **fields)
    found = client.tag("tagger", TEXTS, aggregation=aggregation, keep_outside=True)
    assert found[2] and found == [
        [
            kc.Entity(x.label, near(x.score), *span_of(text, x.span), x.word, x.token)
            for x in each.entities
        ]
        for text, each in zip(TEXTS, response.results, strict=True)
    ]


def test_answer(client, server):
    options = {"top_k": 3, "max_answer_tokens": 4, "allow_no_answer": True}
    response = asked(server, "Answer", question="Where?", texts=TEXTS[2:], **options)
    found = client.answer("answerer", "Where?", TEXTS[2], **options)
    assert len(found) == 3 and found == [
        kc.Answer(TEXTS[2][x.span.start : x.span.end], near(x.score), x.span.start, x.span.end)
        for x in response.results[0].answers
    ]


def test_tokenize(client, server):
    first, *middle, last = client.tokenize("tagger", "窑烧", pairs="a")
    assert (first.spelling, first.start, last.spelling, last.type_id) == ("[CLS]", None, "[SEP]", 1)
    assert [(x.spelling, x.start, x.end) for x in middle if x.end] == [
        ("窑", 0, 1),
        ("烧", 1, 2),
        ("a", 0, 1),
    ]
    response = asked(server, "Tokenize", model="tagger", texts=[LONG], add_special_tokens=False)
    (tokens,) = client.tokenize("tagger", [LONG], add_special_tokens=False)
    assert len(tokens) >= 100
    assert [x.id for x in tokens] == [x.id for x in response.results[0].tokens]


def test_describe_says_what_a_model_does_with_text(client):
    embedder = client.describe("embedder")
    text = embedder.text
    assert (text.task, text.max_tokens, text.pooling) == ("EMBED", 32, ("mean",))
    assert text.other_tasks == ("EMBED_TOKENS",) and embedder.image is None
    assert text.prompts == {"document": "document: ", "query": "query: "}
    assert embedder.inputs["token_type_ids"].fallback == kc.InputFallback("input_ids", zeros=True)
    assert embedder.inputs["input_ids"].fallback is None
    assert client.describe("classifier").text.labels == ("negative", "neutral", "positive")
    assert {each.name: each.task for each in client.models()}["tagger"] == "TAG"


def test_an_input_that_may_be_left_out_need_not_be_named(client):
    ids, mask = [[2, 9, 3]], [[1, 1, 1]]
    full = client.infer("classifier", input_ids=ids, attention_mask=mask, token_type_ids=[[0] * 3])
    assert_close(client.infer("classifier", ids, attention_mask=mask)["logits"], full["logits"])


def test_the_log_shows_a_calls_id_and_trace(client, server):
    with pytest.raises(kc.NotFoundError):
        client.embed("absent", "clay", id="mine", traceparent=TRACE)
    assert "mine" in server.wait_for_log(f".*{TRACE.split('-')[1]}.*")[0]
    assert client.embed("embedder", "clay", traceparent="two\nlines").shape == (16,)
