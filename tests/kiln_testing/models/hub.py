"""Models from the Hugging Face Hub, and real sentences to give them."""

import random
import re
import subprocess
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln_testing.models.cache import ROOT

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENTITIES = "dslim/bert-base-NER"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
ROBERTA = "FacebookAI/roberta-base"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
BERT = "google-bert/bert-base-uncased"
DISTILBERT = "distilbert/distilbert-base-uncased"
VIT = "google/vit-base-patch16-224"
DINOV2 = "facebook/dinov2-small"
RESNET18 = "timm/resnet18.a1_in1k"
RESNET50 = "microsoft/resnet-50"


@cache
def download(name: str) -> Path:
    """The model's snapshot in the Hub's cache, without its weights in other formats."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    wanted, unwanted = ["*.json", "*.txt", "model.safetensors"], ["onnx/*", "openvino/*"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=unwanted))


@cache
def sentences() -> list[str]:
    """Every sentence of the Python language reference that Python ships, in a fixed shuffle."""
    found = set()
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        # Code, lists and tables are indented or start with a sign.
        if re.match(r"[A-Z]", paragraph) and not re.search(r"^[ *=-]", paragraph, re.MULTILINE):
            text = " ".join(paragraph.split())
            found |= {part for part in re.split(r"(?<=\.) (?=[A-Z])", text) if part.endswith(".")}
    return random.Random(0).sample(sorted(found), len(found))


def tokenize(name: str, texts: list[Any], length: int | None = None) -> dict[str, NDArray[Any]]:
    """Padded to the longest, which is cut to `length`. A text may be a pair."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(name) / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(length or 256)
    encodings = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        name: np.array([getattr(encoding, field) for encoding in encodings], np.int64)
        for name, field in fields.items()
    }


def minilm_forward() -> Any:
    """MiniLM on transformers, with its pooling, as a function of tensors."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(download(MINILM))
    model.requires_grad_(False).pooler = None

    def forward(input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        tokens = model(input_ids, attention_mask, token_type_ids).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=1)

    return forward


def resnet18_forward() -> Any:
    """timm's ResNet-18 as a function of tensors, with its weights channels-last."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    weights = load_file(download(RESNET18) / "model.safetensors")
    for name, weight in weights.items():
        if weight.ndim == 4:
            weights[name] = weight.contiguous(memory_format=torch.channels_last)

    def unit(conv: str, norm: str, x: Any, stride: int = 1) -> Any:
        weight = weights[f"{conv}.weight"]
        y = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(y, *(weights[f"{norm}.{name}"] for name in names))

    def forward(pixel_values: Any) -> Any:
        x = functional.max_pool2d(unit("conv1", "bn1", pixel_values, 2).relu_(), 3, 2, 1)
        for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
            halves = f"{block}.downsample.0.weight" in weights
            y = unit(f"{block}.conv1", f"{block}.bn1", x, 1 + halves).relu_()
            if halves:
                x = unit(f"{block}.downsample.0", f"{block}.downsample.1", x, 2)
            x = unit(f"{block}.conv2", f"{block}.bn2", y).add_(x).relu_()
        x = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(x, weights["fc.weight"], weights["fc.bias"])

    return forward


def with_timm(*arguments: Path | str) -> None:
    script = Path(__file__).with_name("with_timm.py")
    subprocess.run([ROOT / ".deps/timm/bin/python", script, *arguments], check=True)
