"""One call of kiln.v1.Text, as the requests that its texts need. It does no I/O."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from . import _wire
from ._errors import InvalidArgumentError, KilnError, NotFoundError, ResourceExhaustedError, warn

# What one request holds, unless one text is larger. The C++ client has the same bounds.
_MOST_TEXTS = 256
_MOST_CHARACTERS = 1 << 20
# How the server names a text of a request.
_POSITION = re.compile(r"\b(texts|pairs)\[(\d+)\]")


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        hint = "; decode it first" if isinstance(text, bytes | bytearray) else ""
        raise InvalidArgumentError(
            f"{name} must be a str, but is the {type(text).__name__} {reprlib.repr(text)}{hint}"
        )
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
class _Answered:
    """What the responses so far come to."""

    texts: int = 0
    items: list[Any] = field(default_factory=list)
    # None before the first response.
    version: int | None = None
    model: str = ""
    tokens: int = 0
    truncated: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class TextCall:
    """Send each next_request(), and give its outcome to take() or recover(). Then read result()."""

    # Such as "Embed".
    method: str
    # The message without its texts.
    header: Any
    texts: list[str]
    # Empty, or one for each text.
    pairs: list[str]
    # A response's items, given the position of its first text.
    read: Callable[[Any, int], Iterable[Any]]
    # The call's result, from all items and the attributes of a Report.
    finish: Callable[[list[Any], dict[str, Any]], object]
    progress: Callable[[int, int], object] | None
    traceparent: str | None
    timeout: float | None
    wait_for_ready: bool

    def __post_init__(self) -> None:
        self._answered = _Answered()
        self._most_texts = _MOST_TEXTS
        # The number of texts in the request that is on its way.
        self._sent = 0
        self._may_restart = not self.header.options.HasField("version")

    @property
    def path(self) -> str:
        return f"/kiln.v1.Text/{self.method}"

    def next_request(self) -> bytes | None:
        """None once every text has been answered."""
        answered = self._answered
        request = type(self.header)()
        request.CopyFrom(self.header)
        if answered.version is not None:
            if answered.texts == len(self.texts):
                return None
            request.model, request.options.version = answered.model, answered.version
        first, characters = answered.texts, 0
        for i in range(first, min(first + self._most_texts, len(self.texts))):
            characters += len(self.texts[i]) + (len(self.pairs[i]) if self.pairs else 0)
            if i > first and characters > _MOST_CHARACTERS:
                break
            request.texts.append(self.texts[i])
            if self.pairs:
                request.pairs.append(self.pairs[i])
        self._sent = len(request.texts)
        return bytes(request.SerializeToString())

    def take(self, reply: bytes) -> None:
        response = _wire.message_class(f"{self.method}Response").FromString(reply)
        answered, report = self._answered, response.report
        answered.items += self.read(response, answered.texts)
        answered.model, answered.version = report.model, report.version
        answered.tokens += report.tokens
        answered.truncated += (answered.texts + i for i in report.truncated)
        answered.warnings += map(self._renumbered, report.warnings)
        answered.texts += self._sent
        if self.progress:
            self.progress(answered.texts, len(self.texts))

    def recover(self, failure: KilnError) -> None:
        """Raises the call's error, unless other requests may succeed."""
        too_large = isinstance(failure, ResourceExhaustedError) and failure.retry_after is None
        if too_large and self._sent > 1:
            self._most_texts = self._sent // 2
        elif isinstance(failure, NotFoundError) and self._answered.texts and self._may_restart:
            # The version was replaced part way, and results of two versions must not be mixed.
            self._answered, self._may_restart = _Answered(), False
        else:
            failure.args = (self._renumbered(str(failure)),)
            raise failure

    def result(self) -> object:
        answered = self._answered
        warnings = tuple(dict.fromkeys(answered.warnings))
        for warning in warnings:
            warn(warning)
        report = {
            "model": answered.model,
            "version": answered.version,
            "tokens": answered.tokens,
            "truncated": tuple(answered.truncated),
            "warnings": warnings,
        }
        return self.finish(answered.items, report)

    def _renumbered(self, message: str) -> str:
        """With positions among the caller's texts, in place of those in the request."""
        return _POSITION.sub(lambda at: f"{at[1]}[{int(at[2]) + self._answered.texts}]", message)
