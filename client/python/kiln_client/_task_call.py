"""One call that takes texts or images, as the requests that they need. It sends none itself."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

import numpy as np

from . import _wire
from ._errors import InvalidArgumentError, KilnError, NotFoundError, ResourceExhaustedError, warn
from ._results import Finish
from ._text_inputs import checked_text

# How the server names an input of a request.
_POSITION = re.compile(r"\b(texts|pairs|images)\[(\d+)\]")


class TaskOptions(TypedDict, total=False):
    """What every call that takes texts or images accepts. TextCaller.embed() describes them."""

    version: int | None
    progress: Callable[[int, int], object] | None
    id: str
    traceparent: str | None
    timeout: float | None
    wait_for_ready: bool


class Inputs(Protocol):
    """All of a call's texts or images."""

    # The most that one request holds.
    most: int
    # Whether fill() may block.
    reads_files: bool

    def __len__(self) -> int: ...

    def fill(self, request: Any, positions: range) -> int:
        """Adds the first of `positions`, and as many more as fit. Returns how many it added."""


def _set_fields(message: Any, fields: dict[str, Any]) -> None:
    """Leaves out those that are None. An enum's value is its name, in either letter case."""
    for name, given in fields.items():
        if given is None:
            continue
        value = given.item() if isinstance(given, np.generic) else given
        field = message.DESCRIPTOR.fields_by_name[name]
        if field.type == field.TYPE_STRING:
            checked_text(name, value)
        elif field.enum_type:
            numbers = {each.name.lower(): each.number for each in field.enum_type.values[1:]}
            if (value := numbers.get(str(value).lower())) is None:
                raise InvalidArgumentError(f"{name} is one of {list(numbers)}, not {given!r}")
        try:
            setattr(message, name, value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{name} cannot be {given!r}: {error}") from None


def make_header(name: str, fields: dict[str, Any], options: TaskOptions) -> Any:
    """The request of this name without its inputs, and with those of `options` that it holds."""
    header = _wire.message_class(name)()
    _set_fields(header, fields)
    sent = header.options.DESCRIPTOR.fields_by_name
    _set_fields(header.options, {name: each for name, each in options.items() if name in sent})
    return header


def refuse_unknown(function: str, options: TaskOptions, known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


@dataclass
class _Answered:
    """What the responses so far come to."""

    inputs: int = 0
    items: list[Any] = field(default_factory=list)
    # None before the first response.
    version: int | None = None
    model: str = ""
    tokens: int = 0
    truncated: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class TaskCall:
    """Send each next_request(), and give its outcome to take() or recover(). Then read result()."""

    # Such as "Text" and "Embed".
    service: str
    method: str
    # The message without its inputs.
    header: Any
    inputs: Inputs
    # A response's items, given the position of its first input.
    read: Callable[[Any, int], Iterable[Any]]
    # The call's result, from all items and the attributes of a Report.
    finish: Finish
    options: TaskOptions

    def __post_init__(self) -> None:
        self.path = f"/kiln.v1.{self.service}/{self.method}"
        self.timeout = self.options.get("timeout")
        self.wait_for_ready = self.options.get("wait_for_ready", False)
        self.traceparent = self.options.get("traceparent")
        self._answered = _Answered()
        self._most = self.inputs.most
        # The number of inputs in the request that is on its way.
        self._sent = 0
        self._may_restart = not self.header.options.HasField("version")

    def next_request(self) -> bytes | None:
        """None once every input has been answered."""
        answered = self._answered
        request = type(self.header)()
        request.CopyFrom(self.header)
        if answered.version is not None:
            if answered.inputs == len(self.inputs):
                return None
            request.model, request.options.version = answered.model, answered.version
        end = min(answered.inputs + self._most, len(self.inputs))
        self._sent = self.inputs.fill(request, range(answered.inputs, end))
        return bytes(request.SerializeToString())

    def take(self, reply: bytes) -> None:
        response = _wire.message_class(f"{self.method}Response").FromString(reply)
        answered, report = self._answered, response.report
        answered.items += self.read(response, answered.inputs)
        answered.model, answered.version = report.model, report.version
        answered.tokens += report.tokens
        answered.truncated += (answered.inputs + i for i in report.truncated)
        answered.warnings += map(self._renumbered, report.warnings)
        answered.inputs += self._sent
        if progress := self.options.get("progress"):
            progress(answered.inputs, len(self.inputs))

    def recover(self, failure: KilnError) -> None:
        """Raises the call's error, unless other requests may succeed."""
        too_large = isinstance(failure, ResourceExhaustedError) and failure.retry_after is None
        if too_large and self._sent > 1:
            self._most = self._sent // 2
        elif isinstance(failure, NotFoundError) and self._answered.inputs and self._may_restart:
            # The version was replaced part way, and results of two versions must not be mixed.
            self._answered, self._may_restart = _Answered(), False
        else:
            message = str(failure)
            if too_large and self._sent and self.service == "Image" and "images[" not in message:
                # The request was refused unread.
                message = f"images[0]: {message}"
            failure.args = (self._renumbered(message),)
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
        """With positions among the caller's inputs, in place of those in the request."""
        return _POSITION.sub(lambda at: f"{at[1]}[{int(at[2]) + self._answered.inputs}]", message)


class TaskCaller:
    def _run_task(self, call: TaskCall) -> object:
        raise NotImplementedError
