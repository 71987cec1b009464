"""Seeded texts that are hard for a tokenizer, and digests of what transformers makes of them.

A text is a list of [string, repeats], so that a long one takes little room. A call is a dictionary:
`texts`, and then either Tokenizer::Options or the arguments of EncodeWindows.
"""

# ruff: noqa: RUF001

import base64
import random
import re
import string
import zlib
from itertools import accumulate
from typing import Any

Text = list[tuple[str, int]]
Call = dict[str, Any]

WORDS = """A kiln fires clay. The potter's glaze melts into GLASS, and we'll see: it doesn't crack!
1234 3.14 e-mail café CAFÉ naïve Straße İstanbul ΟΔΥΣΣΕΥΣ печь Обжиг ﬁre ǅ ½ ㎏ ＫＩＬＮ ｶﾞ ﷺ ™ … ``
فرن الطين भट्ठी मिट्टी 가마 도자기 👍🏽 👩‍👩‍👧 🇫🇷 ❤️ 🔥
e\u0301 o\u0323\u0302 \u1100\u1161 aaaaaaa ....... I'M 'ſ </w>"""
SPECIAL = "[CLS] [SEP] [MASK] [UNK] [PAD] [mask] <s> </s> <mask> <unk> <pad> <MASK> <s>NOTUSED"
SPECIAL += " <|startoftext|> <|endoftext|> <|ENDOFTEXT|> <|im_end|>"
ADDED = ["<new>", "<NEW>", "raku", "Raku", "salt glaze", "abab", "##s", "▁", "Ġ"]
SPACES = [" "] * 12 + ["", "", "", "  ", "   ", "\n", "\t", "\r\n", "\n\n", "\xa0", "\u3000"]
CONTROLS = "\0\1\x08\x0b\x1f\x7f\x85\xad\u200b\u200d\u2028\ufeff\ufffd"
CHINESE = "窑烧陶土的一是不了人我在有他这中大来上国个到说们为子和你地出道也时年哈哈哈，。"
JAPANESE = "窯でねんどをやきますカマのひはあついです、。"
THAI = "เตาเผาดินเหนียวที่ร้อนมากและนาน"
BLOCKS = [(0x21, 0x7E), (0xA1, 0x24F), (0x300, 0x36F), (0x370, 0x1FFF), (0x2000, 0xD7FF)]
BLOCKS += [(0xE000, 0xFFFF), (0x1F300, 0x1FAFF), (0x10000, 0x10FFFF)]


def letters(rng: random.Random, alphabet: str, count: int) -> str:
    return "".join(rng.choices(alphabet, k=count))


def word(rng: random.Random) -> str:
    kind = rng.randrange(20)
    if kind < 10:
        return rng.choice(WORDS.split())
    if kind < 13:
        return rng.choice(SPECIAL.split() + ADDED)
    if kind < 16:
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 3)))
    if kind == 16:
        return rng.choice(CONTROLS)
    if kind == 17:
        return letters(rng, string.ascii_letters, rng.choice([2, 3, 5, 5, 8, 8, 8, 100, 101]))
    return letters(rng, rng.choice([CHINESE, JAPANESE, THAI]), rng.randint(1, 6))


def words(rng: random.Random, count: int) -> str:
    return "".join(rng.choice(SPACES) + word(rng) for _ in range(count)) + rng.choice(["", "", " "])


def prose(rng: random.Random, count: int) -> str:
    """With no control character first or after a special token: see Aligned in core/text."""
    return re.sub(r"(^|[>\]▁D]\s*)(?=[\0-\x1f\x7f-\x9f])", r"\1.", words(rng, count)) + "."


def short_calls(seed: int, count: int) -> list[Call]:
    rng = random.Random(seed)
    calls = []
    for _ in range(count):
        texts = [[(words(rng, rng.randrange(9)), 1)] for _ in range(rng.randint(1, 2))]
        call: Call = {"texts": texts}
        if rng.random() < 0.1:
            question, passage = rng.choice(WORDS.split()[:9]), words(rng, rng.randrange(25))
            call = {"texts": [[(question, 1)], [(passage, 1)]]}
            call |= {"max_tokens": rng.randint(24, 40), "overlap": rng.randrange(8)}
        elif rng.random() < 0.6:
            call |= {"max_tokens": rng.randint(5, 40), "cut_left": rng.random() < 0.5}
        if "overlap" not in call and rng.random() < 0.1:
            call["add_special_tokens"] = False
        calls.append(call)
    return calls


def long_texts(seed: int) -> dict[str, Text]:
    """Each is more than Kiln gives the crate at once, or has a long run that it cannot split."""
    rng = random.Random(seed)
    mixed, ending = prose(rng, 400), prose(rng, 30)
    return {
        "mixed": [(mixed, 30)],
        "chinese": [(letters(rng, CHINESE, 701), 40)],
        "japanese": [(letters(rng, JAPANESE, 701), 40)],
        "thai": [(letters(rng, THAI, 701), 40), (" " + ending, 1)],
        "base64": [(base64.b64encode(rng.randbytes(1503)).decode(), 40)],
        "one word": [(ending, 1), (letters(rng, "acgt", 1009), 80), (" " + ending, 1)],
        "emoji": [(ending, 1), ("🔥🏺", 9000), (ending, 1)],
        "special tokens": [("[SEP]</s> <mask> a", 4000)],
        "one letter": [("a", 40_001), (" " + ending, 1), ("a", 9_999)],
        "spaces": [(" ", 50_000), (mixed, 2), (" ", 50_000)],
        "masked spaces": [(ending, 1), (" ", 20_000), ("<mask>[MASK]", 1), (" ", 20_000)],
        "padded token": [("<new>", 1), (" ", 20_000), ("a<new>", 1), (" ", 20_000), (ending, 1)],
        "controls": [("Ki", 1), ("\0\1", 10_000), ("ln " + ending, 1), ("\1", 20_000), ("s", 1)],
        "marks": [("cafe", 1), ("\u0301", 5_000), ("\u0323 " + ending, 1)],
        "markers": [(ending, 1), ("<|ENDOFTEXT|>", 2_000), ("'s" + ending, 1)],
        "lines": [("?!\r\n \n\n  'S'll'd 1234\n", 3_000)],
        "overlaps": [("ab", 3_001), ("a " + ending, 1), ("ab", 3_001)],
    }


def long_calls(seed: int) -> list[Call]:
    texts = long_texts(seed)
    calls: list[Call] = []
    for text in texts.values():
        calls.append({"texts": [text]})
        for left in (False, True):
            calls += [{"texts": [text], "max_tokens": n, "cut_left": left} for n in (40, 512)]
    # The limits of ModernBERT and Qwen3.
    for most, left in [(8192, False), (8192, True), (32768, False)]:
        calls.append({"texts": [texts["mixed"]], "max_tokens": most, "cut_left": left})
    # Which of these gets the odd token is decided at their ends.
    (mixed, _), question = texts["mixed"][0], [("What does a kiln do?", 1)]
    for repeats in (3, 4, 5):
        pair = [[(mixed, 4)], [(mixed, repeats)]]
        calls += [{"texts": pair, "max_tokens": n, "cut_left": repeats == 5} for n in (900, 901)]
    calls.append({"texts": [question, texts["chinese"]], "max_tokens": 256})
    calls.append({"texts": [question, [(mixed, 12)]], "max_tokens": 384, "overlap": 128})
    return calls


def spelled(text: Text) -> str:
    return "".join(part * repeats for part, repeats in text)


def encode(tokenizer: Any, call: Call) -> list[list[tuple[int, ...]]]:
    """Each window's tokens: the id, the type id, the text, the word, and the bytes in that text."""
    texts = [spelled(text) for text in call["texts"]]
    tokenizer.truncation_side = "left" if call.get("cut_left") else "right"
    options = {"add_special_tokens": call.get("add_special_tokens", True)}
    if "overlap" in call:
        options |= {"stride": call["overlap"], "return_overflowing_tokens": True}
    if "max_tokens" in call:
        strategy = "only_second" if "overlap" in call else "longest_first"
        options |= {"truncation": strategy, "max_length": call["max_tokens"]}
    # In lists, since an empty second text would count as none.
    batch = tokenizer(*([text] for text in texts), **options)
    starts = [[0, *accumulate(len(c.encode()) for c in text)] for text in texts]
    windows = []
    for index, encoding in enumerate(batch.encodings):
        types = batch["token_type_ids"][index] if "token_type_ids" in batch else [0] * len(encoding)
        tokens: list[tuple[int, ...]] = []
        first_words: dict[int, int] = {}
        origins = zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True)
        for id, type_id, (text, word, span) in zip(encoding.ids, types, origins, strict=True):
            if word is None:
                tokens.append((id, type_id, -1, -1, 0, 0))
                continue
            word -= first_words.setdefault(text, word if call.get("cut_left") else 0)
            tokens.append((id, type_id, text, word, *(starts[text][at] for at in span)))
        windows.append(tokens)
    return windows


def digest(windows: list[list[tuple[int, ...]]], fields: int = 6) -> int:
    """Of the first `fields` numbers of each token."""
    lines = ("".join(f"{n} " for token in tokens for n in token[:fields]) for tokens in windows)
    return zlib.crc32("".join(f"{line}\n" for line in lines).encode())
