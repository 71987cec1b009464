"""The Python client's calls that take images, and its view of a model with several signatures."""

import asyncio
import io
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.image_cases import IMAGE_MODELS, PHOTOS, read_answers
from kiln_testing.programs import PATIENCE, Server, run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close
from kiln_testing.sdk import PROJECT, Awaiting
from kiln_testing.sdk import kiln_client as kc

EMBEDDER, CLASSIFIER = "dinov2_embedder", "vit_classifier"
# What transformers gave for PHOTOS.
VECTORS = np.float32(read_answers(IMAGE_MODELS / EMBEDDER)["embeddings"])
SCORES = read_answers(IMAGE_MODELS / CLASSIFIER)["scores"]


@pytest.fixture(scope="module")
def server():
    names = (EMBEDDER, CLASSIFIER, "clip")
    flags = [f"--model-id={IMAGE_MODELS / name}" for name in names]
    shared = Server(*flags, "--max-request-bytes", 40_000)
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, server):
    with asyncio.Runner() as runner, ExitStack() as stack:
        if request.param == "blocking":
            client = kc.Client(server.address, timeout=PATIENCE)
        else:
            client = Awaiting(runner, kc.AsyncClient(server.address, timeout=PATIENCE))
        stack.callback(client.close)
        yield client


FORMS = {
    "Path": Path,
    "str": str,
    "bytes": Path.read_bytes,
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "file": lambda path: io.BytesIO(path.read_bytes()),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_an_image_works_alone_and_among_others(client, form):
    found = client.embed_images(EMBEDDER, map(form, PHOTOS))
    assert_close(found, VECTORS, 1e-4)
    assert (found.model, found.version, found.tokens, found.dtype) == (EMBEDDER, 1, 0, np.float32)
    one = client.embed_images(EMBEDDER, form(PHOTOS[1]))
    assert one.shape == VECTORS[1].shape and one.version == 1
    assert_close(one, VECTORS[1], 1e-4)


def test_a_pipe_is_read_once(client):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb") as end:
            end.write(PHOTOS[2].read_bytes())
        # The first request is too large, and is made again.
        found = client.embed_images(EMBEDDER, [f"/dev/fd/{reader}", *[PHOTOS[1]] * 31])
    assert_close(found[0], VECTORS[2], 1e-4)


def test_a_pillow_image_gives_what_its_file_does(server, tmp_path):
    script = """if True:
        import sys, numpy, kiln_client
        from PIL import Image
        client, photo = kiln_client.Client(sys.argv[1]), Image.open(sys.argv[3]).convert("RGB")
        turned = Image.Exif()
        turned[274] = 6
        photo.save("turned.png", exif=turned)
        photo.convert("P").save("palette.png", transparency=3)
        photo.convert("LA").save("grey.png")
        photo.save("plain.png")
        photo.save("plain.bmp")
        names = ["turned.png", "palette.png", "grey.png", "plain.png"]
        files = client.embed_images(sys.argv[2], names)
        assert not numpy.allclose(files[0], files[3], atol=1e-3)
        images = [*map(Image.open, names[:3]), Image.open("plain.bmp")]
        assert numpy.allclose(client.embed_images(sys.argv[2], images), files, atol=1e-6)
        assert client.embed_images(sys.argv[2], photo).ndim == 1
        try:
            client.embed("clip", photo)
        except ValueError as error:
            print(error)
    """
    command = [ROOT / ".deps/clients/bin/python", "-c", script, server.address, EMBEDDER, PHOTOS[2]]
    assert "embed_images()" in succeeded(run(*command, env={"PYTHONPATH": PROJECT}, cwd=tmp_path))


def test_embeds_options_reach_the_server(client):
    kept = VECTORS[:, :4]
    found = client.embed_images(EMBEDDER, PHOTOS, dimensions=4, normalize=True)
    assert_close(found, kept / np.linalg.norm(kept, axis=1, keepdims=True), 1e-4)
    assert len(client.embed_images(EMBEDDER, [])) == 0
    with pytest.raises(kc.NotFoundError, match="version 2"):
        client.embed_images(EMBEDDER, PHOTOS, version=2)
    with pytest.raises(TypeError, match=r"embed_images\(\) .* 'prompt'"):
        client.embed_images(EMBEDDER, PHOTOS, prompt="")


def test_classify(client):
    found = client.classify_images(CLASSIFIER, PHOTOS)
    for labels, scores in zip(found, SCORES, strict=True):
        assert {each.label: each.score for each in labels} == pytest.approx(scores, abs=1e-4)
    best = client.classify_images("", PHOTOS[0], top_k=2, scores="raw")
    assert [each.label for each in best] == sorted(SCORES[0], key=SCORES[0].get, reverse=True)[:2]
    ratio = SCORES[0][best[0].label] / SCORES[0][best[1].label]
    assert best[0].score - best[1].score == pytest.approx(np.log(ratio), abs=1e-3)
    assert best.model == CLASSIFIER


def test_more_images_than_a_request_holds(client):
    photos, steps = PHOTOS * 15, []
    found = client.embed_images(EMBEDDER, photos, progress=lambda *step: steps.append(step))
    assert_close(found, np.tile(VECTORS, (15, 1)), 1e-4)
    assert len(steps) > 2 and steps == sorted(steps) and steps[-1] == (45, 45)
    with pytest.raises(kc.InvalidArgumentError, match=r"images\[45\].*GIF"):
        client.embed_images(EMBEDDER, [*photos, b"GIF89a" + bytes(20)])
    with pytest.raises(kc.ResourceExhaustedError, match=r"images\[3\]"):
        client.embed_images(EMBEDDER, [*PHOTOS, bytes(50_000)])


def test_a_relative_path_outlasts_a_change_of_folder(client, tmp_path, monkeypatch):
    shutil.copy(PHOTOS[2], tmp_path / "photo")
    monkeypatch.chdir(tmp_path)
    found = client.embed_images(EMBEDDER, ["photo"] * 33, progress=lambda *_: os.chdir("/"))
    assert_close(found[32], VECTORS[2], 1e-4)


REFUSED = {
    "URL": ("https://example.com/cat.jpg", "images is the URL .* fetches none"),
    "URL as a Path": ([Path("https://example.com/cat.jpg")], r"images\[0\] is the URL"),
    "data URL": ("data:image/png;base64," + "A" * 5000, "give the bytes that its base64 holds"),
    "base64": ("A" * 5000, "is no path; give a file's content as bytes"),
    "folder": (IMAGE_MODELS, "is the folder .* give its files"),
    "text mode": (io.StringIO("a"), "open it with 'rb'"),
    "file at its end": (io.BytesIO(), r"seek\(0\) first"),
    "pixels": (np.zeros((4, 4, 3), np.uint8), "ndarray of 3 axes; give pixels to PIL"),
    "list of pixels": ([np.zeros((4, 4, 3))], r"images\[0\] must be .* give pixels to PIL"),
    "None": ([*PHOTOS * 20, None], r"images\[60\] must be bytes, .* the NoneType None"),
    "set": ({"a.jpg"}, "but is a set"),
}


@pytest.mark.parametrize(("images", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_no_image_is_refused_before_any_request(client, images, message):
    with pytest.raises(kc.InvalidArgumentError, match=message):
        client.embed_images(EMBEDDER, images, progress=lambda *_: pytest.fail("it was sent"))


def test_a_missing_file_fails_before_any_request(client, tmp_path):
    photos = [*PHOTOS * 20, tmp_path / "absent.jpg"]
    with pytest.raises(FileNotFoundError, match=r"images\[60\]: .*absent\.jpg"):
        client.embed_images(EMBEDDER, photos, progress=lambda *_: pytest.fail("it was sent"))


@pytest.mark.parametrize("form", ["Path", "bytes", "file"])
def test_a_call_for_texts_says_where_an_image_goes(client, form):
    with pytest.raises(kc.InvalidArgumentError, match=r"classify_images\(\)"):
        client.classify(CLASSIFIER, FORMS[form](PHOTOS[0]))


def test_describe_says_what_a_model_does_with_images(client):
    classifier, embedder = client.describe(CLASSIFIER), client.describe(EMBEDDER).image
    image = classifier.image
    assert (image.task, image.size, image.crop) == ("CLASSIFY", (26, 32), None)
    assert (image.color, image.filter, set(image.labels)) == ("RGB", "BILINEAR", set(SCORES[0]))
    assert (image.rescale, *image.mean) == pytest.approx((1 / 255, 0.4, 0.5, 0.6))
    assert (embedder.size, embedder.shortest_edge, embedder.crop) == (None, 21, (16, 16))
    assert classifier.text is None and classifier.summary.image_task == "CLASSIFY"


def test_infer_reaches_each_signature(client):
    clip = client.describe("clip", plan=True)
    towers = {tuple(each.outputs): each for each in (clip, *clip.other_signatures)}
    assert list(towers["image_features",].inputs) == ["pixel_values"]
    assert "pixel_values" not in towers["text_features",].inputs
    assert all(each.steps for each in towers.values())

    pixels = np.linspace(-1, 1, 768, dtype=np.float32).reshape(1, 3, 16, 16)
    named = client.infer("clip", pixel_values=pixels)["image_features"]
    by_position = client.infer("clip", pixels.tolist(), outputs=["image_features"])
    assert np.array_equal(by_position["image_features"], named)
    # Python's numbers take the types of a signature that is not the first.
    both = client.infer("clip", input_ids=[[5, 9]], attention_mask=[[1, 1]], pixel_values=pixels)
    assert_close(both["image_features"], named)
