"""Small JPEGs and PNGs of every kind, made here, and what transformers and Pillow make of them.

`files` has the pictures. cases.json.gz has `models`, each an ImageModel as JSON, and `cases`. A
case names a file and a model. It has the photo's upright `size`, the `result`'s size and the CRC-32
of the result's floats, or none of those if Pillow refuses the file.
"""

import gzip
import io
import json
import shutil
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from photo_files import all_files
from PIL import Image
from transformers import image_transforms as transforms
from transformers.image_utils import ChannelDimension, load_image

FOLDER = Path(__file__).resolve().parents[1] / "data/photos"
FILTERS = ["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
Json = dict[str, Any]


def size(height: int, width: int) -> Json:
    return {"height": height, "width": width}


def preprocess(photo: Image.Image, model: Json) -> np.ndarray:
    layout = {"input_data_format": ChannelDimension.LAST}
    if model.get("color") == "GREY":
        photo = photo.convert("L")
    if "filter" in model:
        if "size" in model:
            height, width = model["size"]["height"], model["size"]["width"]
        else:
            height, width = transforms.get_resize_output_image_size(
                np.atleast_3d(photo), model["shortest_edge"], default_to_square=False, **layout
            )
        photo = photo.resize((width, height), Image.Resampling[model["filter"]])
    crop = (model["crop"]["height"], model["crop"]["width"]) if "crop" in model else None
    if crop and model.get("round_crop"):
        # As torchvision's center_crop, which this environment lacks.
        top, left = (
            round((have - want) / 2) if have >= want else -((want - have) // 2)
            for have, want in zip((photo.height, photo.width), crop, strict=True)
        )
        photo = photo.crop((left, top, left + crop[1], top + crop[0]))
    values = np.atleast_3d(photo)
    if crop:
        values = transforms.center_crop(values, crop, **layout)
    if model.get("color") == "BGR":
        values = values[..., ::-1]
    values = transforms.rescale(values, model.get("rescale", 1 / 255), **layout)
    mean, std = (
        np.broadcast_to(model.get(key, default), values.shape[-1]).tolist()
        for key, default in (("mean", 0), ("std", 1))
    )
    values = transforms.normalize(values, mean, std, **layout)
    return values if model.get("channels_last") else values.transpose(2, 0, 1)


def record(content: bytes, model: Json) -> Json:
    try:
        photo = load_image(Image.open(io.BytesIO(content)))
    except (OSError, SyntaxError, ValueError):
        return {}
    values = preprocess(photo, model)
    result = values.shape[:2] if model.get("channels_last") else values.shape[1:]
    crc = zlib.crc32(values.astype("<f4").tobytes())
    return {"size": [photo.height, photo.width], "result": list(result), "crc": crc}


def geometries() -> Iterator[Json]:
    for name in FILTERS:
        # Smaller, larger, one of each, one axis alone, and a single pixel.
        for shape in [(7, 9), (50, 61), (5, 60), (44, 6), (19, 11), (8, 27), (1, 1)]:
            yield {"size": size(*shape), "filter": name}
        yield {"shortest_edge": 12, "filter": name, "crop": size(9, 10), **IMAGENET}
    for rounded in (False, True):
        # Margins of every remainder by 4, within the photo and beyond it.
        for shape in [(18, 24), (16, 26), (17, 23), (20, 30), (22, 28), (10, 32), (32, 10)]:
            yield {"crop": size(*shape), "round_crop": rounded, "mean": [0.5], "std": [0.25]}
    for color in ("BGR", "GREY"):
        for last in (False, True):
            resize = {"shortest_edge": 10, "filter": "BICUBIC", "crop": size(12, 12)}
            yield {"color": color, "channels_last": last, **resize}
    yield {"color": "BGR", "rescale": 1.0, "mean": [103.939, 116.779, 123.68]}
    yield {"channels_last": True, "rescale": 1 / 127.5, "mean": [1.0]}


def main() -> None:
    warnings.simplefilter("ignore")
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "files").mkdir(parents=True)
    for_all = [{}, {"color": "GREY"}, {"shortest_edge": 8, "filter": "BICUBIC", "crop": size(7, 7)}]
    models = [*for_all, *geometries()]
    cases = []
    for name, content in all_files():
        (FOLDER / "files" / name).write_bytes(content)
        count = len(models) if name.startswith(("turned_", "shape_")) else len(for_all)
        cases += [{"file": name, "model": i, **record(content, models[i])} for i in range(count)]
    text = json.dumps({"models": models, "cases": cases}, separators=(",", ":"))
    (FOLDER / "cases.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
