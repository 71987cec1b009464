"""Validates ADDRESS's /openapi.json, calls each route that it has, and prints the routes."""

import sys

import httpx
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

# A model and a request for each schema of requests.
TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 8], "data": [*range(8)]}
EXAMPLES = {
    "OpenAiEmbed": [("", {"input": "a"}), ("", {"input": ["a"], "encoding_format": "base64"})],
    "CohereRerank": [("", {"query": "a", "documents": [{"text": "b"}], "return_documents": True})],
    "TeiEmbed": [("", {"inputs": ["a"], "prompt_name": "query"})],
    "TeiTexts": [("splade", {"inputs": "a"}), ("splade", {"inputs": ["a", "b"]})],
    "TeiRerank": [("", {"query": "a", "texts": ["b"]})],
    "TeiPredict": [("", {"inputs": "a"}), ("", {"inputs": [["a", "b"]]})],
    "TeiTokenize": [("", {"inputs": "a", "model": "embedder"})],
    "PipelineRequest": [
        ("embedder", {"inputs": "a"}),
        ("embedder", {"inputs": {"source_sentence": "a", "sentences": ["b"]}}),
        ("splade", {"inputs": "a"}),
        ("classifier", {"inputs": [{"text": "a"}]}),
        ("tagger", {"inputs": "a", "parameters": {"ignore_labels": []}}),
        ("answerer", {"inputs": {"question": "a", "context": "b"}}),
    ],
    "InferRequest": [("layer_norm", {"inputs": [TENSOR]})],
    "RepositoryIndexRequest": [("", {"ready": True})],
    "RepositoryRequest": [("embedder", {})],
}

client = httpx.Client(base_url=f"http://{sys.argv[1]}")
document = client.get("/openapi.json").json()
validate(document)


def schema_of(part):
    return part["content"]["application/json"]["schema"]


def check(value, part):
    Draft202012Validator(schema_of(part) | {"components": document["components"]}).validate(value)


for pattern, operations in document["paths"].items():
    ((method, operation),) = operations.items()
    print(method.upper(), pattern)
    examples = [("embedder", None)]
    if request := operation.get("requestBody"):
        examples = EXAMPLES[schema_of(request)["$ref"].rsplit("/", 1)[1]]
    for model, body in examples:
        if request:
            check(body, request)
        target = pattern.format(model=model, version=1)
        reply = client.request(method, target, json=body, params={"model": model})
        # The server has no admin token.
        assert reply.status_code == (403 if pattern.endswith("load") else 200), (target, reply.text)
        described = operation["responses"]["200" if reply.is_success else "default"]
        assert ("content" in described) == bool(reply.content)
        if reply.content:
            check(reply.json(), described)
