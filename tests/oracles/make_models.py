"""Writes tests/data/models, and trains the example in deploy/models/digits.

Each model has a folder, with a case.npz of inputs and of the outputs that its own library gave.
An output's name there begins with "expected ". A text model has a case.json.gz instead, which
kiln_testing/text_cases.py describes.
"""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from kiln_testing.models import (
    hub,
    hub_layouts,
    hub_settings,
    hub_variants,
    text_libraries,
    text_variants,
    tiny_hub,
    tiny_text,
)
from kiln_testing.models.burn_models import BurnModel, as_json, program

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data/models"


TRAINING_IMAGES = 1500


def save_case(folder: Path, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    for name, output in outputs.items():
        assert np.isfinite(output).all() and np.std(output) > 0.01, f"{folder}: {name} is dull"
    expected = {f"expected {name}": output for name, output in outputs.items()}
    np.savez_compressed(folder / "case.npz", **inputs, **expected)


def write_burn(
    name: str, model: BurnModel, inputs: dict[str, Any], *formats: str, **options: Any
) -> None:
    """It keeps model.bpk, and the same weights in `formats`."""
    folder = DATA / "burn" / name
    folder.mkdir(parents=True)
    model.write(folder)
    for extension in {"mpk", "bin", "safetensors"} - set(formats):
        (folder / f"model.{extension}").unlink()
    (folder / "model.pbtxt").write_text(model.manifest(**options))
    save_case(folder, inputs, {"y": model.output(folder / "model.bpk", inputs)})


def write_burn_models() -> None:
    rng = np.random.default_rng(0)
    x, tokens = rng.standard_normal((3, 7, 16), np.float32), rng.integers(30, size=(3, 7))
    mask_pad = np.arange(7) >= np.array([[7], [2], [5]])
    # Each token still sees the first, which is never padding.
    mask_attn = (rng.random((3, 7, 7)) < 0.4) & (np.arange(7) > 0)
    future = np.broadcast_to(np.triu(np.ones((7, 7), bool), 1), (3, 7, 7))

    def encoder(norm_first: bool, quiet_softmax: bool = False) -> dict[str, Any]:
        sizes = {"d_model": 16, "d_ff": 24, "n_heads": 4, "n_layers": 2}
        return sizes | {"norm_first": norm_first, "quiet_softmax": quiet_softmax}

    post, pre = BurnModel("encoder", encoder(False)), BurnModel("encoder", encoder(True))
    write_burn("post_norm", post, {"x": x})
    padded = {"x": x, "mask_pad": mask_pad}
    write_burn("post_norm_padded", post, padded, "mpk", "bin", masks=("mask_pad",))
    masks = ("mask_pad", "mask_attn")
    write_burn("pre_norm_masked", pre, padded | {"mask_attn": mask_attn}, masks=masks)
    write_burn("pre_norm_causal", pre, padded | {"mask_attn": future}, masks=masks[:1], causal=True)
    with np.load(case := DATA / "burn/pre_norm_causal/case.npz") as saved:
        kept = {name: saved[name] for name in saved if name != "mask_attn"}
    np.savez_compressed(case, **kept)

    sizes = {"encoder": encoder(True, True), "words": 30, "positions": 12, "classes": 5}
    inputs = {"tokens": tokens, "mask_pad": mask_pad}
    write_burn("topics", BurnModel("topics", sizes), inputs, "mpk", "bin", "safetensors")
    sizes = {"words": 30, "d_model": 6, "d_hidden": 10, "tags": 5}
    write_burn(
        "tagger", BurnModel("tagger", sizes), {"tokens": tokens}, "mpk", "bin", "safetensors"
    )
    sizes = {"mels": 5, "channels": 16, "rates": [4, 2], "kernels": [3, 7], "dilations": [1, 3]}
    mel = rng.standard_normal((2, 5, 19), np.float32)
    write_burn("vocoder", BurnModel("vocoder", sizes), {"mel": mel})


def train_digits() -> None:
    """The images that it keeps for the tests are ones that the model has not seen."""
    from sklearn.datasets import load_digits

    digits, folder = load_digits(), DATA / "digits"
    folder.mkdir()
    order = np.random.default_rng(0).permutation(len(digits.target))
    seen, unseen = order[:TRAINING_IMAGES], order[TRAINING_IMAGES:]
    with as_json({"image": digits.images[seen], "label": digits.target[seen]}) as examples:
        subprocess.run([program(), "train", examples, folder / "model"], check=True)
    record = (folder / "model.bpk").rename(ROOT / "deploy/models/digits/1/model.bpk")
    for extension in ("bin", "safetensors"):
        (folder / f"model.{extension}").unlink()

    inputs = {"image": digits.images[unseen].astype(np.float32)}
    probabilities = BurnModel("digits", {}).output(record, inputs)
    save_case(folder, inputs, {"probabilities": probabilities})
    (folder / "labels.json").write_text(json.dumps(digits.target[unseen].tolist()) + "\n")
    right = np.sum(probabilities.argmax(1) == digits.target[unseen])
    print(f"digits: right on {right} of {len(unseen)} images that it has not seen")


def write_hub_models() -> None:
    for name, make in tiny_hub.MODELS.items():
        with TemporaryDirectory() as saved:
            inputs, outputs = make(Path(saved))
            unneeded = shutil.ignore_patterns("*token*", "vocab.*", "*.md")
            shutil.copytree(saved, DATA / "hub" / name, ignore=unneeded)
        save_case(DATA / "hub" / name, inputs, outputs)
    hub.with_timm("tiny", DATA / "hub")


def write_hub_variants() -> None:
    for name in hub_variants.VARIANTS:
        folder = DATA / "hub_variants" / name
        save_case(folder, *hub_variants.make(name, DATA / "hub", folder))


def write_hub_layouts() -> None:
    for name, make in hub_layouts.MODELS.items():
        folder = DATA / "hub_layouts" / name
        save_case(folder, *make(folder))


def write_text_models() -> None:
    for name, make in tiny_text.MODELS.items():
        make(DATA / "text" / name)


def write_hub_settings() -> None:
    observed = {name: hub_settings.observe(name, DATA / "text") for name in hub_settings.SETTINGS}
    (DATA / "hub_settings.json").write_text(json.dumps(observed, indent=1) + "\n")


def write_text_variants() -> None:
    """A file is stored once. Each case says where the files of its model are, under DATA."""
    stored = {file.read_bytes(): file for file in files_under(DATA / "text")}
    for name, (steps, calls) in text_variants.variants(DATA / "text").items():
        folder, places = DATA / "text_variants" / name, {}
        with TemporaryDirectory() as scratch:
            for step in steps:
                step(Path(scratch))
            for file in files_under(Path(scratch)):
                path, content = file.relative_to(scratch), file.read_bytes()
                place = stored.setdefault(content, folder / path)
                place.parent.mkdir(parents=True, exist_ok=True)
                place.write_bytes(content)
                places[str(path)] = str(place.relative_to(DATA))
            recorded = text_libraries.record(Path(scratch), calls)
        text_libraries.write_case(folder, files=places, calls=recorded)


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def main() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    write_burn_models()
    train_digits()
    write_hub_models()
    write_hub_variants()
    write_hub_layouts()
    write_text_models()
    write_hub_settings()
    write_text_variants()


if __name__ == "__main__":
    main()
