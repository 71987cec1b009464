"""Calls ADDRESS with both of Cohere's clients, and compares with the EXPECTED results."""

import json
import sys

import cohere
import numpy as np

expected = json.loads(sys.argv[2])
texts, ranking = expected["texts"], expected["ranking"]
settings = {"base_url": f"http://{sys.argv[1]}", "api_key": "unused"}
first, second = cohere.Client(**settings), cohere.ClientV2(**settings)


def check(results, count):
    assert [each.index for each in results] == [each["index"] for each in ranking[:count]]
    scores = [each["score"] for each in ranking[:count]]
    np.testing.assert_allclose([each.relevance_score for each in results], scores, atol=1e-6)


documents = [{"text": text} for text in texts]
results = first.rerank(query=expected["query"], documents=documents, return_documents=True).results
check(results, 3)
assert [each.document.text for each in results] == [texts[each.index] for each in results]
check(second.rerank(model="reranker", query=expected["query"], documents=texts, top_n=2).results, 2)
try:
    second.rerank(model="rerank-v3.5", query="a", documents=texts)
except cohere.NotFoundError as error:
    assert "reranker" in error.body["message"]
else:
    sys.exit("another model answered")
