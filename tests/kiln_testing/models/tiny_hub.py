"""Tiny models of the architectures that `kiln init` knows, as their own libraries save them.

Each function of MODELS saves one into a folder, has the library load that folder, and returns some
inputs and the library's outputs. timm's are in with_timm.py.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers.sentence_transformer import modules

from kiln_testing.models.stand_in import pixels, stir

torch.set_grad_enabled(False)

Arrays = dict[str, Any]
Case = tuple[Arrays, Arrays]

WORDS = 40
SIZES: dict[str, Any] = {"vocab_size": WORDS, "max_position_embeddings": 16}
BERT = SIZES | {
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
}
DISTILBERT = SIZES | {"dim": 12, "hidden_dim": 20, "n_heads": 2, "n_layers": 2}
RESNET: dict[str, Any] = {
    "embedding_size": 4,
    "hidden_sizes": [8, 16],
    "depths": [2, 1],
    "num_labels": 5,
}


def tokens(types: bool, pad: int = 0) -> Arrays:
    rng = np.random.default_rng(0)
    mask = (np.arange(9) < np.array([[9], [3], [6]])).astype(np.int64)
    ids = np.where(mask, rng.integers(2, WORDS, mask.shape), pad)
    inputs = {"input_ids": ids, "attention_mask": mask}
    return inputs | ({"token_type_ids": rng.integers(2, size=mask.shape) * mask} if types else {})


def tensors(arrays: Arrays) -> Arrays:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def use_old_names(folder: Path) -> None:
    """The first BERT checkpoints name a LayerNorm's weights as TensorFlow does."""
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def from_transformers(
    name: str, inputs: Arrays, folder: Path, old_names: bool = False, **settings: Any
) -> Case:
    kind = getattr(transformers, name)
    stir(kind(kind.config_class(**settings))).save_pretrained(folder)
    if old_names:
        use_old_names(folder)
    if name.endswith("ForPreTraining"):
        kind = transformers.AutoModel
    outputs = kind.from_pretrained(folder)(**tensors(inputs))
    return inputs, {name: output.numpy() for name, output in outputs.items()}


def save_tokenizer(folder: Path) -> None:
    """sentence-transformers loads no model without one."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {word: index for index, word in enumerate(special)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)


def from_sentence_transformers(folder: Path, older: bool = False) -> Case:
    """The older one joins three poolings, and has a flag for each in its config."""
    stir(transformers.BertModel(transformers.BertConfig(**BERT))).save_pretrained(folder)
    save_tokenizer(folder)
    parts = [modules.Transformer(str(folder)), modules.Pooling(12), modules.Normalize()]
    sentence_transformers.SentenceTransformer(modules=parts[: 3 - older]).save(str(folder))
    if older:
        flags = {
            f"pooling_mode_{mode}": True for mode in ("mean_tokens", "cls_token", "max_tokens")
        }
        config = json.dumps({"word_embedding_dimension": 12} | flags, indent=2)
        (folder / "1_Pooling/config.json").write_text(config + "\n")
    inputs = tokens(types=True)
    outputs = sentence_transformers.SentenceTransformer(str(folder)).eval()(tensors(inputs))
    return inputs, {"sentence_embedding": outputs["sentence_embedding"].numpy()}


def encoder(name: str, **settings: Any) -> Callable[[Path], Case]:
    if name.startswith("DistilBert"):
        return partial(from_transformers, name, tokens(types=False), **DISTILBERT, **settings)
    if name.startswith("Bert"):
        return partial(from_transformers, name, tokens(types=True), **BERT, **settings)
    settings |= {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    return partial(from_transformers, name, tokens(types=False, pad=1), **BERT, **settings)


def resnet(name: str, **settings: Any) -> Callable[[Path], Case]:
    return partial(from_transformers, name, pixels(), **RESNET, **settings)


MODELS: dict[str, Callable[[Path], Case]] = {
    "bert_sentences": from_sentence_transformers,
    "bert_three_poolings": partial(from_sentence_transformers, older=True),
    "bert_classifier": encoder("BertForSequenceClassification", num_labels=3),
    "bert_tagger": encoder("BertForTokenClassification", num_labels=4, layer_norm_eps=0.01),
    "bert_old_names": encoder("BertForPreTraining", old_names=True, hidden_act="gelu_new"),
    "distilbert_classifier": encoder("DistilBertForSequenceClassification"),
    "distilbert_answers": encoder("DistilBertForQuestionAnswering", activation="relu"),
    "distilbert": encoder("DistilBertModel"),
    "roberta_classifier": encoder("RobertaForSequenceClassification"),
    "xlm_roberta": encoder("XLMRobertaModel"),
    "resnet_basic": resnet("ResNetModel", layer_type="basic"),
    "resnet_bottleneck": resnet("ResNetForImageClassification"),
    "resnet_early_strides": resnet(
        "ResNetForImageClassification",
        downsample_in_bottleneck=True,
        downsample_in_first_stage=True,
        hidden_act="silu",
    ),
}
