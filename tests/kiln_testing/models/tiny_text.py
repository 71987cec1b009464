"""Tiny models with their tokenizers, one for each task, as their own libraries save them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

from kiln_testing.models.stand_in import stir
from kiln_testing.models.tiny_tokenizers import word_piece

torch.set_grad_enabled(False)

WIDTH = 16
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
}
PROMPTS = {"query": "query: ", "document": "document: "}
MOODS = ["negative", "neutral", "positive"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def labelled(labels: list[str]) -> dict[str, Any]:
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
    }


def save(name: str, folder: Path, tokenizer: Any, **settings: Any) -> None:
    """Saves the class `name` of transformers, with weights under which the words matter most."""
    kind = getattr(transformers, name)
    model = stir(kind(kind.config_class(**SIZES | {"vocab_size": len(tokenizer)} | settings)))
    for path, tensor in model.state_dict().items():
        if "word_embeddings" in path:
            tensor.mul_(3)
        elif path.endswith("bias"):
            tensor.mul_(0.3)
        elif re.search(r"(value|v_lin|classifier|out_proj|qa_outputs)\.weight", path):
            tensor.mul_(2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def embedder(folder: Path) -> None:
    save("BertModel", folder, word_piece(32))
    parts = [modules.Transformer(str(folder)), modules.Pooling(WIDTH), modules.Normalize()]
    model = sentence_transformers.SentenceTransformer(modules=parts, prompts=PROMPTS)
    model.save(str(folder), create_model_card=False)


def reranker(folder: Path) -> None:
    save("BertForSequenceClassification", folder, word_piece(48), num_labels=1)
    sentence_transformers.CrossEncoder(str(folder)).save(str(folder), create_model_card=False)


def classifier(folder: Path) -> None:
    save("BertForSequenceClassification", folder, word_piece(48), **labelled(MOODS))


def tagger(folder: Path) -> None:
    save("BertForTokenClassification", folder, word_piece(48, cased=True), **labelled(TAGS))


def answerer(folder: Path) -> None:
    save("BertForQuestionAnswering", folder, word_piece(64, cased=True))


MODELS: dict[str, Callable[[Path], None]] = {
    make.__name__: make for make in (embedder, reranker, classifier, tagger, answerer)
}
