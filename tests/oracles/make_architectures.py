"""Writes tests/data/architectures: the models of kiln_testing/models/text_architectures.py.

Each folder has a case.npz of inputs and of every output, as in tests/data/models, but for the
logits of a whole vocabulary. One that has calls with text also has a case.json.gz, which
kiln_testing/text_cases.py describes. Give names to write only those.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers
from kiln_testing.models import text_libraries
from kiln_testing.models.text_architectures import MODELS, SIZES, WITH_TOKENIZERS
from sentence_transformers.util import select_max_active_dims

DATA = Path(__file__).resolve().parents[1] / "data/architectures"

Tensors = dict[str, Any]


def tokens(config: dict[str, Any], mask: Any) -> Tensors:
    rng, mask = np.random.default_rng(0), np.array(mask)
    pad = 1 if config["model_type"] == "mpnet" else config["pad_token_id"] or 0
    ids = np.where(mask, rng.integers(2, config["vocab_size"], mask.shape), pad)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if config.get("type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = rng.integers(2, size=mask.shape)
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def sparse_outputs(folder: Path, inputs: Tensors) -> Tensors:
    """Without modules.json, the library adds SPLADE's usual pooling."""
    if (folder / "modules.json").exists():
        model = sentence_transformers.SparseEncoder(str(folder))
    else:
        encoder = sentence_transformers.base.modules.Transformer
        pooling = sentence_transformers.sparse_encoder.modules.SpladePooling()
        parts = [encoder(str(folder), transformer_task="fill-mask"), pooling]
        model = sentence_transformers.SparseEncoder(modules=parts)
    found = model.eval()(dict(inputs))
    sparse = select_max_active_dims(found["sentence_embedding"], model.max_active_dims)
    assert 0.02 < (sparse > 0).float().mean() < 0.98, f"{folder}: too few or too many weights"
    outputs = {"sparse_embedding": sparse, **model[0].model.base_model(**inputs)}
    logits = found["token_embeddings"]
    return outputs | ({"logits": logits} if logits.shape[-1] == SIZES["vocab_size"] else {})


def outputs_of(folder: Path, name: str, inputs: Tensors) -> Tensors:
    if name.endswith("ForMaskedLM"):
        return sparse_outputs(folder, inputs)
    if (folder / "modules.json").exists():
        found = sentence_transformers.SentenceTransformer(str(folder)).eval()(dict(inputs))
        names = {
            "sentence_embedding": "sentence_embedding",
            "last_hidden_state": "token_embeddings",
        }
        return {ours: found[theirs] for ours, theirs in names.items()}
    pretrains = name.endswith(("ForPreTraining", "ForCausalLM"))
    kind = transformers.AutoModel if pretrains else getattr(transformers, name)
    outputs = dict(kind.from_pretrained(folder)(**inputs))
    return outputs | (sparse_outputs(folder, inputs) if name == "BertForPreTraining" else {})


def write(name: str) -> None:
    folder, model = DATA / name, MODELS[name]
    shutil.rmtree(folder, ignore_errors=True)
    for step in model.steps:
        step(folder)
    config = json.loads((folder / "config.json").read_text())
    inputs = tokens(config, model.mask)
    outputs = outputs_of(folder, config["architectures"][0], inputs)
    expected = {f"expected {key}": each for key, each in outputs.items() if torch.is_tensor(each)}
    for key, output in expected.items():
        assert output.dtype == torch.float32, f"{name}: {key} is {output.dtype}"
        assert output.isfinite().all() and output.std() > 0.01, f"{name}: {key} is dull"
    np.savez_compressed(folder / "case.npz", **inputs, **expected)
    if model.calls:
        text_libraries.write_case(folder, calls=text_libraries.record(folder, model.calls))
    unneeded = ["generation_config.json", *([] if name in WITH_TOKENIZERS else ["tokenizer*"])]
    for pattern in unneeded:
        for file in folder.glob(pattern):
            file.unlink()


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    if not sys.argv[1:]:
        shutil.rmtree(DATA, ignore_errors=True)
    for name in sys.argv[1:] or MODELS:
        write(name)


if __name__ == "__main__":
    main()
