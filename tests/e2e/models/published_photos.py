"""From a photo's bytes, published models give what transformers' pipelines and timm give.

Run it through ./dev test models, as published_models.py.
"""

import base64
import json
import mimetypes
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.models import hub
from kiln_testing.models.cache import REFERENCES
from kiln_testing.programs import PATIENCE
from kiln_testing.protocol import image_pb2

IMAGES = REFERENCES / "images"


def read_case(model_id):
    """The photos' files, and the library's result for each."""
    results = json.loads((IMAGES / f"{Path(model_id).name}.json").read_text())
    return [IMAGES / "photos" / name for name in results], list(results.values())


def data_url(photo):
    content = base64.b64encode(photo.read_bytes()).decode()
    return f"data:{mimetypes.guess_type(photo)[0]};base64,{content}"


def labels_over_grpc(server, photos):
    request = image_pb2.ClassifyImagesRequest(images=map(Path.read_bytes, photos))
    results = server.image.Classify(request, timeout=PATIENCE).results
    return [[(entry.label, entry.score) for entry in result.labels] for result in results]


def labels_over_http(server, photos):
    results = server.http("/predict", {"inputs": [[data_url(photo)] for photo in photos]}).ok()
    return [[(entry["label"], entry["score"]) for entry in result] for result in results]


def embeddings_over_grpc(server, photos):
    request = image_pb2.EmbedImagesRequest(images=map(Path.read_bytes, photos))
    return [list(each.values) for each in server.image.Embed(request, timeout=PATIENCE).embeddings]


def embeddings_over_http(server, photos):
    return server.http("/embed", {"inputs": list(map(data_url, photos)), "normalize": False}).ok()


def label_difference(found, expected):
    """The largest in the logarithm of a score, so that the unlikely labels count too."""
    assert found[0][0] == max(expected, key=lambda entry: entry[1])[0]
    # ImageNet gives some names to two classes.
    (labels, scores), (their_labels, theirs) = (
        zip(*sorted(each), strict=True) for each in (found, expected)
    )
    assert labels == their_labels
    return np.abs(np.log(scores) - np.log(theirs)).max()


def vector_difference(found, expected):
    assert len(found) == len(expected)
    return np.abs(np.subtract(found, expected)).max()


LABELS = {"gRPC": labels_over_grpc, "HTTP": labels_over_http}, label_difference
EMBEDDINGS = {"gRPC": embeddings_over_grpc, "HTTP": embeddings_over_http}, vector_difference
MODELS = {hub.VIT: LABELS, hub.RESNET50: LABELS, hub.RESNET18: LABELS, hub.DINOV2: EMBEDDINGS}


@pytest.mark.parametrize("model_id", MODELS)
def test_a_photo_gives_what_the_models_own_library_gives(serve, model_id):
    server = serve("--model-id", model_id, "--http-address", "127.0.0.1:0")
    (photos, expected), (transports, difference) = read_case(model_id), MODELS[model_id]
    for transport, ask in transports.items():
        results = zip(photos, ask(server, photos), expected, strict=True)
        differences = {photo.name: difference(ours, theirs) for photo, ours, theirs in results}
        largest = np.max(list(differences.values()))
        print(f"\n{model_id} over {transport}: the largest difference is {largest:.1e}")
        assert largest <= 1e-4, differences
