"""The text APIs' fields. Their numbers are gRPC's, which tests/e2e/text checks in turn."""

import base64

import numpy as np
import pytest
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.protocol import text_pb2
from kiln_testing.reference import assert_close

TEXTS = ["A kiln fires clay.", "", 'Café "☕"\n\\ 粘土 🔥', "the " * 100]
QUERY = "What fires clay?"


def vectors(server, texts=TEXTS, **fields):
    request = text_pb2.EmbedRequest(model="embedder", texts=texts, **fields)
    return np.float32([each.values for each in server.text.Embed(request).embeddings])


def logits(server):
    request = text_pb2.RerankRequest(query=QUERY, texts=TEXTS, scores="RAW")
    return {each.index: each.score for each in server.text.Rerank(request).results}


def sigmoid(x):
    return 1 / (1 + np.exp(-np.float64(x)))


def test_openai_embeddings_are_exact_in_both_formats(web):
    expected = vectors(web, normalize=True)
    reply = web.http("/v1/embeddings", {"model": "embedder", "input": TEXTS, "user": "me"})
    found = reply.ok()
    assert [each["index"] for each in found["data"]] == [0, 1, 2, 3]
    assert (np.float32([each["embedding"] for each in found["data"]]) == expected).all()
    assert (found["model"], found["truncated"]) == ("embedder", [3])
    assert found["usage"]["total_tokens"] == int(reply.headers["x-compute-tokens"]) > 32
    packed = web.http("/v1/embeddings", {"input": TEXTS, "encoding_format": "base64"}).ok()
    raw = b"".join(base64.b64decode(each["embedding"]) for each in packed["data"])
    assert raw == expected.tobytes()


def test_dimensions_cut_and_then_normalize(web):
    cut = vectors(web)[:, :5].astype(np.float64)
    unit = cut / np.linalg.norm(cut, axis=1, keepdims=True)
    openai = web.http("/v1/embeddings", {"input": TEXTS, "dimensions": 5}).ok()
    assert_close([each["embedding"] for each in openai["data"]], unit)
    assert_close(web.http("/embed", {"inputs": TEXTS, "dimensions": 5}).ok(), unit)
    plain = {"inputs": TEXTS, "dimensions": 5, "normalize": False}
    assert_close(web.http("/embed", plain).ok(), cut)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"prompt_name": "query"}, {"prompt_name": "query"}),
        ({"prompt": "clay "}, {"prompt": "clay "}),
        ({"max_tokens": 5}, {"max_tokens": 5}),
        ({"max_tokens": 5, "truncation_direction": "Left"}, {"max_tokens": 5, "cut_side": "LEFT"}),
    ],
)
def test_every_api_takes_the_text_options(web, fields, options):
    expected = vectors(web, options=options)
    assert np.abs(expected - vectors(web)).max() > 1e-2
    assert_close(web.http("/embed", {"inputs": TEXTS} | fields).ok(), expected)
    assert_close(web.http("/models/embedder", {"inputs": TEXTS} | fields).ok(), expected)
    openai = web.http("/v1/embeddings", {"input": TEXTS} | fields).ok()
    assert_close([each["embedding"] for each in openai["data"]], expected)


def test_the_headers_say_which_texts_were_cut(web):
    def headers(cut, count):
        texts = ["a " * 40 if index in cut else "a" for index in range(count)]
        reply = web.http("/embed", {"inputs": texts, "dimensions": 1})
        assert len(reply.ok()) == count
        return reply.headers["x-kiln-truncated-count"], reply.headers["x-kiln-truncated"]

    assert headers([], 2) == ("0", None)
    assert headers([0, 2, 3, 4, 7], 8) == ("5", "0,2-4,7")
    count, positions = headers(range(0, 2048, 2), 2048)
    assert count == "1024" and positions.startswith("0,2,4,") and positions.endswith(",...")
    assert len(positions) < 3000


@pytest.mark.parametrize(
    ("target", "body", "status"),
    [
        ("/embed", {"inputs": TEXTS}, 422),
        ("/v1/embeddings", {"input": TEXTS}, 400),
        ("/v2/rerank", {"query": QUERY, "documents": TEXTS}, 400),
        ("/models/tagger", {"inputs": TEXTS}, 422),
    ],
)
def test_a_caller_may_ask_for_an_error_in_place_of_a_cut(web, target, body, status):
    assert web.http(target, body).headers["x-kiln-truncated"] == "3"
    assert "texts[3]" in web.http(target, body | {"truncate": False}).error(status)


def test_tei_rerank(web):
    expected = logits(web)
    found = web.http("/rerank", {"query": QUERY, "texts": TEXTS, "return_text": True}).ok()
    assert [(each["index"], each["text"]) for each in found] == [(i, TEXTS[i]) for i in expected]
    assert_close([each["score"] for each in found], sigmoid(list(expected.values())))
    raw = web.http("/rerank", {"query": QUERY, "texts": TEXTS, "raw_scores": True}).ok()
    assert [set(each) for each in raw] == [{"index", "score"}] * 4
    assert_close([each["score"] for each in raw], list(expected.values()))


@pytest.mark.parametrize("version", ["1", "2"])
def test_cohere_rerank(web, version):
    best = list(logits(web).items())[:3]
    documents = [TEXTS[0], {"id": [7], "text": TEXTS[1]}, *TEXTS[2:]]
    body = {"query": QUERY, "documents": documents, "top_n": 3, "max_tokens_per_doc": 4096}
    found = web.http(f"/v{version}/rerank", body | {"return_documents": True}).ok()
    results = found["results"]
    assert [(each["index"], each["document"]) for each in results] == [
        (index, {"text": TEXTS[index]}) for index, _ in best
    ]
    assert_close([each["relevance_score"] for each in results], sigmoid([x for _, x in best]))
    assert (found["model"], found["truncated"]) == ("reranker", [3])
    assert found["meta"]["api_version"]["version"] == version
    assert found["usage"]["total_tokens"] > 48
    assert "document" not in web.http(f"/v{version}/rerank", body).ok()["results"][0]


def labels(server, text, pair="", **fields):
    request = text_pb2.ClassifyRequest(model="classifier", texts=[text], pairs=[pair], **fields)
    return [
        {"label": each.label, "score": pytest.approx(each.score, abs=1e-5)}
        for each in server.text.Classify(request).results[0].labels
    ]


def test_tei_predict_tells_a_pair_from_a_batch(web):
    def predict(inputs, **fields):
        return web.http("/predict", {"inputs": inputs} | fields).ok()

    assert labels(web, "clay") != labels(web, "clay", "a kiln")
    assert predict("clay") == predict(["clay"]) == labels(web, "clay")
    assert predict(["clay", "a kiln"]) == labels(web, "clay", "a kiln")
    assert predict([["clay"], ["clay", "a kiln"]]) == [predict("clay"), predict(["clay", "a kiln"])]
    assert predict("clay", raw_scores=True) == labels(web, "clay", scores="RAW")


def test_a_pipeline_applies_the_function_that_it_is_asked_for(web):
    def scores(**parameters):
        body = {"inputs": {"text": "clay", "text_pair": "a kiln"}, "parameters": parameters}
        return np.float64([each["score"] for each in web.http("/models/classifier", body).ok()[0]])

    raw = scores(function_to_apply="none")
    assert list(raw) == [each["score"] for each in labels(web, "clay", "a kiln", scores="RAW")]
    softmax = np.exp(raw) / np.exp(raw).sum()
    assert_close(scores(), softmax)
    assert_close(scores(function_to_apply="softmax", top_k=2), softmax[:2])
    assert_close(scores(function_to_apply="sigmoid", top_k=1), sigmoid(raw[:1]))


def test_tokenize_counts_bytes(web):
    text = "Café kiln"
    (tokens,) = web.http("/tokenize", {"model": "embedder", "inputs": text}).ok()
    request = text_pb2.TokenizeRequest(model="embedder", texts=[text])
    assert [t["id"] for t in tokens] == [t.id for t in web.text.Tokenize(request).results[0].tokens]
    first, *words, last = tokens
    assert (first["text"], first["special"], first["start"], last["stop"]) == (
        "[CLS]",
        True,
        None,
        None,
    )
    assert all(text.encode()[t["start"] : t["stop"]].decode() == t["text"] for t in words)
    assert words[-1]["stop"] == len(text) + 1
    bare = {"model": "embedder", "inputs": [text], "add_special_tokens": False}
    assert web.http("/tokenize", bare).ok() == [words]


def test_info_and_the_list_of_models(web):
    info = web.http("/info?model=embedder").ok()
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert (info["max_input_length"], info["max_client_batch_size"]) == (32, 2048)
    assert (info["model_dtype"], info["prompts"]["query"]) == ("float32", "query: ")
    kind = web.http("/models/classifier/info").ok()["model_type"]["classifier"]
    assert (kind["id2label"]["2"], kind["label2id"]["positive"]) == ("positive", 2)
    assert "embedder" in web.http("/info").error(422)
    assert "embedder" in [each["id"] for each in web.http("/v1/models").ok()["data"]]
    assert web.http("/v1/models/%65mbedder").ok()["id"] == "embedder"


def test_a_lone_model_needs_no_name_and_answers_to_its_id(serve):
    server = serve("--model-id", "text/embedder", cwd=TEXT_MODELS.parent)
    expected = vectors(server)
    for target in (
        "/",
        "/embed",
        "/models/text/embedder",
        "/embed?model=text%2Fembedder&version=1",
    ):
        assert_close(server.http(target, {"inputs": TEXTS}).ok(), expected)
    assert server.http("/info").ok()["served_model_name"] == "embedder"
    assert server.http("/v2/models/text/embedder/ready").ok()["ready"]
    assert len(server.http("/v2/models/text/embedder/stats").ok()["model_stats"]) == 1
    unknown = server.http("/v1/embeddings", {"model": "text-embedding-3-small", "input": "a"})
    assert "embedder" in unknown.error(404)
    assert unknown.json()["error"]["code"] == "model_not_found"


def test_calls_are_counted_and_logged_as_grpc_ones_are(serve):
    server = serve("--models", TEXT_MODELS, "--log-requests", "all")
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    reply = server.http(
        "/embed", {"inputs": TEXTS}, headers={"X-Request-Id": "mine", "traceparent": trace}
    )
    assert reply.headers["x-request-id"] == "mine"
    server.wait_for_log(f"Embed.*mine.*{trace}")
    server.http("/v1/embeddings", {"input": "a"}).ok()
    server.http("/made-up").error(404)
    server.http("/models/made-up", {"inputs": "a"}).error(404)
    assert server.metric("kiln_requests_total", method="Embed", model="embedder", code="OK") == 2
    assert server.metric("kiln_requests_total", method="unknown") == 1
    assert "made-up" not in server.scrape()


@pytest.mark.parametrize(
    "path, headers, code",
    [("/made-up", {}, 404), ("/embed", {}, 405), ("/health", {"Transfer-Encoding": "x"}, 400)],
)
def test_a_request_that_reaches_no_route_keeps_its_ids(serve, path, headers, code):
    server = serve("--models", TEXT_MODELS)
    reply = server.http(path, headers=headers | {"X-Request-Id": "mine", "traceparent": "00-1"})
    reply.error(code)
    assert reply.headers["x-request-id"] == "mine"
    server.wait_for_log('method="unknown" request_id="mine" traceparent="00-1"')
