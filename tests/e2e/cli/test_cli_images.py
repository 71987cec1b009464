"""The kiln command on image files, and on a model with several signatures."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.image_cases import IMAGE_MODELS, PHOTOS, TEXTS, read_answers
from kiln_testing.programs import PATIENCE, Server, assert_failed, succeeded
from kiln_testing.reference import assert_close
from kiln_testing.terminal import on_a_terminal

EMBEDDER, CLASSIFIER = "dinov2_embedder", "vit_classifier"
# What transformers gave.
VECTORS = np.float32(read_answers(IMAGE_MODELS / EMBEDDER)["embeddings"])
SCORES = read_answers(IMAGE_MODELS / CLASSIFIER)["scores"]
CLIP = read_answers(IMAGE_MODELS / "clip")
NAMES = [photo.name for photo in PHOTOS]


@pytest.fixture(scope="module")
def server():
    folders = [IMAGE_MODELS / name for name in (EMBEDDER, CLASSIFIER, "clip")]
    flags = [f"--model-id={folder}" for folder in (*folders, TEXT_MODELS / "embedder")]
    shared = Server(*flags, "--max-request-bytes", 100_000)
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture
def kiln(server, tmp_path):
    """Runs the command in a folder that has the photos, and some other things."""
    for photo in PHOTOS:
        shutil.copy(photo, tmp_path)
    shutil.copy(PHOTOS[0], tmp_path / "cat")
    (tmp_path / "album").mkdir()
    (tmp_path / "moving.gif").write_bytes(b"GIF89a" + bytes(20))
    (tmp_path / "huge.png").write_bytes(bytes(200_000))
    return lambda *arguments, **options: server.kiln(*arguments, cwd=tmp_path, **options)


def vectors(finished):
    return np.float32([json.loads(line) for line in succeeded(finished).splitlines()])


def ranked(scores):
    best_first = sorted(scores.items(), key=lambda each: -each[1])
    return [(label, pytest.approx(score, abs=1e-4)) for label, score in best_first]


def test_classify_prints_a_line_a_file(kiln):
    for flags, count in (([], 1), (["--top-k", 3], 3)):
        finished = kiln("classify", CLASSIFIER, *NAMES, *flags)
        rows = [line.split("\t") for line in succeeded(finished).splitlines()]
        assert [row[-1] for row in rows] == NAMES and not finished.stderr
        found = [list(zip(row[:-1:2], map(float, row[1::2]), strict=True)) for row in rows]
        assert found == [ranked(scores)[:count] for scores in SCORES]
    report = json.loads(succeeded(kiln("classify", CLASSIFIER, *NAMES, "--json")))
    assert (report["model"], report["version"], report["warnings"]) == (CLASSIFIER, 1, [])
    assert report["results"] == [
        {"file": name, "labels": [{"label": x, "score": y} for x, y in ranked(scores)]}
        for name, scores in zip(NAMES, SCORES, strict=True)
    ]


def test_embed_takes_any_name_and_a_pipe(kiln):
    assert_close(vectors(kiln("embed", EMBEDDER, "cat", *NAMES[1:])), VECTORS, 1e-4)
    kept = VECTORS[:1, :4]
    with PHOTOS[0].open("rb") as photo:
        piped = kiln("embed", EMBEDDER, "/dev/stdin", "--dimensions=4", "--normalize", stdin=photo)
    assert_close(vectors(piped), kept / np.linalg.norm(kept), 1e-4)


def test_a_list_of_many_files_goes_to_a_npy_file_in_order(kiln, tmp_path):
    listed = "\r\n".join(NAMES * 40)
    (tmp_path / "list.txt").write_text(listed)
    succeeded(kiln("embed", EMBEDDER, "--file", "list.txt", "--out", "out.npy"))
    assert_close(np.load(tmp_path / "out.npy"), np.tile(VECTORS, (40, 1)), 1e-4)
    for last, fault in (("moving.gif", '"moving.gif"'), ("", "line 121 is empty")):
        assert_failed(kiln("embed", EMBEDDER, "--out=out.npy", input=f"{listed}\n{last}\n"), fault)
    assert json.loads(succeeded(kiln("embed", EMBEDDER, "--json", input="")))["embeddings"] == []


def test_a_files_name_is_printed_safely(kiln, tmp_path):
    name = "é\t\x1b[2J\n\udce9 images[0].jpg"
    shutil.copy(PHOTOS[0], tmp_path / name)
    shown = r"é\x09\x1b[2J\x0a\xe9 images[0].jpg"
    assert succeeded(kiln("classify", CLASSIFIER, name)).split("\t")[2] == shown + "\n"
    (result,) = json.loads(succeeded(kiln("classify", CLASSIFIER, name, "--json")))["results"]
    assert result["file"] == name.replace("\udce9", "\ufffd")
    (tmp_path / name).write_text("no image")
    assert_failed(kiln("classify", CLASSIFIER, NAMES[0], name), shown)


def test_a_terminal_shows_the_progress(server, tmp_path):
    os.mkfifo(tmp_path / "in")
    flags = ["--address", server.address, "classify", CLASSIFIER, "--file", tmp_path / "in"]
    with on_a_terminal(*flags) as (child, wait_for):
        with (tmp_path / "in").open("w", buffering=1) as pipe:
            pipe.write(f"{PHOTOS[0]}\n")
            wait_for(rb"classifying, 1 done")
        assert child.wait(PATIENCE) == 0


def test_a_model_of_both_tells_texts_from_images(kiln, tmp_path):
    images, texts = np.float32(CLIP["embeddings"]), np.float32(CLIP["text_embeddings"])
    shutil.copy(PHOTOS[0], tmp_path / "a photo.JPEG")
    assert_close(vectors(kiln("embed", "clip", "a photo.JPEG", *NAMES[1:])), images, 1e-4)
    assert_close(vectors(kiln("embed", "clip", input="\n".join(NAMES))), images, 1e-4)
    assert_close(vectors(kiln("embed", "clip", TEXTS[0], TEXTS[2])), texts[[0, 2]], 1e-4)
    assert TEXTS[1] == "cat"
    assert_close(vectors(kiln("embed", "clip", "--text", "cat")), texts[1:2], 1e-4)
    assert_close(vectors(kiln("embed", "clip", "--image", "cat")), images[:1], 1e-4)
    assert len(vectors(kiln("embed", "clip", "black/white"))) == 1
    assert_failed(kiln("embed", "clip", input="a pot\nwide.jpg\n"), "follows texts")


def test_a_model_of_texts_warns_of_a_photos_name(kiln):
    warned, stated = (kiln("embed", "embedder", "a", "wide.jpg", *x) for x in ([], ["--text"]))
    assert succeeded(warned) == succeeded(stated) and not stated.stderr
    assert '"wide.jpg" was taken as a text, since the model does not' in warned.stderr


MISTAKES = {
    f"classify {CLASSIFIER} {' '.join(NAMES * 9)} wide.jgp": 'did you mean "wide.jpg"?',
    f"classify {CLASSIFIER} album": '"album" is a folder; name its files, as with album/*.jpg',
    f"classify {CLASSIFIER} https://example.com/cat.jpg": "is a URL, and Kiln fetches none",
    f"classify {CLASSIFIER} wonderful": "expected an image's file, and not a text",
    f"classify {CLASSIFIER} wide.jpg moving.gif": '"moving.gif"',
    f"classify {CLASSIFIER} wide.jpg huge.png": '"huge.png"',
    f"classify {CLASSIFIER} --file wide.jpg": "line 1 of wide.jpg is the start of an image",
    f"classify {CLASSIFIER} --file tall.png": "give an image's file as an argument",
    f"classify {CLASSIFIER} wide.jpg --max-tokens 4": "--max-tokens is for texts",
    f"classify {CLASSIFIER} wide.jpg --model-version 2": "version 2",
    f"classify {EMBEDDER} wide.jpg": EMBEDDER,
    f"embed {EMBEDDER} --text clay": EMBEDDER,
    "embed embedder --image wide.jpg": "image",
    "embed clip cat": "pass --text or --image",
    "embed clip album/absent": "pass --text or --image",
    "embed clip https://example.com/cat": "pass --text or --image",
    "embed clip absent.jpg": "if it is a text, pass --text",
    "embed clip wide.jpg clay": '"clay" is a text, but follows images',
    "embed clip wide.jpg --prompt a": "--prompt is for texts",
    "embed clip --text --image cat": "excludes",
    "embed clip --tokens --image cat": "excludes",
}


@pytest.mark.parametrize(("command", "part"), MISTAKES.items(), ids=[x[-40:] for x in MISTAKES])
def test_a_mistake_is_one_line(kiln, command, part):
    assert_failed(kiln(*command.split(), stdin=subprocess.DEVNULL), part)


def test_a_model_without_a_preprocessor_says_that_it_lacks_one(serve, tmp_path):
    skipped = shutil.ignore_patterns("preprocessor_config.json")
    shutil.copytree(IMAGE_MODELS / CLASSIFIER, tmp_path / "bare", ignore=skipped)
    finished = serve("--models", tmp_path / "bare").kiln("classify", "bare", PHOTOS[0])
    assert_failed(finished, "cannot classify images", "preprocessor")


def test_models_shows_what_a_model_does_with_images(kiln):
    listed = succeeded(kiln("models"))
    assert re.search(r"clip +1 +READY +embed,embed-images,graph", listed)
    assert re.search(rf"{CLASSIFIER} +1 +READY +classify-images,graph", listed)
    classifier = succeeded(kiln("models", CLASSIFIER))
    assert (
        "\nimage task: classify\ncolor: RGB\nresize: 26 high by 32 wide, bilinear\n" in classifier
    )
    assert "\nmean: 0.4, 0.5, 0.6\nstd: 0.2, 0.3, 0.25\nlabels: vase, bowl," in classifier
    assert "signature" not in classifier
    embedder = succeeded(kiln("models", EMBEDDER))
    assert "resize: the shorter side to 21, bicubic\ncrop: 16 high by 16 wide\n" in embedder


def test_models_shows_each_signature_with_its_plan(kiln):
    _, *parts = re.split(r"\nsignature \d of \d:\n", succeeded(kiln("models", "clip", "--plan")))
    (image,) = [part for part in parts if "input_ids" not in part]
    assert "pixel_values" in image and "image_features" in image
    assert len(parts) > 2 and all("ms a run" in part for part in parts)


def test_infer_and_bench_reach_each_signature(kiln, server, tmp_path):
    pixels = np.linspace(-1, 1, 768, dtype=np.float32).reshape(1, 3, 16, 16)
    (tmp_path / "pixels.json").write_text(json.dumps(pixels.tolist()))
    found = json.loads(succeeded(kiln("infer", "clip", "pixel_values=pixels.json", "--json")))
    ((name, output),) = found["outputs"].items()
    assert_close(output["data"], server.infer("clip", {"pixel_values": pixels})[name])

    def benched(*flags):
        finished = kiln("bench", "clip", "--seconds=0.01", "--concurrency=1", "--json", *flags)
        return {x: y["shape"] for x, y in json.loads(succeeded(finished))["inputs"].items()}

    assert "pixel_values" not in benched() and "input_ids" in benched()
    one = {"pixel_values": [1, 3, 16, 16]}
    assert benched("--outputs", "image_features") == benched("pixel_values=pixels.json") == one
    assert benched("--size", "pixel_values=2,3,16,16") == {"pixel_values": [2, 3, 16, 16]}
    assert benched("--outputs", "image_features,text_features").keys() > {"input_ids", *one}
    assert_failed(kiln("bench", "clip", "--outputs", "absent"), "absent")
