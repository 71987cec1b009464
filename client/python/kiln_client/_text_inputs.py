"""The texts of a call: checked, and then given out to its requests."""

import os
import reprlib
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from ._errors import InvalidArgumentError
from ._image_inputs import is_pillow_image

# What one request holds, unless one text is larger. The C++ client has the same bounds.
MOST_TEXTS = 256
# For EmbedTokens, whose reply is hundreds of times as large for each text.
MOST_TEXTS_BY_TOKEN = 32
_MOST_CHARACTERS = 1 << 20


def _hint(value: object) -> str:
    images = "give an image to embed_images() or classify_images()"
    if isinstance(value, bytes | bytearray):
        return f"; decode it first, or {images}"
    return f"; {images}" if isinstance(value, os.PathLike) or is_pillow_image(value) else ""


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        what = f"{type(text).__name__} {reprlib.repr(text)}"
        raise InvalidArgumentError(f"{name} must be a str, but is the {what}{_hint(text)}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"{name} has the lone surrogate {text[error.start]!r} at {error.start}, "
            "which is no character"
        ) from None
    return text


def checked_texts(name: str, texts: object) -> list[str]:
    """A str is one text. A table or a mapping would give its keys, and a set has no order."""
    if isinstance(texts, str | bytes | bytearray) or not isinstance(texts, Iterable):
        return [checked_text(name, texts)]
    if (axes := getattr(texts, "ndim", 1)) != 1 or isinstance(texts, Mapping | Set):
        kind = type(texts).__name__ + ("" if axes == 1 else f" of {axes} axes")
        raise InvalidArgumentError(f"{name} must be a str or a sequence of str, but is a {kind}")
    return [checked_text(f"{name}[{i}]", text) for i, text in enumerate(texts)]


@dataclass
class TextInputs:
    texts: list[str]
    # Empty, or one for each text.
    pairs: list[str]
    most: int
    reads_files = False

    def __len__(self) -> int:
        return len(self.texts)

    def fill(self, request: Any, positions: range) -> int:
        characters = 0
        for i in positions:
            characters += len(self.texts[i]) + (len(self.pairs[i]) if self.pairs else 0)
            if i > positions.start and characters > _MOST_CHARACTERS:
                break
            request.texts.append(self.texts[i])
            if self.pairs:
                request.pairs.append(self.pairs[i])
        return len(request.texts)
