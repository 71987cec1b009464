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
    """Copies the variant's `model`, and sets the keys that `files` has for each JSON file."""
    skipped = shutil.ignore_patterns("case.npz", "answers.json", "preprocessor_config.json")
    shutil.copytree(ROOT / "tests/data" / variant["model"], folder, ignore=skipped)
    for name, keys in variant["files"].items():
        file = folder / name
        before = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(before | keys))
    return folder
