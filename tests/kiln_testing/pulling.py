"""Models for a mock of the Hub to publish, and `kiln pull` on them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kiln_testing.mock_hub import Answer, Request
from kiln_testing.programs import kiln, succeeded

ID = "pottery/glaze"
FOLDER = "models--pottery--glaze"
WEIGHTS = "model.safetensors"


def as_json(value: object) -> bytes:
    return json.dumps(value).encode()


def modules(**types: str) -> bytes:
    kinds = [(path.strip("_"), f"sentence_transformers.models.{t}") for path, t in types.items()]
    return as_json([{"path": path, "type": kind} for path, kind in kinds])


CONFIG = as_json({"model_type": "bert", "vocab_size": 8})
IMAGE_CONFIG = as_json({"model_type": "resnet", "num_channels": 3})
TOKENIZER = {"tokenizer.json": b'{"a": 1}', "tokenizer_config.json": b'{"b": 2}'}
PLAIN = {"config.json": CONFIG, WEIGHTS: bytes(range(251)) * 4000} | TOKENIZER
SENTENCES = PLAIN | {
    "modules.json": modules(_="Transformer", _1_Pooling="Pooling", _2_Normalize="Normalize"),
    "1_Pooling/config.json": b'{"c": 3}',
    "sentence_bert_config.json": b'{"d": 4}',
    "config_sentence_transformers.json": b'{"e": 5}',
}
CLUTTER = {
    name: b"unneeded " + name.encode()
    for name in (
        *(".gitattributes", "README.md", "data_config.json", "pytorch_model.bin", "tf_model.h5"),
        *("onnx/model.onnx", "onnx/config.json", "model.fp16.safetensors", "train_script.py"),
    )
}


def pull(*ids: str, **options: Any) -> Path:
    return Path(succeeded(kiln("pull", *(ids or [ID]), **options)).strip())


def for_weights(
    change: Callable[[Answer], Answer], times: int | None = None
) -> Callable[[Request, Answer], Answer | None]:
    """A fault of the requests for the weights: of the first `times`, or of all."""
    count = iter(range(times or 1000))
    return lambda request, answer: (
        change(answer) if WEIGHTS in request.target and next(count, None) is not None else None
    )
