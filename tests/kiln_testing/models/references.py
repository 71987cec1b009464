"""What published models compute in their own libraries, for tests/e2e/models/published_*.py.

It writes a folder for each under references/ in the cache, with a case.npz as in tests/data/models
and a link `model` to its files. Under references/text/, each has a case.json.gz for text in.
masked_references.py fills references/masked/, and photo_references.py references/images/.
"""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from kiln_testing.models import (
    exports,
    hub,
    masked_references,
    photo_references,
    text_libraries,
    text_requests,
    twins,
)
from kiln_testing.models.cache import REFERENCES

SENTENCES = 128


def save(name: str, model: Path, inputs: Any, **outputs: Any) -> Path:
    folder = REFERENCES / Path(name).name
    folder.mkdir(parents=True)
    (folder / "model").symlink_to(model)
    expected = {f"expected {name}": output for name, output in outputs.items()}
    np.savez(folder / "case.npz", **inputs, **expected)
    return folder


def minilm() -> None:
    """Also int8.npz: ONNX Runtime's embeddings, each made alone, which is its most accurate."""
    texts, files = hub.sentences()[:SENTENCES], hub.download(hub.MINILM)
    embeddings = sentence_transformers.SentenceTransformer(str(files)).encode(texts)
    folder = save(hub.MINILM, files, hub.tokenize(hub.MINILM, texts), sentence_embedding=embeddings)
    inputs = hub.tokenize(hub.MINILM, texts)
    alone = [
        {name: array[row : row + 1, :length] for name, array in inputs.items()}
        for row, length in enumerate(inputs["attention_mask"].sum(1))
    ]
    sessions = {file.stem: exports.session(file) for file in exports.minilm_int8().glob("*.onnx")}
    quantized: dict[str, Any] = {
        way: np.concatenate([session.run(None, one)[0] for one in alone])
        for way, session in sessions.items()
    }
    np.savez(folder / "int8.npz", **quantized)


def reranker() -> None:
    pairs = [("What does an import statement do?", text) for text in hub.sentences()[:8]]
    files = hub.download(hub.RERANKER)
    scores = sentence_transformers.CrossEncoder(str(files)).predict(pairs)
    save(hub.RERANKER, files, hub.tokenize(hub.RERANKER, pairs), logits=scores[:, None])


def sentiment() -> None:
    files = hub.download(hub.SENTIMENT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(files)
    tokens = tokenizer(hub.sentences()[:8], padding=True, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(files)
    save(hub.SENTIMENT, files, inputs, logits=model(**inputs).logits)


def texts() -> None:
    asked = text_requests
    calls = {
        hub.MINILM: [*asked.embeddings(), asked.embed(dimensions=128, normalize=True)],
        # Its files have no prompts, so its callers give the prefixes.
        hub.E5: [
            asked.embed(options={"prompt": "query: "}),
            asked.embed([f"passage: {text}" for text in asked.TEXTS], normalize=True),
        ],
        hub.MULTILINGUAL: asked.embeddings(),
        hub.MPNET: [asked.embed(normalize=True)],
        hub.RERANKER: asked.rankings(),
        hub.SENTIMENT: asked.classes(),
        hub.ENTITIES: asked.tags(),
        hub.SQUAD: asked.answers(asked.story(40)),
    }
    for name, each in calls.items():
        recorded = text_libraries.record(hub.download(name), each)
        text_libraries.write_case(REFERENCES / "text" / name, calls=recorded)


def resnets() -> None:
    samples, files = load_sample_images(), hub.download(hub.RESNET18)
    case = save(hub.RESNET18, files, {}) / "case.npz"
    hub.with_timm("run", files, case, *samples.filenames)

    images = [Image.fromarray(image) for image in samples.images]
    files = hub.download(hub.RESNET50)
    inputs = transformers.AutoImageProcessor.from_pretrained(files)(images, return_tensors="pt")
    model = transformers.AutoModelForImageClassification.from_pretrained(files)
    save(hub.RESNET50, files, inputs, logits=model(**inputs).logits)


def masked() -> None:
    masked_references.write(REFERENCES / "masked")


def photos() -> None:
    photo_references.write(REFERENCES / "images")


def find_tensors(content: bytes, listed: list[dict[str, Any]]) -> list[Any]:
    """A bincode record's tensors, without Kiln: each follows its length, and has a known digest."""
    tensors, start = [], 0
    for entry in listed:
        size = int(np.prod(entry["shape"]))
        lengths = (
            bytes([n]) if n < 251 else n.to_bytes(2 if n < 1 << 16 else 4, "little")
            for n in (size, 4 * size)
        )
        pattern = re.compile(b"(?=(%b))" % b"|".join(map(re.escape, lengths)))
        start = next(
            at
            for at in (match.end(1) for match in pattern.finditer(content, start))
            if hashlib.sha256(content[at : at + 4 * size]).hexdigest()[:16] == entry["sha256"]
        )
        values = np.frombuffer(content, np.float32, size, start).reshape(entry["shape"])
        tensors.append(torch.tensor(values, dtype=torch.float64))
        start += 4 * size
    return tensors


def mnist(data: Path) -> None:
    """Burn's MNIST examples of every age, in float64."""
    images = np.load(data / "mnist_images.npy").astype(np.float32).reshape(-1, 1, 28, 28)
    listed = json.loads((data / "expected.json").read_text())
    block = ["conv.weight", "conv.bias", "norm.gamma", "norm.beta"]
    block += ["norm.running_mean", "norm.running_var"]
    for file in data.glob("*mnist_bn.bin"):
        tensors = find_tensors(file.read_bytes(), listed[file.name])
        pooled = len(tensors) == 18
        blocks, layers = (2, 3) if pooled else (3, 2)
        paths = [f"blocks.{index}.{name}" for index in range(blocks) for name in block]
        parts = ("weight", "bias") if pooled else ("weight",)
        paths += [f"layers.{index}.{name}" for index in range(layers) for name in parts]
        weights = twins.Weights(zip(paths, tensors, strict=True))
        forward = twins.mnist(weights, [0] * (blocks + 1), [0] * (layers + 1), pooled)
        save(file.name, file, {"image": images}, logits=forward(torch.tensor(images).double()))


def main() -> None:
    shutil.rmtree(REFERENCES, ignore_errors=True)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for write in (minilm, reranker, sentiment, texts, masked, resnets, photos):
        print(f"references: {write.__name__}", flush=True)
        write()
    if "KILN_EXTERNAL_DATA" in os.environ:
        mnist(Path(os.environ["KILN_EXTERNAL_DATA"], "burn").resolve())


if __name__ == "__main__":
    main()
