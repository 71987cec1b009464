"""Runs timm, which has an environment of its own (tests/envs/timm.yml).

with_timm.py tiny FOLDER                 saves tiny ResNets, each in a folder with its case.npz
with_timm.py case FOLDER                 writes the case.npz of the tiny ResNet in FOLDER
with_timm.py run MODEL CASE PHOTO...     writes the case of the model in the folder MODEL
with_timm.py answer MODEL... -- PHOTO... writes each folder's answers.json
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from kiln_testing.models.stand_in import pixels, stir

TINY: dict[str, tuple[str, dict[str, Any]]] = {
    "timm_basic": ("resnet18", {"channels": [4, 4, 8, 8]}),
    # A deep stem, pooled shortcuts, and grouped bottlenecks.
    "timm_resnext_d": (
        "resnext50d_32x4d",
        {"channels": [4, 4, 6, 6], "stem_width": 4, "cardinality": 2, "base_width": 32},
    ),
}


def load(folder: Path | str) -> Any:
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def save_case(file: Path | str, model: Any, x: Any) -> None:
    arrays = {"pixel_values": x.numpy(), "expected logits": model(x).numpy()}
    np.savez_compressed(file, **arrays)


def prepared(model: Any, photos: list[str]) -> Any:
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    # timm leaves loading to its caller. This is what transformers' load_image does.
    upright = (ImageOps.exif_transpose(Image.open(photo)) for photo in photos)
    return torch.stack([prepare(photo.convert("RGB")) for photo in upright])


def save_answers(folder: str, photos: list[str]) -> None:
    model = load(folder)
    scores = model(prepared(model, photos)).softmax(1).tolist()
    names = model.pretrained_cfg.get("label_names", map(str, range(model.num_classes)))
    labels = list(names.values() if isinstance(names, dict) else names)
    answers = {"scores": [dict(zip(labels, row, strict=True)) for row in scores]}
    Path(folder, "answers.json").write_text(json.dumps(answers))


def main() -> None:
    torch.set_grad_enabled(False)
    match sys.argv[1:]:
        case ["tiny", parent]:
            for name, (architecture, sizes) in TINY.items():
                folder, arguments = Path(parent, name), sizes | {"layers": [1, 2, 1, 1]}
                folder.mkdir()
                model = stir(timm.create_model(architecture, num_classes=5, **arguments))
                timm.models.save_for_hf(
                    model, folder, model_args=arguments, safe_serialization=True
                )
                x = torch.from_numpy(pixels()["pixel_values"])
                save_case(folder / "case.npz", load(folder), x)
        case ["case", saved]:
            x = torch.from_numpy(pixels()["pixel_values"])
            save_case(Path(saved, "case.npz"), load(saved), x)
        case ["run", source, case, *photos]:
            model = load(source)
            save_case(case, model, prepared(model, photos))
        case ["answer", *paths]:
            for saved in paths[: paths.index("--")]:
                save_answers(saved, paths[paths.index("--") + 1 :])
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
