"""What the calls of kiln.v1.Image accept, refuse and report, and how they share batches."""

import base64

import numpy as np
import pytest
from kiln_testing.callers import await_idle, worker_held
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.image_cases import IMAGE_MODELS, PHOTOS, read_answers
from kiln_testing.image_requests import data_url, png_of, write_pixel_models
from kiln_testing.operating import MIB, bearer, memory
from kiln_testing.programs import PATIENCE, SANITIZED, Server, eventually
from kiln_testing.protocol import image_pb2, refused, text_pb2

GREY = png_of(np.full((4, 4, 3), 51))
# Its header is sound, so the fault shows only as it is decoded.
DAMAGED = png_of(np.zeros((4, 4, 3)), stated=(9, 4))


@pytest.fixture(scope="module")
def pixel_models(tmp_path_factory):
    return write_pixel_models(tmp_path_factory.mktemp("pixel_models"))


@pytest.fixture(scope="module")
def gallery(pixel_models):
    words = f"words={TEXT_MODELS / 'embedder'}"
    flags = ("--max-image-pixels", 10_000, "--max-request-texts", 40, "--log-requests", "all")
    server = Server("--models", pixel_models, "--model-id", words, *flags)
    try:
        yield server.connect()
    finally:
        server.stop()


def vectors(response):
    return np.float32([each.values for each in response.embeddings])


def embed(server, images, **fields):
    request = image_pb2.EmbedImagesRequest(images=images, **fields)
    return vectors(server.image.Embed(request, PATIENCE))


def classify(server, images, **fields):
    request = image_pb2.ClassifyImagesRequest(images=images, **fields)
    results = server.image.Classify(request, PATIENCE).results
    return [{each.label: each.score for each in result.labels} for result in results]


def test_photos_of_several_sizes_keep_their_order(gallery, rng):
    photos = [rng.integers(256, size=(*rng.integers(3, 5, 2), 3)) for _ in range(40)]
    files, means = list(map(png_of, photos)), np.array([p.mean((0, 1)) / 255 for p in photos])
    np.testing.assert_allclose(embed(gallery, files), means, atol=1e-6)
    units = means[:, :2] / np.linalg.norm(means[:, :2], axis=1, keepdims=True)
    np.testing.assert_allclose(
        embed(gallery, files, dimensions=2, normalize=True), units, atol=1e-6
    )
    assert len(embed(gallery, [])) == 0


def test_labels_without_names_are_their_indices(gallery):
    logits = np.array([0.2, 1.0, 0.4])
    photo = png_of(np.broadcast_to(np.rint(logits * 255)[:, None, None], (3, 2, 3)))
    scores = np.exp(logits) / np.exp(logits).sum()
    found, even = classify(gallery, [photo, GREY])
    assert list(found) == ["1", "2", "0"]
    assert found == pytest.approx(dict(zip("012", scores, strict=True)))
    assert even == pytest.approx(dict.fromkeys("012", 1 / 3))
    assert classify(gallery, [photo], top_k=1, scores="RAW") == [{"1": pytest.approx(1)}]


@pytest.mark.parametrize(
    ("file", "code", "message"),
    [
        (b"", "INVALID_ARGUMENT", "no bytes"),
        (b"GIF89a" + bytes(40), "INVALID_ARGUMENT", "GIF"),
        (DAMAGED, "INVALID_ARGUMENT", "PNG"),
        (b"https://example.com/cat.jpg", "INVALID_ARGUMENT", "never fetches a URL"),
        (data_url(GREY).encode(), "INVALID_ARGUMENT", "must be the bytes"),
        (base64.b64encode(GREY), "INVALID_ARGUMENT", "it is base64"),
        (png_of(np.zeros((1, 1, 3)), (100, 101)), "RESOURCE_EXHAUSTED", "--max-image-pixels"),
    ],
    ids=["empty", "gif", "damaged", "link", "data_url", "base64", "pixels"],
)
def test_a_bad_image_is_named(gallery, file, code, message):
    with refused(code, 'model "means": images[1]: ', message):
        embed(gallery, [GREY, file, GREY])
    await_idle(gallery)


def test_small_files_cannot_make_the_server_inflate_much(gallery):
    wordy = png_of(np.full((4, 4, 3), 51), xmp=b" " * MIB)
    np.testing.assert_allclose(embed(gallery, [wordy] * 4), np.full((4, 3), 0.2), atol=1e-6)
    with refused("RESOURCE_EXHAUSTED", "EXIF and XMP data", "send fewer images"):
        embed(gallery, [wordy] * 5)
    await_idle(gallery)


def test_bad_requests_are_refused(gallery):
    with refused("RESOURCE_EXHAUSTED", "41 images, but --max-request-texts is 40"):
        embed(gallery, [GREY] * 41)
    with refused("INVALID_ARGUMENT", "dimensions must be from 1 to 3"):
        embed(gallery, [GREY], dimensions=4)
    with refused("INVALID_ARGUMENT", "top_k must be at least 1"):
        classify(gallery, [GREY], top_k=0)
    with refused("NOT_FOUND", "version"):
        embed(gallery, [GREY], options={"version": 7})


def test_a_model_says_what_it_takes_instead(gallery):
    with refused("FAILED_PRECONDITION", "cannot classify images: it is made to embed images"):
        classify(gallery, [GREY], model="means")
    with refused("FAILED_PRECONDITION", '"words" cannot embed images: it takes only text'):
        embed(gallery, [GREY], model="words")
    with refused("FAILED_PRECONDITION", "takes only images", "kiln.v1.Image", "never fetches"):
        gallery.text.Embed(text_pb2.EmbedRequest(model="means", texts=["a cat"]))
    with refused("INVALID_ARGUMENT", "texts[1]: it is a data: URL of an image", "only text"):
        gallery.text.Embed(text_pb2.EmbedRequest(texts=["a cat", data_url(GREY)]))


def test_images_are_reported_counted_and_logged(gallery):
    before = gallery.metric("kiln_images_total", method="Classify", model="rows")
    request = image_pb2.ClassifyImagesRequest(images=[GREY] * 3, options={"id": "three-greys"})
    assert gallery.image.Classify(request).report == text_pb2.TextReport(model="rows", version=1)
    assert gallery.metric("kiln_images_total", method="Classify", model="rows") == before + 3
    assert gallery.metric("kiln_texts_total", model="rows") == 0
    gallery.wait_for_log("Classify.*three-greys.*rows")


def test_a_caller_needs_a_token(serve, pixel_models, tmp_path):
    (tmp_path / "token").write_text("for-callers")
    server = serve("--models", pixel_models, "--token-file", tmp_path / "token")
    request = image_pb2.EmbedImagesRequest(images=[GREY])
    with refused("UNAUTHENTICATED"):
        server.image.Embed(request)
    assert server.image.Embed(request, metadata=bearer("for-callers")).embeddings


def test_callers_share_a_batch_and_fail_alone(serve):
    folder = IMAGE_MODELS / "vit_embedder"
    server = serve("--model-id", folder, "--threads", 1, "--max-batch-time", "1m")
    files = [photo.read_bytes() for photo in PHOTOS]
    lists = [files[:2], [files[0], DAMAGED], files, files[2:]]
    calls = []
    with worker_held(server):
        for images in lists:
            request = image_pb2.EmbedImagesRequest(images=images)
            calls.append(server.image.Embed.future(request, PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
        calls[2].cancel()
    with refused("INVALID_ARGUMENT", "images[1]: "):
        calls[1].result()
    found = np.concatenate([vectors(calls[index].result()) for index in (0, 3)])
    np.testing.assert_allclose(found, read_answers(folder)["embeddings"], atol=1e-4)
    assert server.metric("kiln_batch_size_count", model="vit_embedder") == 1
    await_idle(server)


def test_decoding_stops_at_the_limit_on_time(serve, pixel_models):
    server = serve("--models", pixel_models, "--max-run-time", "300ms")
    with refused("DEADLINE_EXCEEDED", "--max-run-time"):
        classify(server, [png_of(np.zeros((2000, 2000, 3), np.uint8))] * 1000)
    await_idle(server)


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
def test_many_images_take_the_memory_of_a_few(serve, pixel_models):
    server = serve("--models", pixel_models, "--max-memory-bytes", 256 * MIB)
    # Each is 3 MiB as floats.
    found = embed(server, [png_of(np.full((512, 512, 3), 51))] * 150)
    np.testing.assert_allclose(found, np.full((150, 3), 0.2), atol=1e-5)
    assert memory(server, "VmHWM") < 128 * MIB
    with refused("RESOURCE_EXHAUSTED", "bytes of memory"):
        embed(server, [png_of(np.zeros((1, 1, 3)), stated=(8000, 8000))])
