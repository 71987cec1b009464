"""Compares what a server makes of text with what the model's own library made of it.

A case.json.gz has `calls`. Each has a `method` of kiln.v1.Text, a `request` with the fields of its
message, and three lists with an entry for each text: the library's `results`, how many `tokens` its
network read, and whether the text was `cut`. A result is, by the method:

  Embed        a vector
  EmbedSparse  each weight that is not 0, by its index in decimal
  EmbedTokens  a vector for each token
  Rerank       a score
  Classify     the score of each label, by name
  Tag          entities: label, score, word, start, end, and token if they were not joined
  Answer       answers: answer, score, start, end
"""

import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kiln_testing.http_calls import Reply
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import text_pb2

TOLERANCE = 1e-4

Json = dict[str, Any]
# A route, the result for each text, the tokens of all, and the positions of those that were cut.
Answered = tuple[str, list[Any], int, list[int]]


def read_text_case(folder: Path) -> Any:
    return json.loads(gzip.decompress((folder / "case.json.gz").read_bytes()))


def difference(found: Any, expected: Any, where: str) -> float:
    """The largest between two floats, which must be within TOLERANCE. All else must be equal."""
    if isinstance(expected, float):
        assert abs(found - expected) <= TOLERANCE, f"{where}: {found}, and not {expected}"
        return float(abs(found - expected))
    if isinstance(expected, list):
        assert len(found) == len(expected), f"{where}: {found}, and not {expected}"
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), f"{where}: {found}, and not {expected}"
        parts = (difference(found[key], expected[key], f"{where}[{key!r}]") for key in expected)
        return max(parts, default=0.0)
    assert found == expected, f"{where}: {found!r}, and not {expected!r}"
    return 0.0


def describe(model: str, route: str, request: Json) -> str:
    settings = {key: value for key, value in request.items() if key not in ("texts", "pairs")}
    return f"{model}, {route} {settings!s:.200}, " + ("pairs" if "pairs" in request else "texts")


def ranked(scores: list[tuple[Any, float]]) -> dict[Any, float]:
    """The scores by their keys. They must have come best first, and each key once."""
    assert scores == sorted(scores, key=lambda entry: -entry[1])
    assert len(dict(scores)) == len(scores)
    return dict(scores)


def in_request_order(scores: list[tuple[int, float]]) -> list[float]:
    by_index = ranked(scores)
    return [by_index[index] for index in range(len(by_index))]


def sparse_of(weights: Iterable[tuple[int, float]]) -> Json:
    """They must have come in the order of their indices."""
    found = dict(weights)
    assert list(found) == sorted(found)
    return {str(index): weight for index, weight in found.items()}


def place_of(span: Any, text: str) -> Json:
    """Checks that the span's bytes, its characters and its text agree."""
    assert span.text == text[span.start : span.end]
    assert span.start_byte == len(text[: span.start].encode())
    assert span.end_byte == len(text[: span.end].encode())
    return {"start": span.start, "end": span.end}


def results_of(method: str, request: Json, response: Any) -> list[Any]:
    if method == "Embed":
        return [list(embedding.values) for embedding in response.embeddings]
    if method == "EmbedSparse":
        return [sparse_of(zip(e.indices, e.values, strict=True)) for e in response.embeddings]
    if method == "EmbedTokens":
        return [np.reshape(e.values, (-1, e.width)).tolist() for e in response.embeddings]
    if method == "Rerank":
        return in_request_order([(result.index, result.score) for result in response.results])

    def of_text(result: Any, text: str) -> Any:
        if method == "Classify":
            return ranked([(entry.label, entry.score) for entry in result.labels])
        if method == "Answer":
            return [
                {"answer": answer.span.text, "score": answer.score} | place_of(answer.span, text)
                for answer in result.answers
            ]
        return [
            {"label": entity.label, "score": entity.score, "word": entity.word}
            | place_of(entity.span, text)
            | ({"token": entity.token} if request["aggregation"] == "NONE" else {})
            for entity in result.entities
        ]

    return [of_text(*each) for each in zip(response.results, request["texts"], strict=True)]


def over_grpc(server: Server, model: str, method: str, request: Json) -> Iterator[Answered]:
    message = getattr(text_pb2, f"{method}Request")(model=model, **request)
    response = getattr(server.text, method)(message, timeout=PATIENCE)
    report = response.report
    assert not report.warnings
    yield method, results_of(method, request, response), report.tokens, list(report.truncated)


def cut_by(reply: Reply) -> list[int]:
    """The header is like "0,3-7"."""
    ranges = [part.split("-") for part in reply.headers.get("x-kiln-truncated", "").split(",")]
    return [i for ends in ranges if ends[0] for i in range(int(ends[0]), int(ends[-1]) + 1)]


def over_http(server: Server, model: str, method: str, request: Json) -> Iterator[Answered]:
    """Through each API that has the means to ask it."""
    texts, own, replies = request["texts"], f"/models/{model}", []
    options = {
        "truncation_direction" if name == "cut_side" else name: value
        for name, value in request.get("options", {}).items()
    }

    def post(route: str, **body: Any) -> Any:
        replies.append(server.http(route, {"model": model, **options, **body}))
        return replies[-1].ok()

    def answered(route: str, results: list[Any]) -> Answered:
        tokens = sum(int(reply.headers["x-compute-tokens"]) for reply in replies)
        cut = [index for reply in replies for index in cut_by(reply)]
        replies.clear()
        return route, results, tokens, cut

    def renamed(fields: Json, **names: str) -> Json:
        return {names[name]: value for name, value in fields.items() if name in names}

    def labels(results: list[list[Json]]) -> list[Json]:
        return [ranked([(each["label"], each["score"]) for each in result]) for result in results]

    scores = request.get("scores")
    if method == "Embed":
        size, normalize = renamed(request, dimensions="dimensions"), "normalize" in request
        yield answered("/embed", post("/embed", inputs=texts, normalize=normalize, **size))
        if normalize:
            data = post("/v1/embeddings", input=texts, **size)["data"]
            yield answered("/v1/embeddings", [each["embedding"] for each in data])
    elif method == "EmbedSparse":
        for route in ("/embed_sparse", own):
            found = post(route, inputs=texts)
            yield answered(route, [sparse_of((e["index"], e["value"]) for e in v) for v in found])
    elif method == "EmbedTokens":
        yield answered("/embed_all", post("/embed_all", inputs=texts))
    elif method == "Rerank" and scores:
        found = post("/rerank", query=request["query"], texts=texts, raw_scores=scores == "RAW")
        yield answered("/rerank", in_request_order([(r["index"], r["score"]) for r in found]))
        for route in ("/v1/rerank", "/v2/rerank") if scores == "PROBABILITIES" else ():
            found = post(route, query=request["query"], documents=texts)["results"]
            ranking = [(r["index"], r["relevance_score"]) for r in found]
            yield answered(route, in_request_order(ranking))
    elif method == "Classify":
        rows = list(zip(texts, *([request["pairs"]] if "pairs" in request else []), strict=True))
        if scores:
            found = post("/predict", inputs=rows, raw_scores=scores == "RAW")
            yield answered("/predict", labels(found))
        else:
            inputs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]
            yield answered(own, labels(post(own, inputs=inputs)))
    elif method == "Tag":
        parameters: Json = {"aggregation_strategy": request["aggregation"].lower()}
        parameters |= {"ignore_labels": []} if "keep_outside" in request else {}
        names = {"entity": "label", "entity_group": "label", "index": "token"}
        found = [
            [{names.get(name, name): value for name, value in each.items()} for each in result]
            for result in post(own, inputs=texts, parameters=parameters)
        ]
        yield answered(own, found)
    elif method == "Answer":
        parameters = renamed(
            request,
            top_k="top_k",
            max_answer_tokens="max_answer_len",
            allow_no_answer="handle_impossible_answer",
        )
        found = [
            post(own, inputs={"question": request["question"], "context": t}, parameters=parameters)
            for t in texts
        ]
        yield answered(own, [each if isinstance(each, list) else [each] for each in found])


TRANSPORTS = {"gRPC": over_grpc, "HTTP": over_http}


def compare(server: Server, transport: str, model: str, calls: list[Json]) -> float:
    """Makes each call with all its texts at once, and returns the largest difference."""
    differences = []
    for call in calls:
        request = call["request"]
        asked = TRANSPORTS[transport](server, model, call["method"], request)
        for route, results, tokens, cut in asked:
            where = describe(model, route, request)
            differences.append(difference(results, call["results"], where))
            difference(cut, [i for i, was in enumerate(call["cut"]) if was], f"{where} cut")
            difference(tokens, sum(call["tokens"]), f"{where}' tokens")
    return max(differences)
