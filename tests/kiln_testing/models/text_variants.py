"""The models of tiny_text.py in other layouts and under other settings, and some of other kinds.

Each comes with the calls that show what is special about it.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

from kiln_testing.models import tiny_text
from kiln_testing.models.hub_variants import (
    ABSENT,
    CONFIG,
    ENCODER,
    MODULES,
    POOLING,
    WHOLE,
    change,
)
from kiln_testing.models.stand_in import stir
from kiln_testing.models.text_requests import (
    SHORT,
    TEXTS,
    Call,
    answers,
    classes,
    embed,
    embeddings,
    pairs,
    rankings,
    story,
    tags,
)
from kiln_testing.models.tiny_text import MOODS, PROMPTS, TAGS, WIDTH, labelled
from kiln_testing.models.tiny_tokenizers import byte_level, unigram, word_piece

TOKENIZER = "tokenizer_config.json"
IDENTITY = "torch.nn.modules.linear.Identity"
SAVED_TRUNCATION = {"direction": "Left", "max_length": 8, "strategy": "LongestFirst", "stride": 0}

# Writes or changes the files in a model's folder.
Step = Callable[[Path], object]
Variant = tuple[list[Step], list[Call]]


def edit(file: str, **changes: Any) -> Step:
    return lambda folder: change(folder / file, changes)


def remove(*files: str) -> Step:
    return lambda folder: [(folder / file).unlink() for file in files]


def as_saved_by_version_2(folder: Path) -> None:
    """sentence-transformers had other names for its modules, and stored the limit itself."""
    listed = json.loads((folder / MODULES).read_text())
    for module in listed:
        module["type"] = "sentence_transformers.models." + module["type"].rpartition(".")[2]
    flags = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    files = {
        MODULES: listed,
        ENCODER: {"max_seq_length": 24, "do_lower_case": False},
        POOLING: {"word_embedding_dimension": WIDTH, **flags},
        WHOLE: {"__version__": {"sentence_transformers": "2.0.0"}},
    }
    for file, content in files.items():
        (folder / file).unlink()
        change(folder / file, content)
    shutil.rmtree(folder / "2_Normalize")


def move_the_encoder(folder: Path) -> None:
    (inner := folder / "0_Transformer").mkdir()
    for file in (CONFIG, ENCODER, TOKENIZER, "tokenizer.json", "model.safetensors"):
        (folder / file).rename(inner / file)
    listed = json.loads((folder / MODULES).read_text())
    change(folder / MODULES, [listed[0] | {"path": inner.name}, *listed[1:]])


def shard(folder: Path) -> None:
    model = transformers.AutoModel.from_pretrained(folder)
    model.save_pretrained(folder, max_shard_size="20KB")
    (folder / "model.safetensors").unlink()


def keep_only_the_vocabulary(folder: Path) -> None:
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("".join(f"{word}\n" for word in sorted(ids, key=ids.get)))
    remove("tokenizer.json", TOKENIZER)(folder)
    change(folder / TOKENIZER, {"do_lower_case": True, "model_max_length": 48})


def pooled(mode: Any = "mean", *more: Callable[[], Any], include_prompt: bool = True) -> Step:
    """Has sentence-transformers save the folder's encoder with this pooling, and `more` modules."""

    def save(folder: Path) -> None:
        for module in folder.glob("[0-9]_*"):
            shutil.rmtree(module)
        pooling = modules.Pooling(WIDTH, mode, include_prompt)
        parts = [modules.Transformer(str(folder)), pooling, *(stir(make()) for make in more)]
        model = sentence_transformers.SentenceTransformer(modules=parts, prompts=PROMPTS)
        model.save(str(folder), create_model_card=False)

    return save


def dense(*sizes: int, **settings: Any) -> Callable[[], Any]:
    return lambda: modules.Dense(*sizes, **settings)


def roberta(head: str, **settings: Any) -> Step:
    return lambda folder: save_roberta(f"Roberta{head}", folder, byte_level(48), settings)


def xlm_roberta(head: str, **settings: Any) -> Step:
    return lambda folder: save_roberta(f"XLMRoberta{head}", folder, unigram(48), settings)


def save_roberta(name: str, folder: Path, tokenizer: Any, settings: dict[str, Any]) -> None:
    """With one size of vocabulary, both kinds get the same weights, which are then stored once."""
    sizes = {"vocab_size": 400, "num_hidden_layers": 1, "max_position_embeddings": 50}
    tiny_text.save(name, folder, tokenizer, type_vocab_size=1, **sizes, **settings)


def distilbert(head: str, **settings: Any) -> Step:
    def save(folder: Path) -> None:
        sizes = {"num_hidden_layers": 1, "hidden_dim": 24}
        tiny_text.save(f"DistilBert{head}", folder, word_piece(48), **sizes, **settings)
        change(folder / CONFIG, {"intermediate_size": ABSENT})
        keep_only_the_vocabulary(folder)

    return save


def at_the_limit(tokens: int) -> list[str]:
    """Texts of one token less than `tokens`, of as many, and of one more."""
    return [" ".join(["kiln"] * count) for count in (tokens - 1, tokens, tokens + 1)]


def variants(models: Path) -> dict[str, Variant]:
    """By name. `models` has those of tiny_text.py."""

    def copy(name: str) -> Step:
        return lambda folder: shutil.copytree(models / name, folder, dirs_exist_ok=True)

    embedder, reranker, classifier, tagger, answerer = map(copy, tiny_text.MODELS)
    query, left = {"prompt_name": "query"}, {"cut_side": "LEFT"}
    plain = embeddings()
    prompted = [embed(), embed(options=query), embed(options={"prompt": "Say where the kil"})]
    # "Lond" has more tokens than "London", which leaves none to pool. Their maximum would be -inf.
    nothing_left = [embed(["on", "on.", "on is far."], options={"prompt": "Lond"}, normalize=True)]
    shortened = [*plain, *embeddings(dimensions=5)]
    # Tokens lie far into these, or far from their ends.
    sparse = [" " * 40_000 + SHORT[0], SHORT[0] + "\n" * 40_000, "x" * 40_000 + " " + SHORT[0]]
    all_tags = [*tags(), *tags(keep_outside=True)]
    windows = answers(story(12))

    from_the_left = edit(TOKENIZER, truncation_side="left")
    plain_reranker = [reranker, remove(MODULES, ENCODER, WHOLE)]
    regression = edit(CONFIG, problem_type="regression")
    two_layers = [
        dense(2 * WIDTH, 12, bias=False, activation_function=torch.nn.Identity()),
        dense(12, 8, activation_function=torch.nn.GELU()),
        modules.Normalize,
    ]
    poolings = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

    return {
        "embedder": (
            [embedder],
            [
                *shortened,
                *prompted[1:],
                embed(options={"prompt_name": "document"}),
                embed(options=left),
                embed(options=query | left | {"max_tokens": 9}),
                embed(at_the_limit(30)),
                embed(at_the_limit(28), options=query),
                embed(sparse),
                embed(sparse, options=left),
            ],
        ),
        "embedder_old_files": ([embedder, as_saved_by_version_2], plain),
        "embedder_old_flags": (
            [
                embedder,
                as_saved_by_version_2,
                edit(POOLING, pooling_mode_lasttoken=True, pooling_mode_weightedmean_tokens=True),
                edit(POOLING, pooling_mode_max_tokens=True, pooling_mode_mean_sqrt_len_tokens=True),
            ],
            plain,
        ),
        "embedder_old_limit_over_the_tokenizers": (
            [embedder, as_saved_by_version_2, edit(ENCODER, max_seq_length=50)],
            plain,
        ),
        "embedder_limited_by_positions": (
            [embedder, edit(TOKENIZER, model_max_length=ABSENT)],
            plain,
        ),
        "embedder_tokenizer_arguments": (
            [
                embedder,
                as_saved_by_version_2,
                remove(WHOLE),
                edit(ENCODER, tokenizer_args={"model_max_length": 10, "truncation_side": "left"}),
            ],
            plain,
        ),
        "embedder_call_arguments": (
            [embedder, edit(ENCODER, processing_kwargs={"text": {"max_length": 12}})],
            plain,
        ),
        "embedder_in_a_subfolder": ([embedder, as_saved_by_version_2, move_the_encoder], plain),
        "embedder_in_shards": ([embedder, shard], plain),
        "embedder_default_prompt": (
            [embedder, edit(WHOLE, default_prompt_name="document")],
            [*plain, embed(options=query), embed(options={"prompt": ""})],
        ),
        "embedder_truncate_dim": ([embedder, edit(WHOLE, truncate_dim=8)], shortened),
        "embedder_cut_left": (
            [embedder, from_the_left],
            [*plain, embed(options=query), embed(options={"cut_side": "RIGHT"})],
        ),
        "embedder_saved_while_cutting": (
            [embedder, edit("tokenizer.json", truncation=SAVED_TRUNCATION)],
            plain,
        ),
        "embedder_dense": ([embedder, pooled("cls", dense(WIDTH, 10))], shortened),
        "embedder_two_dense": ([embedder, pooled(("mean", "max"), *two_layers)], shortened),
        **{f"embedder_{mode}": ([embedder, pooled(mode)], plain) for mode in poolings},
        **{
            f"embedder_{mode}_without_prompt": (
                [embedder, pooled(mode, include_prompt=False)],
                [*prompted, embed(options=query | left), *(nothing_left if mode != "max" else [])],
            )
            for mode in poolings
        },
        **{
            f"{make.__name__}_{name}": (steps, calls)
            for make in (roberta, xlm_roberta)
            for name, (steps, calls) in {
                "embedder": (
                    [make("Model"), pooled(include_prompt=False)],
                    [*prompted, embed(normalize=True), embed(options=left), embed(sparse)],
                ),
                "lower_case": ([make("Model"), pooled(), edit(ENCODER, do_lower_case=True)], plain),
                "reranker": (
                    [make("ForSequenceClassification", num_labels=1)],
                    [*rankings(), *pairs()],
                ),
                "tagger": ([make("ForTokenClassification", **labelled(TAGS))], all_tags),
                "answerer": ([make("ForQuestionAnswering")], answers(story(12), "Who?")),
            }.items()
        },
        "reranker": (
            [reranker],
            [
                *rankings(),
                *rankings(query=""),
                *rankings(query=story(20, 1)),
                *rankings(options=left),
                *rankings(options={"max_tokens": 12}),
                *rankings(at_the_limit(44), query="kiln"),
                *pairs(),
            ],
        ),
        "reranker_identity": ([reranker, edit(WHOLE, activation_fn=IDENTITY)], rankings()),
        "reranker_prompt": (
            [reranker, edit(WHOLE, prompts=PROMPTS, default_prompt_name="query")],
            [*rankings(), *rankings(options={"prompt_name": "document"})],
        ),
        "reranker_of_transformers": (plain_reranker, rankings()),
        "reranker_identity_in_config": (
            [*plain_reranker, edit(CONFIG, sentence_transformers={"activation_fn": IDENTITY})],
            rankings(),
        ),
        "reranker_identity_in_old_config": (
            [*plain_reranker, edit(CONFIG, sbert_ce_default_activation_function=IDENTITY)],
            [*rankings(), *classes()],
        ),
        "classifier": ([classifier], [*classes(), *pairs(), *classes(at_the_limit(46))]),
        "classifier_cut_left": ([classifier, from_the_left], [*classes(), *pairs()]),
        "classifier_multi_label": (
            [classifier, edit(CONFIG, problem_type="multi_label_classification")],
            classes(),
        ),
        "classifier_regression": ([classifier, regression], classes()),
        "classifier_regression_of_one": ([*plain_reranker, regression], [*classes(), *rankings()]),
        "distilbert_classifier": (
            [distilbert("ForSequenceClassification", **labelled(MOODS))],
            [*classes(), *pairs()],
        ),
        "tagger": ([tagger], all_tags),
        "tagger_cut_left": ([tagger, from_the_left], tags(TEXTS[-2:])),
        "tagger_uncased": ([tagger, edit(TOKENIZER, do_lower_case=True)], tags()),
        "tagger_plain_labels": (
            [tagger, edit(CONFIG, **labelled(["O", "NOUN", "I-NOUN", "B-X-RAY", "S-LOC"]))],
            tags(),
        ),
        "answerer": ([answerer], [*windows, *answers(story(12, 1), "窑 Zoë's 🔥 bowl?")]),
        "distilbert_answerer": ([distilbert("ForQuestionAnswering")], windows),
    }
