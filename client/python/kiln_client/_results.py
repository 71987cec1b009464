"""What the calls that take texts or images return.

Positions in a text count as Python's strings do.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


class Report:
    """What every result says of the call that it came from."""

    # The model and the version that answered.
    model: str
    version: int
    # The tokens that the model read, special ones included. 0 for images.
    tokens: int
    # The positions of the texts that were cut, in ascending order.
    truncated: tuple[int, ...]
    # Reasons to doubt the result.
    warnings: tuple[str, ...]


class Results(list[T], Report):
    """A list with a Report."""

    @classmethod
    def _of(cls, items: Iterable[T], report: dict[str, Any]) -> Self:
        results = cls(items)
        vars(results).update(report)
        return results


class Embeddings(np.ndarray[Any, np.dtype[np.float32]], Report):
    """An array of float32 with a Report. Indexing it or computing with it gives a plain array."""

    def __array_finalize__(self, source: Any) -> None:
        vars(self).update(getattr(source, "__dict__", {}))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # An operation in place passes the array itself.
        if array is self:
            return self
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy's own pickle leaves a subclass's attributes out.
        return self._of, (np.asarray(self), vars(self))

    @classmethod
    def _of(cls, array: Any, report: dict[str, Any]) -> Self:
        embeddings: Self = array.view(cls)
        vars(embeddings).update(report)
        return embeddings


@dataclass(eq=False)
class SparseVector:
    """The values of a vector that are not 0."""

    # Token ids, in ascending order.
    indices: NDArray[np.int32]
    values: NDArray[np.float32]


class SparseEmbedding(SparseVector, Report):
    """A SparseVector with a Report."""

    @classmethod
    def _of(cls, vector: SparseVector, report: dict[str, Any]) -> Self:
        embedding = cls(vector.indices, vector.values)
        vars(embedding).update(report)
        return embedding


@dataclass(frozen=True, slots=True)
class Ranked:
    # The text's position among those that were given.
    index: int
    score: float
    text: str


@dataclass(frozen=True, slots=True)
class Label:
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Entity:
    label: str
    score: float
    # The part [start:end] of the text that it was found in, counting the prompt.
    text: str
    start: int
    end: int
    # The entity as the tokenizer spells it.
    word: str
    # The position of its first token, counting special tokens.
    token: int


@dataclass(frozen=True, slots=True)
class Answer:
    # The part [start:end] of the passage. If it is empty, the passage has no answer.
    text: str
    score: float
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    # Its entry in the vocabulary.
    spelling: str
    type_id: int
    # Where it is in its text, counting the prompt. None for a special token that was added.
    start: int | None
    end: int | None


# Texts and images have these replies in common. Each reader is a TaskCall's `read`.


def read_vectors(response: Any, _: int) -> list[NDArray[np.float32]]:
    return [np.array(each.values, np.float32) for each in response.embeddings]


def read_labels(response: Any, _: int) -> list[list[Label]]:
    return [[Label(x.label, x.score) for x in each.labels] for each in response.results]


Finish = Callable[[list[Any], dict[str, Any]], object]


def as_rows(lone: bool, dimensions: int | None) -> Finish:
    """Makes an array with a row for each input, or the vector of a lone one."""

    def finish(rows: list[Any], report: dict[str, Any]) -> Embeddings:
        array = np.stack(rows) if rows else np.empty((0, dimensions or 0), np.float32)
        return Embeddings._of(array[0] if lone else array, report)

    return finish


def as_list(lone: bool, of_one: Callable[[Any, dict[str, Any]], object] = Results._of) -> Finish:
    """Makes a list with an item for each input, or what `of_one` makes of a lone one's item."""
    return lambda items, report: of_one(items[0], report) if lone else Results._of(items, report)
