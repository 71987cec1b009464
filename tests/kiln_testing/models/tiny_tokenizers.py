"""Small tokenizers of each kind, trained on a few sentences, as transformers' own classes."""

import json
import string
from typing import Any

import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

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


def word_piece(limit: int, cased: bool = False) -> Any:
    normalizer = normalizers.BertNormalizer(lowercase=not cased)
    letters = sorted(set(normalizer.normalize_str(ASCII + "".join(CORPUS))) - {" "})
    # The trainer would number these in no fixed order, and it breaks ties by their numbers.
    inner = [f"##{letter}" for letter in letters if letter.isalnum()]
    trainer = trainers.WordPieceTrainer(
        vocab_size=320,
        special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *inner],
        show_progress=False,
    )
    trained = train(models.WordPiece(), trainer, pre_tokenizers.BertPreTokenizer(), normalizer)
    return transformers.BertTokenizer(
        trained["vocab"], do_lower_case=not cased, model_max_length=limit
    )


def byte_level(limit: int) -> Any:
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained = train(models.BPE(), trainer, pre_tokenizers.ByteLevel(add_prefix_space=False))
    merges = [tuple(pair) for pair in trained["merges"]]
    return transformers.RobertaTokenizer(trained["vocab"], merges, model_max_length=limit)


def unigram(limit: int) -> Any:
    trainer = trainers.UnigramTrainer(
        vocab_size=200, initial_alphabet=list(ASCII), show_progress=False
    )
    trained = train(models.Unigram(), trainer, pre_tokenizers.Metaspace())
    # The trainer adds in no fixed order, so the last digits of its scores change.
    pieces = sorted((piece, round(score, 1)) for piece, score in trained["vocab"])
    special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return transformers.XLMRobertaTokenizer(
        [*special, *pieces, ("<mask>", 0.0)], model_max_length=limit
    )
