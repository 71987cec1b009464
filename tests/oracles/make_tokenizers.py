"""Small tokenizers, trained here, and what transformers makes of random texts with them.

cases.json.gz has `calls`, which are lists as in kiln_testing.models.random_texts, and `cases`. A
case has a folder's `files`, in which each key of `parts` stands for its value, some facts about its
tokenizer, and a digest for each call of the lists that it names. A .model file is in base64.
"""

import base64
import gzip
import io
import json
import random
import struct
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import transformers
from kiln_testing.models import random_texts
from sentence_transformers.base.modules import Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parents[1] / "data/tokenizers"
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
DEBERTA_TOKENS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]"]
START, END = "<|startoftext|>", "<|endoftext|>"
FEW, MANY, LONG = ["few"], ["few", "many", "long"], ["few", "long"]
Json = dict[str, Any]


def make_corpus() -> list[str]:
    rng = random.Random(0)
    corpus = [random_texts.WORDS, random_texts.WORDS.lower(), "a" * 16, " " * 9] * 20
    for alphabet in (random_texts.CHINESE, random_texts.JAPANESE, random_texts.THAI, "acgt"):
        corpus += [random_texts.letters(rng, alphabet, 12) for _ in range(150)]
    return corpus + [base64.b64encode(rng.randbytes(9)).decode() for _ in range(150)]


def train(model: Any, trainer: Any, pre_tokenizer: Any, more: Iterable[str] = ()) -> Json:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator([*make_corpus(), *more], trainer)
    return json.loads(tokenizer.to_str())["model"]


def replacements_of_characters() -> dict[str, str]:
    table = {key: unicodedata.normalize("NFKC", key) for key in [*"ﬁǅ½㎏ＫＩＬＮｶﷺ™…", "e\u0301"]}
    table |= dict.fromkeys("\1\x08\x0b\x1f\x7f", "")
    return table | dict.fromkeys("\t\n\r\xa0\u200b\u2028\u3000\ufeff\ufffd▁", " ")


def character_map() -> str:
    """A Precompiled normalizer: a double array of the keys' bytes, and then their replacements."""
    # Each node has a block of 256 units, whose first holds its value.
    units, replacements, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for text, replacement in replacements_of_characters().items():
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


def sentence_piece(mapped: bool = True, size: int = 700, **options: Any) -> str:
    """A .model file that SentencePiece trains."""
    file = io.BytesIO()
    rules = list(replacements_of_characters().items())
    spaces = {"add_dummy_prefix": True, "escape_whitespaces": True}
    normalizer = sentencepiece.SentencePieceNormalizer(norm_map=rules, **spaces)
    options |= {"normalizer": normalizer} if mapped else {"normalization_rule_name": "identity"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(make_corpus()),
        model_writer=file,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return base64.b64encode(file.getvalue()).decode()


def regex_parts() -> Json:
    """The vocabularies of Qwen and CLIP, which hold the words that their own patterns find."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    more = ["?!\r\n \n\n  'S'll'd 1234\n", f"{END}{END}{START}'s"] * 20
    values = {}
    for name, kind, options in [
        ("qwen", transformers.Qwen2Tokenizer, {"initial_alphabet": alphabet}),
        (
            "clip",
            transformers.CLIPTokenizer,
            # Some bytes are left unknown at a word's end.
            {"special_tokens": alphabet, "end_of_word_suffix": "</w>"},
        ),
    ]:
        backend = kind().backend_tokenizer
        trainer = trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
        trained = train(models.BPE(), trainer, backend.pre_tokenizer, more)
        steps = json.loads(backend.to_str())
        values |= {f"{name} {key}": trained[key] for key in ("vocab", "merges")}
        values |= {f"{name} {key}": steps[key] for key in ("normalizer", "pre_tokenizer")}
    values["clip vocab"] |= {START: 900, END: 901}
    return values


def merges_file(pairs: list[list[str]]) -> str:
    return "".join(f"{line}\n" for line in ["#version: 0.2", *map(" ".join, pairs)])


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
        **regex_parts(),
    }
    values["deberta scores"] = [(token, 0.0) for token in DEBERTA_TOKENS] + values["scores"][5:]
    roles = ["pad", "bos", "eos", "unk"]
    deberta: Json = {f"{role}_id": id for id, role in enumerate(roles)}
    deberta |= {f"{role}_piece": piece for role, piece in zip(roles, DEBERTA_TOKENS, strict=True)}
    symbols = {"control_symbols": ["<new>"], "user_defined_symbols": ["raku"]}
    parts = {f'"${name}"': json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    return parts | {
        "$vocab.txt": "".join(f"{token}\n" for token in words),
        "$crlf.txt": "".join(f"{token} \r\n" for token in words),
        "$merges.txt": merges_file(bpe["merges"]),
        "$qwen.txt": merges_file(values["qwen merges"]),
        "$clip.txt": merges_file(values["clip merges"]),
        "$deberta.model": sentence_piece(size=900, byte_fallback=True, **deberta),
        "$fairseq.model": sentence_piece(**symbols),
        "$unmapped.model": sentence_piece(mapped=False),
        "$pairs.model": sentence_piece(mapped=False, size=300, model_type="bpe"),
    }


def token(content: str, **options: Any) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content, **plain, **options}


def step(kind: str, **options: Any) -> Json:
    return {"type": kind, **options}


def part(kind: str, id: str, type_id: int) -> Json:
    """Of a template."""
    return {kind: {"id": id, "type_id": type_id}}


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
    yield "MpNetByModelType", FEW, saved("mpnet", None, file, do_lower_case=False)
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
    yield "ModernBertByModelType", FEW, saved("modernbert", None, file)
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


def sentence_piece_cases() -> Iterator[Case]:
    own = {"spm.model": "$deberta.model"}
    yield "Deberta", MANY, folder("deberta-v2", None, own, do_lower_case=False, vocab_type="spm")
    older = own | {"added_tokens.json": {"[MASK]": 900, "raku": 901}}
    yield "DebertaWithOlderFiles", FEW, folder("deberta-v2", "DebertaV2Tokenizer", older)
    yield "DebertaLowerCase", FEW, folder("bert", "DebertaV2TokenizerFast", own)
    unmapped = {"spm.model": "$unmapped.model"}
    yield "DebertaWithOtherPieces", FEW, folder("deberta-v2", None, unmapped)
    yield (
        "DebertaPrefersTokenizerModel",
        FEW,
        folder("deberta-v2", None, unmapped | {"tokenizer.model": "$fairseq.model"}),
    )

    model = step("Unigram", vocab="$deberta scores", unk_id=3)
    steps = [
        step("Strip", strip_left=True, strip_right=True),
        step("Precompiled", precompiled_charsmap="$map"),
    ]
    file = tokenizer_file(model, DEBERTA_TOKENS, normalizer=step("Sequence", normalizers=steps))
    plain = file | {"normalizer": None}
    yield "DebertaFromJson", FEW, saved("deberta-v2", "DebertaV2Tokenizer", file) | unmapped
    yield "DebertaLowers", FEW, saved("deberta-v2", None, file, do_lower_case=True)
    yield "DebertaAddsOneSpace", FEW, saved("deberta-v2", None, file, add_prefix_space=False)
    yield "DebertaSplitsWithNoMap", LONG, saved("deberta-v2", None, plain, split_by_punct=True)
    yield "DebertaWithAnotherUnknown", FEW, saved("deberta-v2", None, plain, unk_token="<unk>")

    fairseq = {"sentencepiece.bpe.model": "$fairseq.model"}
    yield "XlmRobertaFromPieces", FEW, folder("xlm-roberta", None, fairseq)
    extras = {"additional_special_tokens": ["<NEW>"], "mask_token": "[MASK]"}
    yield "XlmRobertaFromPiecesWithExtras", FEW, folder("xlm-roberta", None, fairseq, **extras)
    yield "CamembertFromPieces", FEW, folder("camembert", None, fairseq)


def qwen_cases() -> Iterator[Case]:
    special = [token(END, special=True), token("<|im_end|>", special=True, rstrip=True)]
    added = {str(id): each for id, each in enumerate([*special, token("<new>")], 900)}
    byte_level = step("ByteLevel", add_prefix_space=False, trim_offsets=False, use_regex=False)
    single = [part("Sequence", "A", 0), part("SpecialToken", END, 0)]
    ending = step(
        "TemplateProcessing",
        single=single,
        pair=[single[0], part("Sequence", "B", 0), single[1]],
        special_tokens={END: {"id": END, "ids": [900], "tokens": [END]}},
    )
    file = tokenizer_file(
        step("BPE", vocab="$qwen vocab", merges="$qwen merges"),
        [],
        *added.values(),
        normalizer="$qwen normalizer",
        pre_tokenizer="$qwen pre_tokenizer",
        post_processor=step("Sequence", processors=[byte_level, ending]),
    )
    config = {
        "add_bos_token": False,
        "add_prefix_space": False,
        "added_tokens_decoder": added,
        "additional_special_tokens": ["<|im_end|>"],
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "errors": "replace",
        "extra_special_tokens": {},
        "pad_token": END,
        "padding_side": "left",
        "unk_token": None,
    }
    yield "Qwen", MANY, saved("qwen3", "Qwen2Tokenizer", file, **config)
    yield "QwenAddsASpace", FEW, saved("qwen3", None, file, add_prefix_space=True)
    yield "QwenIgnoresItsClass", FEW, saved("qwen2", "BertTokenizer", file)
    yield "QwenAsSaved", FEW, saved("qwen3", "TokenizersBackend", file)
    endless = file | {"post_processor": None, "normalizer": None}
    types = {"model_input_names": ["input_ids", "token_type_ids"]}
    yield "QwenWithNoEnding", FEW, saved("qwen3", None, endless, add_eos_token=True, **types)
    bare = {"vocab.json": '"$qwen vocab"', "merges.txt": "$qwen.txt"}
    yield "QwenFromMerges", FEW, folder("qwen3", None, bare, **config)
    both = {"add_bos_token": True, "add_eos_token": True}
    yield "QwenAddsAnEnding", FEW, folder("qwen3", None, bare, **both)
    yield "QwenAddsBothEnds", FEW, folder("qwen3", None, bare, bos_token=START, **both, **types)


def clip_cases() -> Iterator[Case]:
    options = {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "", "unk_token": END}
    file = tokenizer_file(
        step("BPE", vocab="$clip vocab", merges="$clip merges", **options),
        [],
        token(START, special=True, normalized=True),
        token(END, special=True),
        normalizer="$clip normalizer",
        pre_tokenizer="$clip pre_tokenizer",
    )
    yield "Clip", MANY, saved("clip", "CLIPTokenizer", file)
    yield "ClipSplitsSpecialTokens", FEW, saved("clip", None, file, split_special_tokens=True)
    yield "ClipAsSaved", FEW, saved("clip_text_model", None, file)
    yield "ClipOfATextTower", FEW, saved("clip_text_model", "CLIPTokenizerFast", file)
    bare = {"vocab.json": '"$clip vocab"', "merges.txt": "$clip.txt"}
    start, end = ({"__type": "AddedToken", **token(text, normalized=True)} for text in (START, END))
    older = {"bos_token": start, "eos_token": end, "unk_token": end, "do_lower_case": True}
    yield "ClipFromMerges", FEW, folder("clip", None, bare, add_prefix_space=True, **older)
    yield "ClipPadsWithASign", FEW, folder("clip", None, bare, pad_token="!")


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
            for key, value in parts.items():
                content = content.replace(key, value)
            is_binary = file.endswith(".model")
            Path(path, file).write_bytes(
                base64.b64decode(content) if is_binary else content.encode()
            )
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
    cases = [*word_piece_cases(), *bpe_cases(), *unigram_cases(), *sentence_piece_cases()]
    cases += [*qwen_cases(), *clip_cases()]
    recorded = {case[0]: record(case, parts, calls) for case in cases}
    text = json.dumps({"parts": parts, "calls": calls, "cases": recorded}, ensure_ascii=False)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "cases.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
