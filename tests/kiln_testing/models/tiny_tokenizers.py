"""Small tokenizers of each kind, trained on a few sentences, as transformers' own classes.

`limit` is the model_max_length. None has more than 400 tokens.
"""

import json
import string
from typing import Any

import transformers
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

CORPUS = [
    "A kiln fires clay.",
    "Pottery is baked in an oven, and the glaze melts into glass.",
    "query: What does a kiln do?",
    "document: The potter shapes a bowl on the wheel, and leaves it to dry.",
    "passage: Porcelain is fired hotter than earthenware.",
    "Where is the kiln? Who made the bowl? How hot is the fire?",
    "Bricks from London and tiles from Paris were sold in Berlin.",
    "It rains. Snow falls on the river in the winter!",
    "I love this good cup, but that plate is bad.",
    "Hello world, one two three.",
    "The café serves crème brûlée in a naïve blue dish.",
    "窑烧陶土。",
]
ASCII = string.ascii_letters + string.digits + ".,:;!?'-()"


def train(model: Any, trainer: Any, pre_tokenizer: Any, normalizer: Any = None) -> Any:
    """The trained model, as tokenizer.json has it."""
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(CORPUS, trainer)
    return json.loads(tokenizer.to_str())["model"]


def train_word_piece(special: list[str], cased: bool = False) -> dict[str, int]:
    normalizer = normalizers.BertNormalizer(lowercase=not cased)
    letters = sorted(set(normalizer.normalize_str(ASCII + "".join(CORPUS))) - {" "})
    # The trainer would number these in no fixed order, and it breaks ties by their numbers.
    inner = [f"##{letter}" for letter in letters if letter.isalnum()]
    trainer = trainers.WordPieceTrainer(
        vocab_size=320, special_tokens=[*special, *letters, *inner], show_progress=False
    )
    trained = train(models.WordPiece(), trainer, pre_tokenizers.BertPreTokenizer(), normalizer)
    return trained["vocab"]


def train_bytes(size: int, special: list[str]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained = train(models.BPE(), trainer, pre_tokenizers.ByteLevel(add_prefix_space=False))
    return trained["vocab"], [tuple(pair) for pair in trained["merges"]]


def train_unigram() -> list[tuple[str, float]]:
    trainer = trainers.UnigramTrainer(
        vocab_size=200, initial_alphabet=list(ASCII), show_progress=False
    )
    trained = train(models.Unigram(), trainer, pre_tokenizers.Metaspace())
    # The trainer adds in no fixed order, so the last digits of its scores change.
    return sorted((piece, round(score, 1)) for piece, score in trained["vocab"])


def word_piece(limit: int, cased: bool = False) -> Any:
    """BERT's and ELECTRA's."""
    vocab = train_word_piece(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], cased)
    return transformers.BertTokenizer(vocab, do_lower_case=not cased, model_max_length=limit)


def byte_level(limit: int) -> Any:
    vocab, merges = train_bytes(400, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    return transformers.RobertaTokenizer(vocab, merges, model_max_length=limit)


def unigram(limit: int) -> Any:
    special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return transformers.XLMRobertaTokenizer(
        [*special, *train_unigram(), ("<mask>", 0.0)], model_max_length=limit
    )


def mpnet(limit: int) -> Any:
    """It pads with 1, as the model's positions require."""
    vocab = train_word_piece(["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])
    return transformers.MPNetTokenizer(vocab, model_max_length=limit)


def modernbert(limit: int) -> Any:
    """[PAD], [UNK], [CLS], [SEP] and [MASK] are 0 to 4."""
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    backend = Tokenizer(models.BPE(*train_bytes(360, list(roles.values()))))
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
    )
    backend.add_special_tokens([AddedToken("[MASK]", lstrip=True, special=True)])
    return transformers.TokenizersBackend(tokenizer_object=backend, model_max_length=limit, **roles)


def deberta(limit: int, **options: Any) -> Any:
    """[PAD], [CLS], [SEP] and [UNK] are 0 to 3, and [MASK] is the last."""
    special = [(token, 0.0) for token in ("[PAD]", "[CLS]", "[SEP]", "[UNK]")]
    vocab = [*special, *train_unigram()]
    return transformers.DebertaV2Tokenizer(vocab, model_max_length=limit, **options)


def qwen(limit: int, padding_side: str = "left") -> Any:
    """As Qwen3's embedders have it: it ends each text with <|endoftext|>, which also pads."""
    end = "<|endoftext|>"
    tokenizer = transformers.Qwen2Tokenizer(
        *train_bytes(360, []),
        unk_token=None,
        eos_token="<|im_end|>",
        extra_special_tokens=["<|im_start|>"],
        padding_side=padding_side,
        model_max_length=limit,
    )
    ending = processors.TemplateProcessing(
        f"$A {end}", f"$A $B {end}", [(end, tokenizer.pad_token_id)]
    )
    steps = [processors.ByteLevel(trim_offsets=False), ending]
    tokenizer.backend_tokenizer.post_processor = processors.Sequence(steps)
    return tokenizer


def clip(limit: int) -> Any:
    """<|startoftext|> and <|endoftext|> are the last two, as the model's pooling may require."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    splits = [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    words = pre_tokenizers.Sequence(splits).pre_tokenize_str((ASCII + "".join(CORPUS)).lower())
    # As in train_word_piece(). A word that ends in any other byte ends in the unknown token.
    last = sorted({f"{letter}</w>" for word, _ in words for letter in word})
    trainer = trainers.BpeTrainer(
        vocab_size=398,
        special_tokens=[*letters, *last],
        end_of_word_suffix="</w>",
        show_progress=False,
    )
    trained = train(models.BPE(), trainer, pre_tokenizers.Sequence(splits), normalizers.Lowercase())
    tokens = [*trained["vocab"], "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: id for id, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in trained["merges"]]
    return transformers.CLIPTokenizer(vocab, merges, model_max_length=limit)
