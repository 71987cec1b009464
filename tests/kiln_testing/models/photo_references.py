"""What published models make of photos in their own libraries, for references.py.

The photos are scikit-learn's two samples, saved in the ways that cameras and editors save them.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_images

from kiln_testing.models import hub


def write_photos(folder: Path) -> list[str]:
    folder.mkdir(parents=True)
    samples = load_sample_images()
    temple, flower = map(Image.fromarray, samples.images)
    shutil.copyfile(samples.filenames[0], folder / "original.jpg")
    flower.save(folder / "progressive.jpg", progressive=True)
    temple.convert("L").save(folder / "greyscale.jpg")
    flower.convert("CMYK").save(folder / "cmyk.jpg")
    temple.quantize().save(folder / "palette.png")
    Image.merge("RGBA", [*flower.split(), temple.convert("L")]).save(folder / "transparent.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    temple.save(folder / "turned.jpg", exif=exif)
    return sorted(map(str, folder.iterdir()))


def labels(name: str, photos: list[str]) -> Any:
    pipeline = transformers.pipeline("image-classification", str(hub.download(name)))
    found = pipeline(photos, top_k=pipeline.model.config.num_labels)
    return [[(entry["label"], entry["score"]) for entry in result] for result in found]


def timm_labels(name: str, photos: list[str]) -> Any:
    """The folder names no labels, so each is its index."""
    with TemporaryDirectory() as folder:
        hub.with_timm("run", hub.download(name), case := Path(folder, "case.npz"), *photos)
        with np.load(case) as arrays:
            scores = torch.from_numpy(arrays["expected logits"]).softmax(1).tolist()
    return [[(str(index), score) for index, score in enumerate(row)] for row in scores]


def embeddings(name: str, photos: list[str]) -> Any:
    pipeline = transformers.pipeline("image-feature-extraction", str(hub.download(name)))
    return [vector for (vector,) in pipeline(photos, pool=True)]


def write(folder: Path) -> None:
    """Writes photos/, and for each model a NAME.json with its result for each photo, by name."""
    photos = write_photos(folder / "photos")
    asked = {
        hub.VIT: labels,
        hub.RESNET50: labels,
        hub.RESNET18: timm_labels,
        hub.DINOV2: embeddings,
    }
    for name, ask in asked.items():
        results = dict(zip((Path(photo).name for photo in photos), ask(name, photos), strict=True))
        (folder / f"{Path(name).name}.json").write_text(json.dumps(results))
