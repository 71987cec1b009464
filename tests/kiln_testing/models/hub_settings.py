"""The tiny models of tiny_text.py under other settings, with how their libraries then treat text.

observe() gives the changes to a model's files, and the fields of the manifest's `text` that the
library's own objects show.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

from kiln_testing.models.hub_variants import CONFIG, ENCODER, MODULES, POOLING, WHOLE, change

TOKENIZER, VOCABULARY = "tokenizer_config.json", "tokenizer.json"
IDENTITY, SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.Sigmoid"
OLD_KEY = "sbert_ce_default_activation_function"
CUTS_LEFT = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
# In the place of a file's changes, deletes it.
PLAIN = dict.fromkeys([MODULES, ENCODER, WHOLE])

# By "MODEL/VARIANT", the changes to each file.
SETTINGS: dict[str, dict[str, Any]] = {
    "embedder/as_saved": {},
    "embedder/old_limit": {
        ENCODER: {"max_seq_length": 12, "do_lower_case": True},
        TOKENIZER: {"model_max_length": 9},
    },
    "embedder/old_arguments": {
        ENCODER: {
            "max_seq_length": 12,
            "tokenizer_args": {"model_max_length": 10, "truncation_side": "left"},
            "processor_kwargs": {"model_max_length": 11},
        }
    },
    "embedder/arguments_of_calls": {
        ENCODER: {"processing_kwargs": {"text": {"max_length": 7, "truncation": True}}}
    },
    "embedder/no_limit": {TOKENIZER: {"model_max_length": 10**30}},
    "embedder/implicit_prompts": {
        WHOLE: {"prompts": {"query": None, "é": 'a "b"\n'}, "default_prompt_name": "document"}
    },
    "embedder/two_poolings": {POOLING: {"pooling_mode": ["lasttoken", "weightedmean"]}},
    "classifier/as_saved": {},
    "classifier/left_in_the_vocabulary": {VOCABULARY: {"truncation": CUTS_LEFT}},
    "classifier/right_in_the_config": {
        VOCABULARY: {"truncation": CUTS_LEFT},
        TOKENIZER: {"truncation_side": "right", "model_max_length": 11},
    },
    "classifier/unnamed": {CONFIG: {"id2label": None, "label2id": None, "num_labels": 3}},
    "classifier/several_labels": {CONFIG: {"problem_type": "multi_label_classification"}},
    "classifier/regression": {CONFIG: {"problem_type": "regression"}},
    "reranker/own_file_first": {
        WHOLE: {"activation_fn": IDENTITY, "prompts": {"a": "b"}, "default_prompt_name": "a"},
        CONFIG: {"sentence_transformers": {"activation_fn": SIGMOID}},
    },
    "reranker/config_next": {
        WHOLE: {"activation_fn": None},
        CONFIG: {"sentence_transformers": {"activation_fn": IDENTITY}, OLD_KEY: SIGMOID},
    },
    "reranker/old_key": PLAIN | {CONFIG: {"sentence_transformers": {}, OLD_KEY: IDENTITY}},
    "reranker/null_hides_the_old_key": PLAIN
    | {CONFIG: {"sentence_transformers": {"activation_fn": None}, OLD_KEY: IDENTITY}},
    "reranker/regression": PLAIN | {CONFIG: {"problem_type": "regression"}},
}

LONG_TEXT = "clay " * 200


def of_pipeline(folder: Path) -> dict[str, Any]:
    pipeline: Any = transformers.pipeline("text-classification", str(folder))
    logits = pipeline.model(**pipeline.tokenizer("clay", return_tensors="pt")).logits[0]
    scores = {each["label"]: each["score"] for each in pipeline(["clay"], top_k=None)[0]}
    labels = [label for _, label in sorted(pipeline.model.config.id2label.items())]
    functions = {"IDENTITY": logits, "SIGMOID": logits.sigmoid(), "SOFTMAX": logits.softmax(0)}
    (activation,) = (
        name
        for name, values in functions.items()
        if np.allclose([scores[label] for label in labels], values, atol=1e-5)
    )
    return {
        "task": "CLASSIFY",
        "max_tokens": len(pipeline.tokenizer(LONG_TEXT, truncation=True).input_ids),
        "cut_side": pipeline.tokenizer.truncation_side.upper(),
        "labels": labels,
        "classify_activation": activation,
    }


def of_modules(model: Any, text: Any) -> dict[str, Any]:
    return {
        "max_tokens": model.preprocess([text])["input_ids"].shape[1],
        "cut_side": model.tokenizer.truncation_side.upper(),
        "lower_case": model[0].do_lower_case,
        "prompts": model.prompts,
        "default_prompt": model.default_prompt_name or "",
    }


def of_library(kind: str, folder: Path) -> dict[str, Any]:
    if kind == "classifier":
        return of_pipeline(folder)
    if kind == "reranker":
        reranker = sentence_transformers.CrossEncoder(str(folder))
        activation = {torch.nn.Identity: "IDENTITY", torch.nn.Sigmoid: "SIGMOID"}
        own = {"task": "RERANK", "rerank_activation": activation[type(reranker.activation_fn)]}
        return of_pipeline(folder) | of_modules(reranker, ("clay", LONG_TEXT)) | own
    embedder = sentence_transformers.SentenceTransformer(str(folder))
    modes = embedder[1].pooling_mode
    own = {"task": "EMBED", "pooling": [modes] if isinstance(modes, str) else modes}
    return of_modules(embedder, LONG_TEXT) | own


def observe(name: str, models: Path) -> dict[str, Any]:
    kind = Path(name).parent.name
    with TemporaryDirectory() as scratch:
        folder = shutil.copytree(models / kind, Path(scratch, "model"))
        for file, changes in SETTINGS[name].items():
            if changes is None:
                (folder / file).unlink()
            else:
                change(folder / file, changes)
        return {"changes": SETTINGS[name], "text": of_library(kind, folder)}
