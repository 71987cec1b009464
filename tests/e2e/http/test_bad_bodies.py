"""A body that is wrong gets a clear error in its API's shape, and one that is only odd works."""

import gzip
import json
import zlib

import pytest

# Each route, the field that has its texts, the rest of a good body, and the keys of its errors.
APIS = {
    "openai": ("/v1/embeddings", "input", {}, {"message", "type", "param", "code"}),
    "cohere": ("/v2/rerank", "documents", {"query": "a"}, {"message", "detail"}),
    "tei": ("/embed", "inputs", {}, {"error", "error_type"}),
    "pipeline": ("/models/tagger", "inputs", {}, {"error", "error_type"}),
}

# What stands in place of the texts, and what the error says.
MALFORMED = [
    (b'["a",]', "out of place"),
    (b'["a" "b"]', "out of place"),
    (b'["a"', "out of place"),
    (b"['a']", "out of place"),
    (b"[tru]", "out of place"),
    (b'["a', "never closed"),
    (b'["a\nb"]', "line break"),
    (b'["caf\xe9"]', "must be UTF-8, but byte"),
    (b'["\xed\xa0\x80"]', "must be UTF-8"),
    (rb'["\ud83d"]', "surrogate"),
    (rb'["\ude00\ud83d"]', "surrogate"),
    (rb'["C:\Users"]', "bad escape"),
    (b'["a"]} {"a": 1', "more after"),
]


def body_with(api, texts):
    _, field, rest, _ = APIS[api]
    return json.dumps(rest | {field: 0}).encode().replace(b"0", texts)


@pytest.mark.parametrize("api", APIS)
def test_what_is_not_json_is_a_400_in_the_apis_shape(web, api):
    target, _, _, keys = APIS[api]
    good = body_with(api, b'["a"]')
    assert web.http(target, good).status == 200
    cases = [(body_with(api, texts), message) for texts, message in MALFORMED] + [
        (b"", "empty"),
        (good[:-1], "brace"),
        (b'["a"]', "must be a JSON object"),
        (b"inputs=a", "must be a JSON object"),
        (good.decode().encode("utf-16"), "UTF-16"),
        (good.decode().encode("utf-16-be"), "UTF-16"),
    ]
    for body, message in cases:
        reply = web.http(target, body)
        assert message in reply.error(400), body
        assert set(reply.json()["error"] if api == "openai" else reply.json()) == keys
        assert reply.headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    "nested",
    [b"[" * 100_000 + b"]" * 100_000, b'{"a":' * 999 + b"1" + b"}" * 999],
    ids=["lists", "objects"],
)
def test_deep_nesting_is_refused_even_where_it_would_be_ignored(web, nested):
    assert "deep" in web.http("/v1/embeddings", b'{"input": "a", "user": %s}' % nested).error(400)
    assert web.http("/v1/embeddings", b'{"input": %s}' % nested).status == 400


@pytest.mark.parametrize("ids", [[101, 7], [[101, 7], [8]], ["a", 7]], ids=str)
@pytest.mark.parametrize("api", ["openai", "tei", "pipeline"])
def test_token_ids_are_refused_with_what_to_set(web, api, ids):
    reply = web.http(APIS[api][0], body_with(api, json.dumps(ids).encode()))
    assert "check_embedding_ctx_length=False" in reply.error(400)


RERANK = {"query": "a", "documents": ["b"]}
ASK = {"inputs": {"question": "a", "context": "b"}}
WRONG = [
    ("/v1/embeddings", {}, 400, 'lacks the field "input"'),
    ("/v1/embeddings", {"input": None}, 400, 'lacks the field "input"'),
    ("/v1/embeddings", {"input": []}, 400, "no texts"),
    ("/v1/embeddings", {"input": ["a", None]}, 400, "input[1] must be a string, but is null"),
    ("/v1/embeddings", {"input": [["a"]]}, 400, "input[0] must be a string, but is a list"),
    ("/v1/embeddings", {"input": ["a"] * 2049}, 400, "--max-request-texts, which is 2048"),
    ("/v1/embeddings", {"inputs": "a"}, 400, 'did you mean "input"'),
    ("/v1/embeddings", {"input": "a", "input_type": "query"}, 400, '"input_type"'),
    ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, 400, '"int8"'),
    ("/v1/embeddings", {"input": "a", "dimensions": 17}, 400, "from 1 to 16"),
    ("/v1/embeddings", {"input": "a", "dimensions": 2.5}, 400, "an integer, but is 2.5"),
    ("/v1/embeddings", {"input": "a", "dimensions": 2**32 + 4}, 400, "32 bits"),
    ("/v1/embeddings", {"input": "a", "model": "reranker"}, 400, "cannot embed"),
    ("/v1/embeddings", b'{"input": "a", "inp\\u0075t": "b"}', 400, "input is given twice"),
    ("/embed", {"inputs": []}, 400, "no texts"),
    ("/embed", {"inputs": "a", "normalize": "false"}, 422, "true or false, but is a string"),
    ("/embed", {"inputs": "a", "truncation_direction": "up"}, 422, '"up"'),
    ("/embed", {"inputs": "a", "prompt_name": "other"}, 422, "document, query"),
    ("/embed", {"inputs": "a", "prompt_name": "query", "prompt": ""}, 422, "both"),
    ("/embed", {"inputs": "a", "model": "layer_norm"}, 424, "takes no text"),
    ("/embed?model=other", {"inputs": "a"}, 404, '"other"'),
    ("/embed?version=2", {"inputs": "a"}, 404, "version"),
    ("/embed?model=tagger", {"inputs": "a", "model": "embedder"}, 422, "the body names"),
    ("/embed?normalize=false", {"inputs": "a"}, 422, '"normalize"'),
    ("/predict", {"inputs": ["a", "b", "c"]}, 422, "write a batch as"),
    ("/predict", {"inputs": [["a"], []]}, 422, "inputs[1] has no text"),
    ("/predict", {"inputs": [["a"], "b"]}, 422, "inputs[1] must be a list"),
    ("/v1/rerank", RERANK | {"top_n": 0}, 400, "top_n"),
    ("/v1/rerank", RERANK | {"documents": [{"title": "b"}]}, 400, "documents[0] lacks"),
    ("/v1/rerank", RERANK | {"rank_fields": ["title"]}, 400, "rank_fields"),
    ("/v1/rerank", RERANK | {"max_chunks_per_doc": 2}, 400, "max_chunks_per_doc"),
    ("/v2/rerank", RERANK | {"max_tokens_per_doc": 47}, 400, "limit of 48"),
    ("/v2/rerank", RERANK | {"relevant_spans": True}, 400, "relevant_spans"),
    ("/", {"inputs": "a"}, 422, "/models/NAME"),
    ("/models/answerer", {"inputs": "a"}, 422, "inputs must be an object"),
    ("/models/answerer", ASK | {"parameters": {"doc_stride": 8}}, 422, "doc_stride"),
    ("/models/answerer", ASK | {"parameters": {"align_to_words": False}}, 422, "align_to_words"),
    ("/models/tagger", {"inputs": "a", "parameters": {"aggregation_strategy": "x"}}, 422, '"x"'),
    ("/models/%ff", {"inputs": "a"}, 400, "UTF-8"),
    ("/models/%f", {"inputs": "a"}, 400, "hexadecimal"),
]


@pytest.mark.parametrize(("target", "body", "status", "message"), WRONG, ids=[w[3] for w in WRONG])
def test_a_wrong_field_is_named(web, target, body, status, message):
    assert message in web.http(target, body).error(status)


def test_tei_has_its_types_of_error(web):
    bodies = {
        "Empty": {"inputs": []},
        "Validation": {},
        "Backend": {"inputs": "a", "model": "tagger"},
    }
    for kind, body in bodies.items():
        assert web.http("/embed", body).json()["error_type"] == kind


def test_the_ways_in_which_people_send_one_request_give_one_answer(web):
    request = {"inputs": ["café 🔥/"], "dimensions": 4}
    plain = json.dumps(request, ensure_ascii=False).encode()
    expected = web.http("/embed", plain).ok()
    for body, headers in [
        (json.dumps(request).replace("/", "\\/").encode(), {}),
        (b"\xef\xbb\xbf" + plain, {}),
        (json.dumps(request, indent="\t").replace("\n", "\r\n").encode() + b"\r\n", {}),
        (request | {"dimensions": 4.0, "model": None, "other": None}, {}),
        (plain, {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(plain), {"Content-Encoding": "GZIP"}),
        (zlib.compress(plain + b" " * 200_000), {"Content-Encoding": "deflate"}),
    ]:
        assert web.http("/embed", body, headers=headers).ok() == expected


def test_a_body_that_cannot_be_decompressed_is_refused(web):
    packed = gzip.compress(b'{"inputs": "a"}')
    assert '"br"' in web.http("/embed", packed, headers={"Content-Encoding": "br"}).error(415)
    for body, message in [(packed[:-9], "too soon"), (packed * 2, "more after"), (b"{}", "header")]:
        assert message in web.http("/embed", body, headers={"Content-Encoding": "gzip"}).error(400)
