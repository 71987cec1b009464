"""Tiny models whose weights are in several files, as their own libraries save them.

Each function of MODELS is like those of tiny_hub.py. The folders keep their tokenizers.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sentence_transformers
import transformers
from sentence_transformers.sentence_transformer import modules
from torch import nn

from kiln_testing.models import tiny_hub
from kiln_testing.models.stand_in import stir


def in_shards(folder: Path) -> tiny_hub.Case:
    kind = transformers.BertForSequenceClassification
    model = stir(kind(transformers.BertConfig(**tiny_hub.BERT, num_labels=3)))
    model.save_pretrained(folder, max_shard_size="6KB")
    tiny_hub.save_tokenizer(folder)
    inputs = tiny_hub.tokens(types=True)
    return inputs, {"logits": kind.from_pretrained(folder)(**tiny_hub.tensors(inputs))[0].numpy()}


def embedder(later: Callable[[], list[Any]], folder: Path, apart: bool = False) -> tiny_hub.Case:
    with TemporaryDirectory() as saved:
        transformers.BertModel(transformers.BertConfig(**tiny_hub.BERT)).save_pretrained(saved)
        tiny_hub.save_tokenizer(Path(saved))
        encoder = modules.Transformer(saved, max_seq_length=10)
        encoder.save_in_root = not apart
        parts = [encoder, modules.Pooling(12), *later()]
        model = stir(sentence_transformers.SentenceTransformer(modules=parts))
        model.save(str(folder), create_model_card=False)
    inputs = tiny_hub.tokens(types=True)
    outputs = sentence_transformers.SentenceTransformer(str(folder)).eval()(
        tiny_hub.tensors(inputs)
    )
    return inputs, {"sentence_embedding": outputs["sentence_embedding"].numpy()}


def every_dense() -> list[Any]:
    return [
        modules.Dense(12, 9, bias=False, activation_function=nn.GELU(), use_residual=True),
        modules.Normalize(),
        modules.Dense(9, 9, activation_function=nn.LeakyReLU(), use_residual=True),
        modules.Dense(9, 7, activation_function=nn.Identity()),
    ]


MODELS: dict[str, Callable[[Path], tiny_hub.Case]] = {
    "shards": in_shards,
    "dense": partial(embedder, every_dense),
    "encoder_apart": partial(embedder, lambda: [modules.Dense(12, 5)], apart=True),
}
