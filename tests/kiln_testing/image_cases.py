"""Tiny models of images, and what their libraries gave: see tests/oracles/make_image_models.py."""

import json
import shutil
from pathlib import Path
from typing import Any

from kiln_testing.models.cache import ROOT

IMAGE_DATA = ROOT / "tests/data/image_models"
# A repository.
IMAGE_MODELS = IMAGE_DATA / "models"
PHOTOS = [IMAGE_DATA / "photos" / name for name in ("wide.jpg", "tall.png", "small.png")]
TEXTS = ["A kiln fires clay.", "cat", "the photo of a pot, ¿or the cat?", "a hot pot " * 9]


def read_answers(folder: Path) -> dict[str, Any]:
    """`embeddings` or `scores` by label for each of PHOTOS, and `text_embeddings` for TEXTS."""
    return json.loads((folder / "answers.json").read_text())


def place_variant(variant: dict[str, Any], folder: Path) -> Path:
    """Copies the variant's `model` into its `subfolder`, if it has one, and adds its JSON `files`.

    An object's keys join those of a file that is there.
    """
    skipped = shutil.ignore_patterns("case.npz", "answers.json", "preprocessor_config.json")
    inner = folder / variant.get("subfolder", "")
    shutil.copytree(ROOT / "tests/data" / variant["model"], inner, ignore=skipped)
    for name, content in variant["files"].items():
        file = folder / name
        merged = json.loads(file.read_text()) | content if file.exists() else content
        file.write_text(json.dumps(merged))
    return folder
