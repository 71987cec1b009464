"""Small tokenizers, trained here, and what transformers makes of random texts with them.

cases.json.gz has `calls`, which are lists as in kiln_testing.models.random_texts, and `cases`. A
case has a folder's `files`, in which each key of `parts` stands for its value, some facts about its
tokenizer, and a digest for each call of the lists that it names.
"""

import base64
import gzip
import json
import random
import struct
import tempfile
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from kiln_testing.models import random_texts
from sentence_transformers.base.modules import Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parents[1] / "data/tokenizers"
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
FEW, MANY, LONG = ["few"], ["few", "many", "long"], ["few", "long"]
Json = dict[str, Any]


def train(model: Any, trainer: Any, pre_tokenizer: Any) -> Json:
    rng = random.Random(0)
    corpus = [random_texts.WORDS, random_texts.WORDS.lower(), "a" * 16, " " * 9] * 20
    for alphabet in (random_texts.CHINESE, random_texts.JAPANESE, random_texts.THAI, "acgt"):
        corpus += [random_texts.letters(rng, alphabet, 12) for _ in range(150)]
    corpus += [base64.b64encode(rng.randbytes(9)).decode() for _ in range(150)]
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(corpus, trainer)
    return json.loads(tokenizer.to_str())["model"]


def character_map() -> str:
    """A Precompiled normalizer: a double array of the keys' bytes, and then their replacements."""
    table = {key: unicodedata.normalize("NFKC", key) for key in [*"ﬁǅ½㎏ＫＩＬＮｶﷺ™…", "e\u0301"]}
    table |= dict.fromkeys("\1\x08\x0b\x1f\x7f", "")
    table |= dict.fromkeys("\t\n\r\xa0\u200b\u2028\u3000\ufeff\ufffd▁", " ")
    # Each node has a block of 256 units, whose first holds its value.
    units, replacements, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for text, replacement in table.items():
        key = text.encode()
        for length in range(1, len(key) + 1):
            unit = blocks[key[: length - 1]] ^ key[length - 1]
            if key[:length] not in blocks:
                blocks[key[:length]] = len(units)
                units[unit] = (unit ^ len(units)) << 10 | key[length - 1]
                units += [0] * 256
        units[unit] |= 1 << 8
        units[blocks[key]] = 1 << 31 | len(replacements)
        replacements += replacement.encode() + b"\0"
    packed = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units)
    return base64.b64encode(packed + replacements).decode()


def make_parts() -> dict[str, str]:
    options = {"vocab_size": 900, "show_progress": False}
    trainer = trainers.WordPieceTrainer(special_tokens=BERT_TOKENS, **options)
    words = train(models.WordPiece(), trainer, pre_tokenizers.BertPreTokenizer())["vocab"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=ROBERTA_TOKENS, initial_alphabet=alphabet, **options
    )
    bpe = train(models.BPE(), trainer, pre_tokenizers.ByteLevel(add_prefix_space=False))
    trainer = trainers.UnigramTrainer(**options)
    pieces = train(models.Unigram(), trainer, pre_tokenizers.Metaspace())["vocab"]
    special = [(token, 0.0) for token in ROBERTA_TOKENS]
    merges = [" ".join(pair) for pair in bpe["merges"]]
    values = {
        "words": words,
        "bytes": bpe["vocab"],
        "merges": bpe["merges"],
        "old merges": merges,
        # As SentencePiece's are.
        "scores": special + [(piece, float(np.float32(score))) for piece, score in pieces],
        "long scores": special + pieces,
        "map": character_map(),
    }
    parts = {f'"${name}"': json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    return parts | {
        "$vocab.txt": "".join(f"{token}\n" for token in words),
        "$crlf.txt": "".join(f"{token} \r\n" for token in words),
        "$merges.txt": "".join(f"{line}\n" for line in ["#version: 0.2", *merges]),
    }


def token(content: str, **options: Any) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content, **plain, **options}


def step(kind: str, **options: Any) -> Json:
    return {"type": kind, **options}


def tokenizer_file(model: Json, special: list[str], *more: Json, **steps: Any) -> Json:
    added = [token(text, special=True, lstrip=text == "<mask>") for text in special]
    numbered = [{"id": id, **each} for id, each in [*enumerate(added), *enumerate(more, 5000)]]
    return {"version": "1.0", "added_tokens": numbered, **steps, "model": model}


def folder(model_type: str, name: str | None, files: Json, **config: Any) -> Json:
    config |= {"tokenizer_class": name} if name else {}
    return {"config.json": {"model_type": model_type}, "tokenizer_config.json": config, **files}


def saved(model_type: str, name: str | None, file: Json, **config: Any) -> Json:
    return folder(model_type, name, {"tokenizer.json": file}, **config)


def generic(file: Json, **config: Any) -> Json:
    return saved("bert", "PreTrainedTokenizerFast", file, **config)


ADDED = [
    token("raku", normalized=True, single_word=True),
    token("<new>", rstrip=True, special=True),
    token("abab", normalized=True),
]
Case = tuple[str, list[str], Json]


def word_piece_cases() -> Iterator[Case]:
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 7}
    untyped = {"vocab": "$words", "unk_token": "[UNK]", **options}
    steps = {
        "normalizer": json.loads(normalizers.BertNormalizer(lowercase=False).__getstate__()),
        "pre_tokenizer": step("BertPreTokenizer"),
        "post_processor": step("BertProcessing", sep=["[SEP]", 3], cls=["[CLS]", 2]),
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 64}, "direction": "Right", "pad_token": "[PAD]"}
        | {"pad_id": 0, "pad_type_id": 0},
    }
    file = tokenizer_file(step("WordPiece", **untyped), BERT_TOKENS, **steps)
    bare = {"vocab.txt": "$vocab.txt"}

    def bert(**config: Any) -> Json:
        return saved("bert", "BertTokenizer", file, **config)

    yield "Bert", MANY, bert()
    yield "BertCased", FEW, bert(do_lower_case=False, model_max_length=float("inf"))
    yield "BertKeepsAccents", FEW, bert(strip_accents=False)
    yield "BertStripsOnlyAccents", FEW, bert(do_lower_case=False, strip_accents=True)
    yield "BertJoinsChinese", FEW, bert(tokenize_chinese_chars=False)
    yield "BertIgnoresSlowSettings", FEW, bert(never_split=["e-mail"], do_basic_tokenize=False)
    yield "BertSplitsSpecialTokens", FEW, bert(split_special_tokens=True)
    yield "BertWithoutTypeIds", FEW, bert(model_input_names=["input_ids", "attention_mask"])
    yield "BertWithOtherTokens", FEW, bert(cls_token="<s>", sep_token="[MASK]", mask_token=None)
    yield "BertLowerCase", FEW, bert(do_lower_case=False)
    yield "DistilBert", FEW, saved("distilbert", "DistilBertTokenizerFast", file)
    yield "DistilBertByModelType", FEW, folder("distilbert", None, bare)
    yield "Electra", FEW, saved("electra", "ElectraTokenizer", file, unk_token="[UNK]")
    yield "ElectraByModelType", FEW, folder("electra", None, bare)
    yield "MpNet", LONG, folder("mpnet", "MPNetTokenizer", bare)
    yield "WordPieceAsSaved", FEW, generic(file)
    yield "WordPieceWithNoType", FEW, generic(file | {"model": untyped, "post_processor": None})
    yield "ModernBertIgnoresItsClass", FEW, saved("modernbert", "BertTokenizer", file)
    named = {"config.json": {"model_type": "roberta", "tokenizer_class": "BertTokenizer"}}
    yield "ClassFromTheModelsConfig", FEW, named | bare
    for name, text in {
        "Crlf": "$crlf.txt",
        "ByteOrderMark": "\ufeff$vocab.txt",
        "Duplicates": "$vocab.txt\nkiln\n[SEP]\na",
    }.items():
        yield f"VocabularyWith{name}", FEW, folder("bert", None, {"vocab.txt": text})

    decoder = {"added_tokens_decoder": dict(reversed(list(enumerate(ADDED, 900))))}
    yield "AddedTokensInTheConfig", LONG, bert(**decoder)
    with_added = tokenizer_file(file["model"], BERT_TOKENS, *ADDED, **steps)
    yield "AddedTokensInTheFile", FEW, saved("bert", None, with_added)
    yield "AddedTokensOfTheConfigWin", FEW, saved("bert", None, with_added, added_tokens_decoder={})
    older = {
        "added_tokens.json": {"salt glaze": 901, "Raku": 900, "<new>": 902, "<s>": 903},
        "special_tokens_map.json": {
            "mask_token": {"content": "[MASK]", "lstrip": True, "normalized": True},
            "bos_token": "<s>",
            "additional_special_tokens": ["<new>", "<NEW>"],
        },
    }
    yield "AddedTokensInOlderFiles", FEW, folder("bert", None, bare | older)
    yield "OlderFilesAreIgnored", FEW, folder("bert", None, bare | older, **decoder)
    yield (
        "ExtraTokens",
        FEW,
        bert(extra_special_tokens=["<new>"], additional_special_tokens=["<s>"]),
    )
    typed = {"__type": "AddedToken", "content": "<NEW>", "lstrip": True}
    extras = {"extra_special_tokens": {"a_token": "<new>"}, "additional_special_tokens": ["<s>"]}
    yield "NamedExtraTokens", FEW, bert(**extras, b_token="raku", c_token=typed, eos_token="</s>")
    level = step("WordLevel", vocab="$words", unk_token="[UNK]")
    yield "WordLevel", LONG, generic(tokenizer_file(level, [], pre_tokenizer=step("Whitespace")))


def bpe_cases() -> Iterator[Case]:
    model = step("BPE", vocab="$bytes", merges="$merges")
    file = tokenizer_file(model, ROBERTA_TOKENS)
    bare = {"vocab.json": '"$bytes"', "merges.txt": "$merges.txt"}
    yield "Roberta", MANY, saved("roberta", "RobertaTokenizer", file)
    yield "RobertaFromMerges", FEW, folder("roberta", None, bare)
    yield "RobertaAddsASpace", LONG, saved("roberta", None, file, add_prefix_space=True)
    yield "RobertaDoesNotTrim", FEW, saved("roberta", None, file, trim_offsets=False)
    yield "RobertaLowerCase", FEW, saved("roberta", None, file)
    old = file | {"model": {"vocab": "$bytes", "merges": "$old merges"}}
    yield "RobertaWithOldMerges", FEW, saved("roberta", None, old)

    def part(kind: str, id: str, type_id: int) -> Json:
        return {kind: {"id": id, "type_id": type_id}}

    single = [part("SpecialToken", "<s>", 0), part("Sequence", "A", 0)]
    template = step(
        "TemplateProcessing",
        single=single,
        pair=[*single, part("SpecialToken", "<s>", 2), part("Sequence", "B", 1)],
        special_tokens={"<s>": {"id": "<s>", "ids": [0, 2], "tokens": ["<s>", "</s>"]}},
    )
    byte_level = step("ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=True)
    steps = {
        "normalizer": step("NFC"),
        "pre_tokenizer": byte_level,
        "post_processor": step("Sequence", processors=[byte_level, template]),
        "decoder": byte_level,
    }
    spaces = [token(" " * count, normalized=True) for count in (24, 3, 2)]
    file = tokenizer_file(model, ROBERTA_TOKENS, *spaces, *ADDED, **steps)
    yield "BpeAsSaved", LONG, generic(file, model_input_names=["input_ids", "token_type_ids"])
    split = step("Split", pattern={"Regex": r"\p{N}{1,3}"}, behavior="Isolated", invert=False)
    splits = step("Sequence", pretokenizers=[split, byte_level])
    yield "BpeWithARegex", FEW, generic(file | {"pre_tokenizer": splits})
    options = {"unk_token": "<unk>", "fuse_unk": True, "ignore_merges": True, "dropout": 0.0}
    steps = {"model": model | options, "pre_tokenizer": step("Whitespace")}
    yield "BpeOfCharacters", FEW, generic(file | steps)


def unigram_cases() -> Iterator[Case]:
    model = step("Unigram", vocab="$scores", unk_id=3)
    character_step = step("Precompiled", precompiled_charsmap="$map")
    squeeze = step("Replace", pattern={"Regex": " {2,}"}, content=" ")
    metaspace = step("Metaspace", replacement="▁", add_prefix_space=True)
    steps = {
        "normalizer": step("Sequence", normalizers=[character_step, squeeze]),
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
    }
    file = tokenizer_file(model, ROBERTA_TOKENS, **steps)
    yield "XlmRoberta", MANY, saved("xlm-roberta", "XLMRobertaTokenizer", file)
    yield "XlmRobertaAddsNoSpace", FEW, saved("xlm-roberta", None, file, add_prefix_space=False)
    yield (
        "XlmRobertaWithNoMap",
        FEW,
        saved("xlm-roberta", None, file | {"normalizer": step("NFKC")}),
    )
    yield "XlmRobertaLowerCase", FEW, saved("bert", "XLMRobertaTokenizerFast", file)
    yield "Camembert", FEW, saved("camembert", None, file | {"added_tokens": []})
    yield "UnigramAsSaved", LONG, generic(file, unk_token="<unk>", cls_token="<s>")
    long_scores = file | {"model": {"vocab": "$long scores", "unk_id": 3}}
    yield "UnigramWithLongScores", FEW, generic(long_scores)
    yield "XlmRobertaWithLongScores", FEW, saved("xlm-roberta", None, long_scores)


def load(path: Path, lower_case: bool) -> Any:
    if not lower_case:
        return transformers.AutoTokenizer.from_pretrained(path)
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 0, "vocab_size": 4}
    config = transformers.AutoConfig.from_pretrained(path, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(path)
    return Transformer(str(path), do_lower_case=True).tokenizer


def record(case: Case, parts: dict[str, str], calls: dict[str, list[Json]]) -> Json:
    name, lists, files = case
    files = {file: c if isinstance(c, str) else json.dumps(c) for file, c in files.items()}
    lower_case = name.endswith("LowerCase")
    with tempfile.TemporaryDirectory() as path:
        for file, content in files.items():
            for key, part in parts.items():
                content = content.replace(key, part)
            Path(path, file).write_bytes(content.encode())
        tokenizer = load(Path(path), lower_case)
    results = {key: [random_texts.encode(tokenizer, call) for call in calls[key]] for key in lists}
    ids = [token[0] for windows in results["few"] for token in windows[0]]
    joined = tokenizer.convert_tokens_to_string(tokenizer.convert_ids_to_tokens(ids))
    prefix = getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None)
    facts = {
        "pad_id": tokenizer.pad_token_id,
        "unknown_id": tokenizer.unk_token_id,
        "cls_id": tokenizer.cls_token_id,
        "special_ids": sorted(set(tokenizer.all_special_ids)),
        "marks_subwords": bool(prefix),
        "joined": zlib.crc32(joined.encode()),
    }
    digests = {key: list(map(random_texts.digest, each)) for key, each in results.items()}
    return {"files": files, "lower_case": lower_case, "facts": facts, "digests": digests}


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts = make_parts()
    calls = {
        "few": random_texts.short_calls(0, 200),
        "many": random_texts.short_calls(1, 1800),
        "long": random_texts.long_calls(2),
    }
    cases = [*word_piece_cases(), *bpe_cases(), *unigram_cases()]
    recorded = {case[0]: record(case, parts, calls) for case in cases}
    text = json.dumps({"parts": parts, "calls": calls, "cases": recorded}, ensure_ascii=False)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "cases.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
