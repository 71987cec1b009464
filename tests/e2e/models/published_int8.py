"""Published models in INT8 stay close to FP32. Run it through ./dev test models.

The reference is Kiln's FP32, which the other published_*.py hold to the models' own libraries.
Its answers are kept in the cache, by the model and the requests.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.models import hub, varied_texts
from kiln_testing.models.cache import REFERENCES, cached
from kiln_testing.protocol import image_pb2, models_pb2, tensor_pb2, text_pb2
from kiln_testing.text_cases import results_of

# Few enough for a slow CPU to answer before the deadline.
TEXTS_IN_A_REQUEST = 50


def ask(server, model, method, request):
    message = getattr(text_pb2, f"{method}Request")(model=model, **request)
    return results_of(method, request, getattr(server.text, method)(message, timeout=600))


def last_hidden_states(server, model, _, request):
    """For a model without a head, which takes only tensors."""
    tokenized = server.text.Tokenize(text_pb2.TokenizeRequest(model=model, **request))
    states = []
    for result in tokenized.results:
        ids = np.array([[token.id for token in result.tokens]])
        outputs = server.infer(model, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        states += outputs["last_hidden_state"][0].tolist()
    return states


def token_vectors(server, model, _, request):
    reply = server.text.EmbedTokens(
        text_pb2.EmbedTokensRequest(model=model, **request), timeout=600
    )
    return [
        row
        for each in reply.embeddings
        for row in np.reshape(each.values, (-1, each.width)).tolist()
    ]


def logits_of_photos(server, model, _, request):
    """In the order of the labels' names, two pairs of which are the same."""
    images = [(REFERENCES / "images/photos" / name).read_bytes() for name in request["photos"]]
    message = image_pb2.ClassifyImagesRequest(model=model, images=images, scores="RAW")
    return [
        [entry.score for entry in sorted(result.labels, key=lambda entry: entry.label)]
        for result in server.image.Classify(message, timeout=600).results
    ]


def in_requests(texts, **fields):
    starts = range(0, len(texts), TEXTS_IN_A_REQUEST)
    return [{"texts": texts[start : start + TEXTS_IN_A_REQUEST], **fields} for start in starts]


@pytest.fixture
def in_both_precisions(serve):
    """Gives the results of all the requests, end to end: in INT8, and in FP32."""

    def run(model_id, method, requests, call=ask):
        model = Path(model_id).name

        def results(precision):
            server = serve("--model-id", model_id, "--precision", precision)
            described = server.models.Describe(models_pb2.DescribeRequest(model=model))
            if precision == "int8" and described.precision != tensor_pb2.INT8:
                pytest.skip("this CPU cannot run INT8")
            return [each for request in requests for each in call(server, model, method, request)]

        found = results("int8")
        digest = hashlib.sha256(json.dumps([method, requests]).encode()).hexdigest()[:8]
        folder = cached(
            f"{model}-fp32-{digest}",
            lambda folder: (folder / "results.json").write_text(json.dumps(results("f32"))),
        )
        expected = json.loads((folder / "results.json").read_text())
        assert len(found) == len(expected)
        assert found != expected
        return found, expected

    return run


def cosines(found, expected):
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return np.sum(np.multiply(found, expected), axis=1) / lengths


def share(same):
    return f"{same.sum()} of {same.size} ({same.mean():.2%})"


@pytest.mark.parametrize(
    ("model_id", "each"), [(hub.MINILM, 60), (hub.E5, 60), (hub.MULTILINGUAL, 60), (hub.MPNET, 10)]
)
def test_int8_embeddings_keep_their_direction(in_both_precisions, model_id, each):
    texts = [("query: " if model_id == hub.E5 else "") + text for text in varied_texts.mixed(each)]
    found = cosines(*in_both_precisions(model_id, "Embed", in_requests(texts)))
    print(f"\n{model_id}, {found.size} texts: mean {found.mean():.5f}, least {found.min():.5f}")
    assert found.mean() >= 0.999
    assert found.min() >= 0.995, texts[found.argmin()]


def test_int8_gives_texts_the_same_labels(in_both_precisions):
    texts = varied_texts.written("review", 400) + varied_texts.written("news", 100)
    found, expected = (
        np.array([scores["POSITIVE"] - scores["NEGATIVE"] for scores in results])
        for results in in_both_precisions(
            hub.SENTIMENT, "Classify", in_requests(texts, scores="RAW")
        )
    )
    same = (found > 0) == (expected > 0)
    print(f"\n{hub.SENTIMENT}: the same label for {share(same)}")
    print(f"FP32 finds {share(expected > 0)} positive, and {share(abs(expected) < 2)} doubtful")
    print(f"the log odds move by {abs(found - expected).mean():.3f} on average")
    assert 0.25 < np.mean(expected > 0) < 0.75
    assert same.mean() >= 0.99


def test_int8_gives_tokens_the_same_labels(in_both_precisions):
    texts = varied_texts.written("news", 250) + varied_texts.written("query", 50)
    requests = in_requests(texts, aggregation="NONE", keep_outside=True)
    found, expected = (
        np.array([token["label"] for tokens in results for token in tokens])
        for results in in_both_precisions(hub.ENTITIES, "Tag", requests)
    )
    same = found == expected
    # Most tokens are outside any entity, and easy.
    of_entities = same[(found != "O") | (expected != "O")]
    print(f"\n{hub.ENTITIES}: the same label for {share(same)} tokens")
    print(f"and for {share(of_entities)} that either precision puts in an entity")
    assert of_entities.size > 1000
    assert of_entities.mean() >= 0.99


def test_int8_ranks_the_same_passage_first(in_both_precisions):
    searches = varied_texts.searches(200, passages=5)
    requests = [{"query": query, "texts": texts, "scores": "RAW"} for query, texts in searches]
    found, expected = (
        np.reshape(scores, (200, 5))
        for scores in in_both_precisions(hub.RERANKER, "Rerank", requests)
    )
    same = found.argmax(axis=1) == expected.argmax(axis=1)
    leads = np.diff(np.sort(expected)[:, -2:]).ravel()
    print(f"\n{hub.RERANKER}: the same best passage for {share(same)} queries")
    print(f"in FP32 it leads by less than 1 for {share(leads < 1)}")
    print(f"a score moves by {abs(found - expected).mean():.3f} on average")
    assert np.mean(leads < 1) > 0.2
    assert same.mean() >= 0.98


def test_int8_keeps_the_direction_of_most_of_modernberts_tokens(in_both_precisions):
    """One layer multiplies the activations of a few tokens by up to several hundred, and their
    errors too, so INT8 loses those. The last text is longer than the window."""
    requests = in_requests([*varied_texts.mixed(6), " ".join(hub.sentences()[10:20])])
    found = cosines(*in_both_precisions(hub.MODERNBERT, "EmbedTokens", requests, token_vectors))
    print(
        f"\n{hub.MODERNBERT}, {found.size} tokens: mean {found.mean():.5f}, least {found.min():.5f}"
    )
    print(f"the median is {np.median(found):.5f}, and {share(found < 0.98)} are below 0.98")
    assert np.median(found) >= 0.998
    assert np.mean(found < 0.98) <= 0.03


def test_int8_gives_photos_the_same_labels(in_both_precisions):
    requests = [{"photos": sorted(file.name for file in (REFERENCES / "images/photos").iterdir())}]
    ours, expected = in_both_precisions(hub.VIT, "Classify", requests, logits_of_photos)
    found, same = cosines(ours, expected), np.argmax(ours, 1) == np.argmax(expected, 1)
    clear = np.diff(np.sort(expected)[:, -2:]).ravel() > 0.2
    print(f"\n{hub.VIT}: the same label for {share(same)} photos")
    print(f"in FP32 the best logit leads by more than 0.2 for {share(clear)}")
    print(f"the logits' cosines: mean {found.mean():.5f}, least {found.min():.5f}")
    assert clear.sum() >= 5
    assert same[clear].all()
    assert found.mean() >= 0.999
    assert found.min() >= 0.995


def test_int8_keeps_the_direction_of_robertas_tokens(in_both_precisions):
    """A few of its activations are far larger than the rest, which is hard on INT8."""
    requests = in_requests(varied_texts.mixed(15))
    found = cosines(*in_both_precisions(hub.ROBERTA, "Infer", requests, last_hidden_states))
    print(f"\n{hub.ROBERTA}, {found.size} tokens: mean {found.mean():.5f}, least {found.min():.5f}")
    assert found.mean() >= 0.999
    # The worst token is unstable: kernels that differ only in their last bits give 0.987 to 0.999.
    assert found.min() >= 0.98
