"""Calls ADDRESS with huggingface_hub's InferenceClient, and compares with the EXPECTED results."""

import json
import sys

import numpy as np
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

expected = json.loads(sys.argv[2])
texts, vectors = expected["texts"], np.array(expected["vectors"])


def client(model):
    return InferenceClient(f"http://{sys.argv[1]}/models/{model}")


def check(found, name, fields, expected_fields):
    """Compares the scores, and the other fields that the two functions pick."""
    wanted = expected[name][: len(found)]
    assert found and list(map(fields, found)) == list(map(expected_fields, wanted)), (found, wanted)
    scores = [each["score"] for each in wanted]
    np.testing.assert_allclose([each.score for each in found], scores, atol=1e-5)


def place(result):
    return result["span"]["start"], result["span"]["end"]


embedder = client("embedder")
np.testing.assert_allclose(embedder.feature_extraction(texts), vectors, atol=1e-6)
cut = embedder.feature_extraction(texts[0], dimensions=3, normalize=False, truncate=False)
np.testing.assert_allclose(cut, vectors[:1, :3], atol=1e-6)
similarities = embedder.sentence_similarity(texts[0], texts[1:])
np.testing.assert_allclose(similarities, vectors[1:] @ vectors[0], atol=1e-6)

labels = client("classifier").text_classification(texts[0], top_k=2)
assert len(labels) == 2
check(labels, "labels", lambda found: found.label, lambda wanted: wanted["label"])

entities = client("tagger").token_classification(texts[0])
assert len(entities) == len(expected["entities"])
check(
    entities,
    "entities",
    lambda found: (found.entity_group, found.word, found.start, found.end),
    lambda wanted: (wanted["label"], wanted["word"], *place(wanted)),
)
tokens = client("tagger").token_classification(
    texts[0], aggregation_strategy="none", ignore_labels=[]
)
assert len(tokens) == len(expected["tokens"])
check(
    tokens,
    "tokens",
    lambda found: (found.entity, found["index"]),
    lambda wanted: (wanted["label"], wanted["token"]),
)
ignored = tokens[0].entity
rest = client("tagger").token_classification(
    texts[0], aggregation_strategy="none", ignore_labels=[ignored]
)
assert rest == [token for token in tokens if token.entity != ignored]

best = client("answerer").question_answering(expected["query"], texts[0])
assert best.answer == texts[0][best.start : best.end] != ""
answers = client("answerer").question_answering(expected["query"], texts[0], top_k=3)
assert len(answers) == 3
check(answers, "answers", lambda found: (found.start, found.end), place)

try:
    client("other").feature_extraction("a")
except HfHubHTTPError as error:
    assert 'there is no model "other"' in str(error)
else:
    sys.exit("another model answered")
