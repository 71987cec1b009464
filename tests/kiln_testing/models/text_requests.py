"""The requests whose answers are recorded, for tiny and for published models alike.

A request has the fields of its message in kiln/v1/text.proto, but for the model. A call is the name
of a method and a request.
"""

import random
from typing import Any

Call = tuple[str, dict[str, Any]]

STORY = [
    "Maria Okafor built her first kiln in Lisbon, behind a bakery.",
    "It burns wood, and takes two days to cool.",
    "The bricks came from Stoke, on a ship of the Atlantic Freight Company.",
    "Her brother Daniel digs the clay from the bank of the Tagus.",
    "Porcelain is fired at about 1,300 degrees.",
    "Nobody liked the green glaze, which cracked.",
    "In 1998 the Victoria and Albert Museum bought six wonderful bowls.",
]


def story(sentences: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(STORY, k=sentences))


SHORT = [
    "A kiln fires clay.",
    STORY[0],
    "",
    " \t\n ",
    "  Two  spaces,\ta tab\r\nand a line's end: isn't it odd? ",
    "Zoë Müller a adoré la crème brûlée du café de São Paulo.",
    # Accents as marks of their own, letters whose lower case is irregular, and ligatures.
    "Rene\u0301e left İSTANBUL for ΟΔΟΣ Straße, \ufb01red at ½ heat.",
    "窑烧陶土。田中さんは東京で働く。서울의 가마",
    "Great 🔥🔥 pots 👩🏽\u200d🎨 by Anna🏺 in Kyoto 🇯🇵!",
    "[CLS] a [SEP] b </s> c <mask> [MASK] d",
    f"One {'long' * 30} word.",
]
TEXTS = [*SHORT, story(400)]
QUESTION = "Where is the kiln?"
SCORES = [{}, {"scores": "RAW"}, {"scores": "PROBABILITIES"}]


def embed(texts: list[str] = TEXTS, **fields: Any) -> Call:
    return "Embed", {"texts": texts, **fields}


def embeddings(**fields: Any) -> list[Call]:
    return [embed(**fields), embed(normalize=True, **fields)]


def sparse(texts: list[str] = TEXTS, **fields: Any) -> Call:
    return "EmbedSparse", {"texts": texts, **fields}


def token_vectors(**fields: Any) -> Call:
    """Of few texts, since the answers are large."""
    return "EmbedTokens", {"texts": [SHORT[0], "", TEXTS[-1]], **fields}


def rankings(texts: list[str] = TEXTS, query: str = QUESTION, **fields: Any) -> list[Call]:
    request = {"query": query, "texts": texts, **fields}
    return [("Rerank", request | scores) for scores in SCORES]


def classes(texts: list[str] = TEXTS, **fields: Any) -> list[Call]:
    return [("Classify", {"texts": texts, **fields} | scores) for scores in SCORES]


def pairs() -> list[Call]:
    """Either text may be the one that is cut, or both."""
    firsts = [*TEXTS, story(80, 1), story(81, 2), story(90, 3)]
    seconds = [*reversed(TEXTS), story(80, 1), story(85, 4), story(80, 5)]
    return classes(firsts, pairs=seconds)


def tags(texts: list[str] = TEXTS, **fields: Any) -> list[Call]:
    request = {"texts": texts, **fields}
    ways = ["NONE", "SIMPLE", "FIRST", "AVERAGE", "MAX"]
    return [("Tag", request | {"aggregation": way}) for way in ways]


def answers(long: str, question: str = QUESTION) -> list[Call]:
    """`long` takes several windows. The pipeline refuses an empty passage."""
    request = {"question": question, "texts": [*filter(None, SHORT), long]}
    settings: list[dict[str, Any]] = [
        {},
        {"top_k": 4, "allow_no_answer": True},
        {"top_k": 3, "max_answer_tokens": 2},
    ]
    return [("Answer", request | fields) for fields in settings]
