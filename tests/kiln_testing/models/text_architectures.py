"""Tiny models of each architecture of text, with each head, under settings other than the defaults.

A model is the steps that write its folder, the mask of its tensors, and its calls with text.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder.modules import SpladePooling

from kiln_testing.models import tiny_tokenizers
from kiln_testing.models.hub_variants import ABSENT, CONFIG, ENCODER, MODULES, WHOLE, change, output
from kiln_testing.models.stand_in import stir
from kiln_testing.models.text_requests import (
    Call,
    classes,
    embed,
    rankings,
    sparse,
    tags,
    token_vectors,
)
from kiln_testing.models.text_variants import TOKENIZER, Step, edit
from kiln_testing.models.tiny_text import MOODS, PROMPTS, TAGS, labelled

WIDTH = 12
SIZES = {
    "vocab_size": 24,
    "hidden_size": WIDTH,
    "intermediate_size": 10,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
}
NO_SPECIAL_IDS = {f"{name}_token_id": None for name in ("bos", "eos", "cls", "sep")}
DEBERTA_V3 = {
    "relative_attention": True,
    "position_buckets": 8,
    "pos_att_type": ["p2c", "c2p"],
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
# By how the names of their classes start.
FAMILIES: dict[str, dict[str, Any]] = {
    "Bert": {},
    "Camembert": {"pad_token_id": 1, "type_vocab_size": 1},
    "DebertaV2": DEBERTA_V3,
    "DistilBert": {"hidden_dim": 10},
    "Electra": {"embedding_size": 8},
    "MPNet": {"pad_token_id": 1},
    "ModernBert": {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 7}
    | NO_SPECIAL_IDS,
    "Qwen3": {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
    "Roberta": {"pad_token_id": 1, "type_vocab_size": 1},
}


def padded(length: int = 21) -> list[list[int]]:
    """No padding, then padding on the right, on the left, and all over."""
    places = range(length)
    rows = [
        [True] * length,
        [place < length // 3 for place in places],
        [place > length // 2 for place in places],
        [place % 5 not in (0, 3) for place in places],
    ]
    return [[int(kept) for kept in row] for row in rows]


@dataclass
class Model:
    steps: list[Step]
    mask: list[list[int]] = field(default_factory=padded)
    calls: list[Call] = field(default_factory=list)


def saved(name: str, tokenizer: Callable[[int], Any] | None = None, **settings: Any) -> Step:
    """Saves the class `name` of transformers."""

    def save(folder: Path) -> None:
        kind = getattr(transformers, name)
        config = SIZES | next(own for start, own in FAMILIES.items() if name.startswith(start))
        words = (tokenizer or few_words)(28)
        words.save_pretrained(folder)
        if tokenizer:
            config |= {"vocab_size": len(words), "pad_token_id": words.pad_token_id}
        model = stir(kind(kind.config_class(**config | settings)))
        model.get_input_embeddings().weight.mul_(3 if tokenizer else 1)
        for tensor in model.parameters():
            if tensor.shape == (model.config.vocab_size,):
                tensor.sub_(6 if tokenizer else 1)  # So that many sparse weights are 0.
        model.save_pretrained(folder)

    return save


def few_words(_: int) -> Any:
    """sentence-transformers loads no model without a tokenizer. It is not kept."""
    return transformers.BertTokenizer({"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "[MASK]": 4})


def weights(rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> Step:
    def step(folder: Path) -> None:
        file = folder / "model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in rewrite(load_file(file)).items()}
        save_file(tensors, file, {"format": "pt"})

    return step


def stored_as(dtype: Any) -> Step:
    """The config still says FP32, so the library computes in that."""
    return weights(lambda old: {name: tensor.to(dtype) for name, tensor in old.items()})


def renamed(before: str, after: str) -> Step:
    return weights(lambda old: {name.replace(before, after): old[name] for name in old})


def pooled(mode: str = "mean") -> Step:
    def save(folder: Path) -> None:
        parts = [
            modules.Transformer(str(folder)),
            modules.Pooling(WIDTH, mode),
            modules.Normalize(),
        ]
        model = sentence_transformers.SentenceTransformer(modules=parts, prompts=PROMPTS)
        model.save(str(folder), create_model_card=False)

    return save


def splade(*options: str, **settings: Any) -> Step:
    def save(folder: Path) -> None:
        encoder = modules.Transformer(str(folder), transformer_task="fill-mask")
        parts = [encoder, SpladePooling(*options)]
        model = sentence_transformers.SparseEncoder(modules=parts, **settings)
        model.save(str(folder), create_model_card=False)

    return save


def as_saved_by_version_5(folder: Path) -> None:
    """sentence-transformers had a class of its own for the encoder of a sparse model."""
    listed = json.loads((folder / MODULES).read_text())
    for module, name in zip(listed, ("MLMTransformer", "SpladePooling"), strict=True):
        module["type"] = f"sentence_transformers.sparse_encoder.models.{name}"
    change(folder / MODULES, listed)
    (folder / ENCODER).write_text('{"max_seq_length": 20, "do_lower_case": false}\n')
    sizes = {"embedding_dimension": ABSENT, "word_embedding_dimension": 24, "chunk_size": 4}
    change(folder / "1_SpladePooling/config.json", sizes)


def older(**keys: Any) -> Step:
    """transformers 4 had other keys for these two."""
    return edit(CONFIG, rope_parameters=ABSENT, layer_types=ABSENT, **keys)


def heads(family: str, **settings: Any) -> dict[str, Model]:
    """From tensors."""
    names = {"classifier": "SequenceClassification", "tagger": "TokenClassification"}
    models = {
        name: Model([saved(f"{family}For{kind}", num_labels=3, **settings)])
        for name, kind in names.items()
    }
    return models | {"answerer": Model([saved(f"{family}ForQuestionAnswering", **settings)])}


def reranker(family: str, tokenizer: Any, **settings: Any) -> Model:
    step = saved(f"{family}ForSequenceClassification", tokenizer, num_labels=1, **settings)
    return Model([step], calls=[rankings()[1]])


QUERY = {"prompt_name": "query"}
EMBEDDINGS = [embed(), embed(options=QUERY), token_vectors(options=QUERY)]
SPARSE = [sparse(), sparse(options=QUERY | {"max_tokens": 12, "cut_side": "LEFT"})]
EAGER = edit(CONFIG, attn_implementation="eager")


def bert() -> dict[str, Model]:
    masked, words = saved("BertForMaskedLM", hidden_act="silu"), tiny_tokenizers.word_piece
    return {
        "masked": Model([masked]),
        "masked_words": Model([saved("BertForMaskedLM", words)]),
        "untied": Model([saved("BertForMaskedLM", tie_word_embeddings=False)]),
        "bias_in_decoder": Model([masked, renamed("predictions.bias", "predictions.decoder.bias")]),
        "pretraining": Model([saved("BertForPreTraining", hidden_act="quick_gelu")]),
        "splade": Model([saved("BertForMaskedLM", words), splade(prompts=PROMPTS)], calls=SPARSE),
        "splade_of_version_5": Model([masked, splade("max", "log1p_relu"), as_saved_by_version_5]),
        "splade_sum": Model([masked, splade("sum", "log1p_relu")], [*padded(), [0] * 21]),
        "splade_largest": Model([masked, splade("sum"), edit(WHOLE, max_active_dims=3)]),
    }


def mpnet() -> dict[str, Model]:
    tokenizer = tiny_tokenizers.mpnet
    # Its code ignores these two.
    ignored = {"relative_attention_num_buckets": 40, "pad_token_id": 0}
    return heads("MPNet", layer_norm_eps=0.01) | {
        "long": Model([saved("MPNetModel", max_position_embeddings=152, **ignored)], padded(150)),
        "masked": Model([saved("MPNetForMaskedLM", hidden_act="relu")], [*padded(), [0] * 21]),
        "embedder": Model([saved("MPNetModel", tokenizer), pooled()], calls=EMBEDDINGS),
    }


def electra() -> dict[str, Model]:
    return heads("Electra", hidden_act="relu") | {
        "discriminator": Model([saved("ElectraForPreTraining", embedding_size=WIDTH)]),
        "masked": Model([saved("ElectraForMaskedLM", hidden_act="silu")]),
        "causal": Model([saved("ElectraModel", is_decoder=True)]),
        "reranker": reranker("Electra", tiny_tokenizers.word_piece),
    }


def modernbert() -> dict[str, Model]:
    tokenizer, bare = tiny_tokenizers.modernbert, saved("ModernBertModel")
    biases = {f"{part}_bias": True for part in ("attention", "mlp", "norm", "classifier")}
    rope = {
        "full_attention": {"rope_type": "linear", "factor": 2.5, "rope_theta": 1234567.5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 7.0},
    }
    types = ["sliding_attention", "sliding_attention", "full_attention"]
    thetas = {"global_rope_theta": 50.0, "local_rope_theta": 3.0}
    unread = {"layer_norm_eps": 0.5, "position_embedding_type": "sans_pos"}
    scaling = {"rope_type": "linear", "factor": 3.0}
    decoder_alone = renamed("model.embeddings.tok_embeddings", "decoder")
    return heads("ModernBert", classifier_activation="silu", norm_eps=0.01, **biases) | {
        "masked": Model([saved("ModernBertForMaskedLM"), older(**thetas, **unread)]),
        "decoder_alone": Model([saved("ModernBertForMaskedLM", decoder_bias=False), decoder_alone]),
        "long": Model(
            [saved("ModernBertModel", rope_parameters=rope, layer_types=types)], padded(90)
        ),
        "stretched": Model([bare, older(rope_scaling=scaling, sliding_window=5)]),
        "eager": Model([saved("ModernBertModel", hidden_activation="relu"), EAGER]),
        "hidden_state": Model([bare, pooled(), edit(ENCODER, **output(["hidden_states", 2]))]),
        "last_state": Model([bare, pooled(), edit(ENCODER, **output(["hidden_states", -1]))]),
        "last_state_untied": Model(
            [
                bare,
                pooled(),
                edit(ENCODER, **output(["hidden_states", -1])),
                edit(CONFIG, tie_last_hidden_states=False),
            ]
        ),
        # It asks for more tokens than the config has positions.
        "embedder": Model(
            [saved("ModernBertModel", tokenizer), pooled("cls"), edit(ENCODER, max_seq_length=50)],
            calls=EMBEDDINGS,
        ),
        "reranker": reranker("ModernBert", tokenizer, classifier_pooling="mean"),
    }


def deberta() -> dict[str, Model]:
    tokenizer = tiny_tokenizers.deberta
    conv = {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 6}
    unshared = {"share_att_key": False, "norm_rel_ebd": "none"}
    absolute = {"position_biased_input": True, "type_vocab_size": 2, "embedding_size": 8}

    def bare(**settings: Any) -> Step:
        return saved("DebertaV2Model", **settings)

    return heads("DebertaV2", pooler_hidden_act="tanh", layer_norm_eps=0.01) | {
        "long": Model(
            [bare(), edit(CONFIG, pos_att_type="P2C | c2p"), stored_as(torch.float16)], padded(70)
        ),
        "conv": Model([bare(**conv), pooled()]),
        "conv_groups": Model([bare(conv_kernel_size=5, conv_groups=3)], [*padded(), [0] * 21]),
        "unshared": Model([bare(**unshared, position_buckets=9, max_relative_positions=15)]),
        "content_to_position": Model(
            [bare(**unshared, pos_att_type=["c2p"], position_buckets=-1, max_relative_positions=6)]
        ),
        "position_to_content": Model([bare(pos_att_type=["p2c"], position_buckets=-1)]),
        "absolute": Model([bare(**absolute, relative_attention=False)]),
        "masked": Model([saved("DebertaV2ForMaskedLM", **absolute, hidden_act="relu")]),
        "masked_as_in_v3": Model([saved("DebertaV2ForMaskedLM", legacy=False)]),
        "reranker": reranker("DebertaV2", tokenizer),
        "word_tagger": Model(
            [saved("DebertaV2ForTokenClassification", tokenizer, **labelled(TAGS))],
            calls=tags()[:2],
        ),
    }


def qwen3() -> dict[str, Model]:
    tokenizer, classifier = tiny_tokenizers.qwen, "Qwen3ForSequenceClassification"
    window = {"use_sliding_window": True, "sliding_window": 4}
    types = ["sliding_attention", "full_attention"]
    rope = {"rope_theta": 30.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
    published = [
        saved("Qwen3Model", tokenizer),
        pooled("lasttoken"),
        older(architectures=["Qwen3ForCausalLM"], rope_theta=1000000, rope_scaling=None),
        # The config's positions then set the limit.
        edit(TOKENIZER, model_max_length=131072),
        stored_as(torch.bfloat16),
    ]
    return heads("Qwen3", attention_bias=True, rms_norm_eps=0.01) | {
        "generator": Model([saved("Qwen3ForCausalLM", num_key_value_heads=1, hidden_act="gelu")]),
        "long": Model(
            [saved("Qwen3Model"), older(**window, **rope, max_window_layers=1)], padded(90)
        ),
        "eager": Model([saved("Qwen3Model", **window, layer_types=types), EAGER]),
        "both_ways": Model([saved("Qwen3Model", **window, layer_types=types, is_causal=False)]),
        "no_pad_token": Model([saved(classifier, pad_token_id=None)], padded()[2:3]),
        "embedder": Model(published, calls=EMBEDDINGS),
        # Its tokenizer ends each text with the pad token, which is all there is of an empty one.
        "text_classifier": Model(
            [saved(classifier, tokenizer, **labelled(MOODS))], calls=classes()[1:2]
        ),
    }


MODELS = {
    f"{make.__name__}_{name}": model
    for make in (bert, deberta, electra, modernbert, mpnet, qwen3)
    for name, model in make().items()
} | {
    "camembert_masked": Model([saved("CamembertForMaskedLM", layer_norm_eps=0.01)]),
    "distilbert_masked": Model([saved("DistilBertForMaskedLM", activation="relu")]),
    "roberta_masked": Model([saved("RobertaForMaskedLM", hidden_act="relu")]),
}
WITH_TOKENIZERS = {name for name, model in MODELS.items() if model.calls} | {"bert_masked_words"}
