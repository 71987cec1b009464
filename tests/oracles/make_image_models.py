"""Writes tests/data/image_models.

photos/ has drawn images. Each folder of models/ has a case.npz of tensors, as in make_models.py,
and an answers.json, which kiln_testing/image_cases.py describes. variants.json has models under
other settings, each with its answers.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from kiln_testing.image_cases import IMAGE_DATA, IMAGE_MODELS, PHOTOS, TEXTS, place_variant
from kiln_testing.models import hub, tiny_vision
from kiln_testing.models.stand_in import stir
from kiln_testing.models.tiny_vision import END, START, Tiny
from make_models import save_case
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers.image_utils import load_image

torch.set_grad_enabled(False)


def draw_photos() -> None:
    """Waves under noise, so that a crop that is one pixel off shows."""
    rng = np.random.default_rng(0)
    PHOTOS[0].parent.mkdir(parents=True)
    for file, size in zip(PHOTOS, [(45, 70), (61, 38), (13, 16)], strict=True):
        cells = np.indices(size).transpose(1, 2, 0)
        waves = np.sin(cells @ rng.uniform(-0.4, 0.4, (2, 3))) * 70 + rng.uniform(90, 160, 3)
        pixels = waves + rng.integers(-2, 3, waves.shape) * 15
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=90)


def padded_tokens() -> dict[str, Any]:
    """With padding on either side, both by the token that ends a text and by another."""
    rows = [
        [START, 5, 40, 9, 33, 12, END],
        [START, 7, END, END, END, END, END],
        [START, 8, 2, END, 0, 0, 0],
        [0, 0, 0, START, 31, 4, END],
        [END, END, START, 6, 50, 3, END],
        [START, 9, END, 11, END, 0, 0],
        [3, 9, 44, 11, 44, 0, 0],
    ]
    spans = np.array([[0, 7], [0, 3], [0, 4], [3, 7], [2, 7], [0, 5], [0, 5]])
    mask = (spans[:, :1] <= np.arange(7)) & (np.arange(7) < spans[:, 1:])
    return {"input_ids": np.array(rows), "attention_mask": mask.astype(np.int64)}


def load(folder: Path) -> Any:
    """A pooler that the folder lacks would be drawn at random."""
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["unexpected_keys"]
    assert all(key.startswith("pooler.") for key in report["missing_keys"])
    if report["missing_keys"]:
        model.pooler = None
    return model


def embedding(outputs: Any) -> list[float]:
    for name in ("image_embeds", "text_embeds", "pooler_output"):
        if name in outputs:
            return outputs[name].flatten().tolist()
    return outputs.last_hidden_state[0, 0].tolist()


def answer(folder: Path) -> dict[str, Any]:
    """One photo or text at a time."""
    model, answers = load(folder), {}
    name = type(model).__name__
    if name == "CLIPModel" or name.startswith("CLIPText"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        embed = getattr(model, "get_text_features", model)
        texts = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
        answers["text_embeddings"] = [embedding(embed(**text)) for text in texts]
    if name.startswith("CLIPText"):
        return answers
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    photos = [load_image(str(photo)) for photo in PHOTOS]
    if getattr(model.config, "num_channels", 3) == 1:
        photos = [np.array(photo.convert("L"))[None] for photo in photos]
    if name.endswith("Classification"):
        classify = transformers.pipeline("image-classification", model, image_processor=processor)
        ranked = [classify(photo, top_k=100) for photo in photos]
        return {"scores": [{one["label"]: one["score"] for one in ranks} for ranks in ranked]}
    embed = getattr(model, "get_image_features", model)
    pixels = [processor(photo, return_tensors="pt")["pixel_values"].float() for photo in photos]
    return answers | {"embeddings": [embedding(embed(one)) for one in pixels]}


def write_model(folder: Path, tiny: Tiny) -> None:
    kind = getattr(transformers, tiny.kind)
    model = stir(kind(kind.config_class(**tiny.config), **tiny.arguments))
    model.to(torch.float16 if tiny.half else torch.float32)
    model.save_pretrained(folder, save_original_format=not tiny.new_names)
    config = json.loads((folder / "config.json").read_text()) | tiny.unsaved
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    inputs = {}
    if tiny.kind == "CLIPModel" or not tiny.pixels:
        tiny_vision.clip_tokenizer().save_pretrained(folder)
        inputs = padded_tokens()
    if tiny.pixels:
        processor = getattr(transformers, f"{tiny.processor}ImageProcessorPil")
        processor(**tiny.processing).save_pretrained(folder)
        values = np.random.default_rng(0).integers(-4, 5, (2, *tiny.pixels)) / 2
        inputs["pixel_values"] = values.astype(np.float32)

    model = load(folder)
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    if tiny.kind == "CLIPModel":
        outputs = {"image_features": model.get_image_features(tensors.pop("pixel_values"))}
        outputs["text_features"] = model.get_text_features(**tensors)
        outputs = {name: output.pooler_output for name, output in outputs.items()}
    else:
        outputs = model(**tensors)
    save_case(folder, inputs, {name: output.numpy() for name, output in outputs.items()})
    (folder / "answers.json").write_text(json.dumps(answer(folder)) + "\n")


def sentence_variants(scratch: Path) -> dict[str, Any]:
    """CLIP in sentence-transformers' early layout, and as that library now saves it."""
    early, saved = tiny_vision.EARLY_SENTENCE_CLIP, scratch / "saved"
    SentenceTransformer(str(place_variant(early, scratch / "early"))).save(str(saved))
    names = {"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"}
    names |= {"processor_config.json"}
    files = {name: json.loads((saved / name).read_text()) for name in sorted(names)}
    now = {"model": early["model"], "files": files}
    variants = {"early sentence-transformers": early, "sentence-transformers": now}
    for name, variant in variants.items():
        model = SentenceTransformer(str(place_variant(variant, scratch / name)))
        variants[name] = variant | {
            "embeddings": [model.encode(load_image(str(photo))).tolist() for photo in PHOTOS],
            "text_embeddings": [model.encode(text).tolist() for text in TEXTS],
        }
    return variants


def write_variants() -> None:
    variants = {}
    with TemporaryDirectory() as scratch:
        for name, variant in tiny_vision.VARIANTS.items():
            variants[name] = variant | answer(place_variant(variant, Path(scratch, name)))
        variants |= sentence_variants(Path(scratch))
        timm = {
            name: place_variant(variant, Path(scratch, name))
            for name, variant in tiny_vision.TIMM_VARIANTS.items()
        }
        hub.with_timm("answer", *timm.values(), "--", *PHOTOS)
        for name, folder in timm.items():
            answers = json.loads((folder / "answers.json").read_text())
            variants[name] = tiny_vision.TIMM_VARIANTS[name] | answers
    lines = [f"{json.dumps(name)}: {json.dumps(variant)}" for name, variant in variants.items()]
    (IMAGE_DATA / "variants.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    shutil.rmtree(IMAGE_DATA, ignore_errors=True)
    draw_photos()
    for name, tiny in tiny_vision.MODELS.items():
        write_model(IMAGE_MODELS / name, tiny)
    write_variants()


if __name__ == "__main__":
    main()
