"""Images in the place of texts, against what transformers answered for the same photos."""

import base64
import urllib.parse

import numpy as np
import pytest
from kiln_testing.image_cases import IMAGE_MODELS, PHOTOS, TEXTS, read_answers
from kiln_testing.image_requests import data_url, png_of, write_pixel_models
from kiln_testing.operating import MIB

FILES = [photo.read_bytes() for photo in PHOTOS]
URLS = [data_url(file) for file in FILES]
BARE = base64.b64encode(FILES[0]).decode()
LINK = "https://example.com/cat.jpg"
CLIP = read_answers(IMAGE_MODELS / "clip")
SCORES = read_answers(IMAGE_MODELS / "vit_classifier")["scores"]


def units(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def assert_labels(found, expected, count=None):
    best = sorted(expected, key=expected.get, reverse=True)[:count]
    assert [each["label"] for each in found] == best
    assert_close([each["score"] for each in found], [expected[label] for label in best])


def test_images_are_embedded(photos):
    expected = np.array(CLIP["embeddings"])
    body = {"model": "clip", "inputs": URLS, "normalize": False}
    assert_close(photos.http("/embed", body).ok(), expected)
    assert_close(photos.http("/models/clip", {"inputs": URLS[0]}).ok(), units(expected[:1]))
    assert_close(photos.http("/models/clip", FILES[1]).ok(), units(expected[1:2]))
    reply = photos.http("/v1/embeddings", {"model": "clip", "input": URLS, "dimensions": 4}).ok()
    assert_close([each["embedding"] for each in reply["data"]], units(expected[:, :4]))
    assert reply["usage"] == {"prompt_tokens": 0, "total_tokens": 0}


def test_images_are_classified(photos):
    for inputs in (URLS[0], URLS[:1]):
        assert_labels(photos.http("/predict", {"inputs": inputs}).ok(), SCORES[0])
    assert_labels(photos.http("/models/vit_classifier", FILES[1]).ok(), SCORES[1])
    body = {"inputs": BARE, "parameters": {"top_k": 2}}
    assert_labels(photos.http("/models/vit_classifier", body).ok(), SCORES[0], 2)
    for reply in (
        photos.http("/predict", {"inputs": [[url] for url in URLS]}),
        photos.http("/models/vit_classifier", {"inputs": URLS}),
    ):
        for found, expected in zip(reply.ok(), SCORES, strict=True):
            assert_labels(found, expected)
    raw = photos.http("/predict", {"inputs": URLS[0], "raw_scores": True}).ok()
    powers = np.exp([each["score"] for each in raw])
    assert_close(powers / powers.sum(), sorted(SCORES[0].values(), reverse=True))


def test_a_list_may_mix_texts_and_images(photos):
    texts, images = CLIP["text_embeddings"], CLIP["embeddings"]
    inputs = [TEXTS[0], URLS[0], URLS[1], TEXTS[3], URLS[2]]
    before = [photos.metric(f"kiln_{kind}_total") for kind in ("texts", "images")]
    # Of the models, only CLIP embeds both.
    reply = photos.http("/v1/embeddings", {"input": inputs}).ok()
    expected = units(np.array([texts[0], images[0], images[1], texts[3], images[2]]))
    assert_close([each["embedding"] for each in reply["data"]], expected)
    assert (reply["model"], reply["truncated"]) == ("clip", [3])
    assert photos.metric("kiln_texts_total") == before[0] + 2
    assert photos.metric("kiln_images_total") == before[1] + 3
    body = {"inputs": {"source_sentence": URLS[0], "sentences": [TEXTS[0], TEXTS[3]]}}
    assert_close(photos.http("/models/clip", body).ok(), expected[[0, 3]] @ expected[1])


LINES = base64.encodebytes(FILES[0]).decode()
FORMS = {
    "jpeg": f"data:image/jpeg;base64,{BARE}",
    "any_type": f"data:image/webp;base64,{BARE}",
    "octets": f"data:application/octet-stream;base64,{BARE}",
    "no_type": f"data:;base64,{BARE}",
    "parameters": f"data:image/jpeg;name=my cat.jpg;charset=utf-8;base64,{BARE}",
    "capitals": f"DATA:IMAGE/JPEG;BASE64,{BARE}",
    "spaces": f" data:image/jpeg; base64, {BARE}\n",
    "lines": f"data:image/jpeg;base64,{LINES}",
    "crlf": "data:image/jpeg;base64," + LINES.replace("\n", "\r\n"),
    "unpadded": f"data:image/jpeg;base64,{BARE.rstrip('=')}",
    "url_alphabet": f"data:image/jpeg;base64,{base64.urlsafe_b64encode(FILES[0]).decode()}",
    "percents": f"data:image/jpeg;base64,{urllib.parse.quote(LINES, safe='')}",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_data_url_is_an_image(photos, form):
    assert_labels(photos.http("/predict", {"inputs": FORMS[form]}).ok(), SCORES[0])
    body = {"model": "embedder", "inputs": FORMS[form]}
    assert "takes only text" in photos.http("/embed", body).error(424)


NEVER_FETCHES = 'as "data:image/jpeg;base64,..." in the place of a text. The server never fetches'
REFUSALS = [
    ("/v1/embeddings", {"model": "embedder", "input": ["a", URLS[0]]}, 400, "takes only text"),
    ("/embed_all", {"model": "embedder", "inputs": ["a", URLS[0]]}, 422, "texts[1]: it is a data:"),
    ("/rerank", {"query": URLS[0], "texts": ["a"]}, 422, "the model takes only text"),
    ("/v2/rerank", {"query": "a", "documents": URLS}, 400, "the model takes only text"),
    ("/predict", {"model": "reranker", "inputs": URLS[0]}, 424, "takes only text"),
    ("/models/embedder", FILES[0], 424, "takes only text"),
    ("/embed", {"model": "vit_embedder", "inputs": "a cat"}, 424, NEVER_FETCHES),
    ("/embed", {"model": "vit_embedder", "inputs": [URLS[0], LINK]}, 424, NEVER_FETCHES),
    ("/predict", {"model": "vit_classifier", "inputs": BARE}, 424, NEVER_FETCHES),
    ("/models/vit_classifier", {"inputs": LINK}, 424, NEVER_FETCHES),
    ("/embed", {"model": "clip", "inputs": [URLS[0], LINK]}, 422, "texts[1]: it is a URL"),
    ("/embed", {"model": "clip", "inputs": BARE}, 422, "texts[0]: it is the bare base64"),
    ("/embed", {"inputs": URLS[0]}, 422, "several can embed images: clip"),
    ("/predict", {"inputs": URLS[:2]}, 422, 'write a batch as [["data:..."], ["data:..."]]'),
    ("/predict", {"inputs": [URLS[:1], ["a"]]}, 422, "input 1 is a text, but others are images"),
    ("/predict", {"inputs": URLS[0], "truncate": True}, 422, "truncate is for texts"),
    ("/predict", {"inputs": URLS[0], "truncation_direction": "left"}, 422, "truncation_direction"),
    ("/predict", {"inputs": URLS[0], "max_tokens": 5}, 422, "max_tokens is for texts"),
    ("/predict", {"inputs": URLS[0], "prompt": ""}, 422, "prompt is for texts"),
    ("/predict", {"inputs": URLS[0], "prompt_name": "a"}, 422, "prompt_name is for texts"),
    ("/predict?version=2", {"inputs": URLS[0]}, 404, "version"),
    ("/predict", {"inputs": "data:image/svg+xml,<svg/>"}, 422, 'must have ";base64"'),
    ("/predict", {"inputs": f"data:image/png;base64,b'{BARE}'"}, 422, "stray character after 1"),
    ("/predict", {"inputs": "data:image/png;base64,AAAAA"}, 422, "images[0]: its base64 is cut"),
    ("/embed", {"inputs": ["a", data_url(b"GIF89a" + bytes(40))]}, 422, "images[1]: "),
    ("/predict", {"inputs": data_url(FILES[1][:2000])}, 422, "images[0]: "),
    ("/models/vit_classifier", b"GIF89a" + bytes(40), 422, "GIF"),
    (
        "/predict",
        {"inputs": data_url(png_of(np.zeros((1, 1, 3)), stated=(20_000, 20_000)))},
        413,
        "--max-image-pixels",
    ),
]


@pytest.mark.parametrize(("route", "body", "status", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_nothing_is_answered_as_what_it_is_not(photos, route, body, status, message):
    assert message in photos.http(route, body).error(status)


def test_a_file_in_the_place_of_json_is_named(photos):
    assert "file; put an image in the JSON" in photos.http("/predict", FILES[0]).error(400)


def test_a_text_about_images_is_a_text(photos):
    texts = ["data:image/png is how it starts, as a rule", f"See {URLS[2]}", "data: 1, 2", LINK]
    assert len(photos.http("/embed", {"model": "embedder", "inputs": texts}).ok()) == 4
    assert photos.http("/tokenize", {"model": "embedder", "inputs": URLS[2]}).ok()


def test_info_says_what_a_model_takes(photos):
    info = photos.http("/models/vit_classifier/info").ok()
    assert info["routes"] == {"text": [], "image": ["/predict"]}
    assert set(info["model_type"]["classifier"]["label2id"]) == set(SCORES[0])
    assert (info["max_input_length"], info["max_image_pixels"]) == (0, 1 << 27)
    routes = photos.http("/info?model=clip").ok()["routes"]
    assert "/embed" in routes["text"] and routes["image"] == ["/embed"]
    assert photos.http("/models/vit_embedder/health").status == 200


def test_a_photo_of_megabytes_fits_a_small_server(serve, tmp_path, rng):
    models = write_pixel_models(tmp_path)
    server = serve("--models", models / "means", "--max-memory-bytes", 512 * MIB)
    photo = rng.integers(256, size=(1500, 2000, 3), dtype=np.uint8)
    file, expected = png_of(photo), units(photo.mean((0, 1))[None])
    assert len(file) > 8 * MIB
    assert_close(server.http("/embed", {"inputs": data_url(file)}).ok(), expected)
    assert_close(server.http("/", file).ok(), expected)
    assert server.http("/info").ok()["routes"]["image"] == ["/embed"]
