"""The tiny models of tiny_hub.py under other settings, with what their libraries then give.

A variant's folder has only the JSON files that differ from its model's, and a case.npz.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import sentence_transformers
import transformers

from kiln_testing.models import hub, tiny_hub
from kiln_testing.models.stand_in import pixels

CONFIG, MODULES = "config.json", "modules.json"
ENCODER, WHOLE = "sentence_bert_config.json", "config_sentence_transformers.json"
POOLING, NORMALIZE = "1_Pooling/config.json", "2_Normalize/config.json"
# As the value of a key, removes it.
ABSENT = object()

# No padding, then padding on the right, on the left, and all over.
MASK = [[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0, 0]]
EMPTY_ROW = [*MASK, [0] * 7]
MODES = ["max", "cls", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
# In tokens. The longer one is all of the second row of MASK.
PROMPT_LENGTHS = {"no_prompt": 2, "only_a_prompt": 3}
LONE_ENCODER = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
]


def output(name: Any) -> dict[str, Any]:
    return {"modality_config": {"text": {"method": "forward", "method_output_name": name}}}


# By "MODEL/VARIANT", the changes to each file.
VARIANTS: dict[str, dict[str, Any]] = {
    "bert_sentences/cls": {POOLING: {"pooling_mode": "cls", "pooling_mode_max_tokens": True}},
    "bert_sentences/config_args": {
        ENCODER: {
            "config_args": {"num_hidden_layers": 1, "hidden_act": "relu", "layer_norm_eps": 0.1},
            "config_kwargs": {"num_attention_heads": 1},
        }
    },
    "bert_sentences/older_file": {
        ENCODER: dict.fromkeys(["transformer_task", *output(""), "module_output_name"], ABSENT),
        "sentence_xlnet_config.json": {"config_kwargs": {"num_attention_heads": 2}},
    },
    "bert_sentences/hidden_state_0": {ENCODER: output(["hidden_states", 0])},
    "bert_sentences/hidden_state_1": {ENCODER: output(["hidden_states", 1])},
    "bert_sentences/hidden_state_from_end": {ENCODER: output(["hidden_states", -2])},
    "bert_sentences/normalize_nothing": {NORMALIZE: {"module_input_name": None}},
    "bert_sentences/causal": {CONFIG: {"is_decoder": True}},
    "bert_three_poolings/any_padding": {},
    "bert_three_poolings/other_modes": {POOLING: {"pooling_mode": MODES[3:]}},
    "bert_three_poolings/other_modes_of_empty_row": {POOLING: {"pooling_mode": MODES[3:]}},
    "bert_three_poolings/no_prompt": {POOLING: {"pooling_mode": MODES, "include_prompt": False}},
    "bert_three_poolings/only_a_prompt": {
        POOLING: {"pooling_mode": MODES[1:], "include_prompt": False}
    },
    "bert_classifier/any_padding": {},
    "bert_classifier/cross_encoder": {
        MODULES: LONE_ENCODER,
        ENCODER: {"transformer_task": "sequence-classification", "module_output_name": "scores"}
        | output("logits"),
        WHOLE: {"model_type": "CrossEncoder", "activation_fn": "torch.nn.modules.linear.Identity"},
    },
    "bert_tagger/decoder_not_causal": {CONFIG: {"is_decoder": True, "is_causal": False}},
    "bert_tagger/eager_causal": {CONFIG: {"is_decoder": True, "attn_implementation": "eager"}},
    "bert_tagger/eager_empty_row": {CONFIG: {"attn_implementation": "eager"}},
    "bert_tagger/causal": {CONFIG: {"is_decoder": True}},
    "bert_tagger/empty_row": {},
    "bert_three_poolings/cls_of_empty_row": {
        POOLING: {"pooling_mode_max_tokens": False},
    },
    "distilbert/berts_names": {
        CONFIG: {"num_attention_heads": 4, "n_heads": ABSENT, "num_hidden_layers": 1}
    },
    "distilbert/unread_keys": {
        CONFIG: {"sinusoidal_pos_embds": True, "hidden_act": "relu", "layer_norm_eps": 0.1}
    },
    "xlm_roberta/any_padding": {CONFIG: {"hidden_act": "gelu_python_tanh"}},
    "resnet_bottleneck/no_depth": {CONFIG: {"depths": [0, 1]}},
    "resnet_basic/fewer_widths": {CONFIG: {"hidden_sizes": [8]}},
    "timm_basic/label_offset": {
        CONFIG: {"num_classes": 3, "pretrained_cfg": {"label_offset": 2, "classifier": "fc"}}
    },
}


def change(file: Path, changes: Any) -> None:
    if isinstance(changes, dict):
        merged = (json.loads(file.read_text()) if file.exists() else {}) | changes
        changes = {key: value for key, value in merged.items() if value is not ABSENT}
    file.write_text(json.dumps(changes, indent=2) + "\n")


def tokens(model_type: str, mask: Any) -> tiny_hub.Arrays:
    rng, mask = np.random.default_rng(0), np.array(mask)
    ids = np.where(mask, rng.integers(2, tiny_hub.WORDS, mask.shape), int("roberta" in model_type))
    inputs = {"input_ids": ids, "attention_mask": mask}
    if model_type == "bert":
        inputs["token_type_ids"] = rng.integers(2, size=mask.shape)
    return inputs


def run(folder: Path, mask: Any, prompt_length: int = 0) -> tiny_hub.Case:
    config = json.loads((folder / CONFIG).read_text())
    if "pretrained_cfg" in config:
        hub.with_timm("case", folder)
        with np.load(folder / "case.npz") as case:
            return pixels(), {"logits": case["expected logits"]}
    inputs = pixels() if config["model_type"] == "resnet" else tokens(config["model_type"], mask)
    if not (folder / MODULES).exists():
        model = getattr(transformers, config["architectures"][0]).from_pretrained(folder)
        outputs = model(**tiny_hub.tensors(inputs), use_cache=False)
        return inputs, {name: value.numpy() for name, value in outputs.items()}
    tiny_hub.save_tokenizer(folder)
    kind = json.loads((folder / WHOLE).read_text())["model_type"]
    model = getattr(sentence_transformers, kind)(str(folder)).eval()
    features = tiny_hub.tensors(inputs)
    if prompt_length:
        pooled = model[1]._exclude_prompt_from_mask(features["attention_mask"], prompt_length)
        inputs["pooling_mask"], features["prompt_length"] = pooled.numpy(), prompt_length
    outputs = model(features)
    if kind == "CrossEncoder":
        return inputs, {"logits": outputs["scores"].numpy()}
    return inputs, {"sentence_embedding": outputs["sentence_embedding"].numpy()}


def make(name: str, models: Path, target: Path) -> tiny_hub.Case:
    """Writes the files that the variant changes into `target`. `models` has the tiny models."""
    with TemporaryDirectory() as scratch:
        folder = shutil.copytree(models / Path(name).parent, Path(scratch, "model"))
        target.mkdir(parents=True)
        for file, changes in VARIANTS[name].items():
            change(folder / file, changes)
            (target / file).parent.mkdir(exist_ok=True)
            shutil.copy(folder / file, target / file)
        mask = EMPTY_ROW if name.endswith("empty_row") else MASK
        return run(folder, mask, PROMPT_LENGTHS.get(Path(name).name, 0))
