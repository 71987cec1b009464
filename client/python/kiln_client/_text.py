"""The methods that take text, which both clients share."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np

from . import _wire
from ._errors import InvalidArgumentError
from ._text_call import TextCall, checked_text, checked_texts
from ._text_results import Answer, Embeddings, Entity, Label, Ranked, Results, Token

Texts = str | Iterable[str]
Scores = Literal["raw", "probabilities"]
Aggregation = Literal["none", "simple", "first", "average", "max"]


class TextOptions(TypedDict, total=False):
    """What every call that takes text accepts. TextCaller.embed() describes them."""

    prompt_name: str | None
    prompt: str | None
    truncate: bool | None
    cut_side: Literal["left", "right"] | None
    max_tokens: int | None
    version: int | None
    progress: Callable[[int, int], object] | None
    id: str
    traceparent: str | None
    timeout: float | None
    wait_for_ready: bool


class ClassifyOptions(TextOptions, total=False):
    pairs: Texts | None
    top_k: int | None
    scores: Scores | None


class TagOptions(TextOptions, total=False):
    aggregation: Aggregation
    keep_outside: bool


class AnswerOptions(TextOptions, total=False):
    top_k: int | None
    max_answer_tokens: int | None
    allow_no_answer: bool


class TokenizeOptions(TextOptions, total=False):
    pairs: Texts | None
    add_special_tokens: bool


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


def _listed(items: Iterable[Any], report: dict[str, Any]) -> Results[Any]:
    results = Results(items)
    vars(results).update(report)
    return results


def _for_each_text(texts: Texts) -> Callable[[list[Any], dict[str, Any]], Results[Any]]:
    """A list for each text, or the one list of a lone str."""
    return lambda lists, report: _listed(lists[0] if isinstance(texts, str) else lists, report)


def _token(message: Any) -> Token:
    span = (message.span.start, message.span.end) if message.HasField("span") else (None, None)
    return Token(message.id, message.spelling, message.type_id, *span)


# What the methods return: plain, or to be awaited. A "Many" is for a sequence of texts.
Vectors = TypeVar("Vectors", covariant=True)
Ranking = TypeVar("Ranking", covariant=True)
Labels = TypeVar("Labels", covariant=True)
ManyLabels = TypeVar("ManyLabels", covariant=True)
Entities = TypeVar("Entities", covariant=True)
ManyEntities = TypeVar("ManyEntities", covariant=True)
Answers = TypeVar("Answers", covariant=True)
ManyAnswers = TypeVar("ManyAnswers", covariant=True)
Tokens = TypeVar("Tokens", covariant=True)
ManyTokens = TypeVar("ManyTokens", covariant=True)


class TextCaller(
    Generic[
        Vectors,
        Ranking,
        Labels,
        ManyLabels,
        Entities,
        ManyEntities,
        Answers,
        ManyAnswers,
        Tokens,
        ManyTokens,
    ]
):
    """Each method takes a str, or any number of them, which one version of the model answers."""

    def _run_text(self, call: TextCall) -> object:
        raise NotImplementedError

    def _text(
        self,
        method: str,
        texts: list[str],
        fields: dict[str, Any],
        options: TextOptions,
        read: Callable[[Any, int], Iterable[Any]],
        finish: Callable[[list[Any], dict[str, Any]], object],
        pairs: Texts | None = None,
    ) -> Any:
        if unknown := options.keys() - TextOptions.__optional_keys__:
            raise TypeError(
                f"{method.lower()}() got an unexpected keyword argument {min(unknown)!r}"
            )
        if options.get("prompt") is not None and options.get("prompt_name") is not None:
            raise InvalidArgumentError("give prompt or prompt_name, not both")
        seconds = [] if pairs is None else checked_texts("pairs", pairs)
        if pairs is not None and len(seconds) != len(texts):
            raise InvalidArgumentError(f"there are {len(texts)} texts, but {len(seconds)} pairs")
        header = _wire.message_class(f"{method}Request")()
        _set_fields(header, fields)
        sent = header.options.DESCRIPTOR.fields_by_name
        _set_fields(header.options, {name: each for name, each in options.items() if name in sent})
        call = TextCall(
            method,
            header,
            texts,
            seconds,
            read,
            finish,
            options.get("progress"),
            options.get("traceparent"),
            options.get("timeout"),
            options.get("wait_for_ready", False),
        )
        return self._run_text(call)

    def embed(
        self,
        model: str,
        texts: Texts,
        *,
        dimensions: int | None = None,
        normalize: bool = False,
        **options: Unpack[TextOptions],
    ) -> Vectors:
        """An array with a row for each text, or the vector of a lone str.

        dimensions: Keeps the first values of each vector.
        normalize: Then scales it to length 1. A model that normalizes does so either way.

        Every call that takes text has these options:

        prompt_name: One of the model's prompts, to put before each text. Default: the model's.
        prompt: The prefix itself. It may be empty.
        truncate: If False, a text past the limit fails the call. Default: it is cut.
        cut_side: The end that is cut. Default: the model's.
        max_tokens: A lower limit than the model's.
        version: Default: the newest.
        progress: Called after each request, with the texts that are done and their total.
        id, traceparent: Shown in the server's log.
        timeout: Seconds for the whole call, however many requests it takes. Default: the client's.
        wait_for_ready: Whether to wait for a server that cannot be reached, instead of failing.
        """

        def read(response: Any, _: int) -> list[Any]:
            return [np.array(each.values, np.float32) for each in response.embeddings]

        def finish(rows: list[Any], report: dict[str, Any]) -> Embeddings:
            array = np.stack(rows) if rows else np.empty((0, dimensions or 0), np.float32)
            return Embeddings._of(array[0] if isinstance(texts, str) else array, report)

        fields = {"model": model, "dimensions": dimensions, "normalize": normalize}
        given = checked_texts("texts", texts)
        return cast(Vectors, self._text("Embed", given, fields, options, read, finish))

    def rerank(
        self,
        model: str,
        query: str,
        texts: Texts,
        *,
        top_k: int | None = None,
        scores: Scores | None = None,
        **options: Unpack[TextOptions],
    ) -> Ranking:
        """The texts with their scores against `query`, the best first.

        top_k: Returns only the best. Default: all.
        scores: The logits, or numbers from 0 to 1. Default: as the model's own library gives.

        The options are those of embed(). A prompt goes before the query.
        """
        fields = {"model": model, "query": checked_text("query", query)}
        given = checked_texts("texts", texts)

        def read(response: Any, first: int) -> list[Ranked]:
            return [
                Ranked(first + each.index, each.score, given[first + each.index])
                for each in response.results
            ]

        def finish(ranked: list[Ranked], report: dict[str, Any]) -> Results[Ranked]:
            # The sort is stable, so equal scores stay in the server's order.
            ranked.sort(key=lambda each: math.inf if math.isnan(each.score) else -each.score)
            return _listed(ranked[:top_k], report)

        chosen = fields | {"top_k": top_k, "scores": scores}
        return cast(Ranking, self._text("Rerank", given, chosen, options, read, finish))

    @overload
    def classify(self, model: str, texts: str, **options: Unpack[ClassifyOptions]) -> Labels: ...

    @overload
    def classify(
        self, model: str, texts: Iterable[str], **options: Unpack[ClassifyOptions]
    ) -> ManyLabels: ...

    def classify(
        self,
        model: str,
        texts: Texts,
        *,
        pairs: Texts | None = None,
        top_k: int | None = None,
        scores: Scores | None = None,
        **options: Unpack[TextOptions],
    ) -> Any:
        """The labels of each text, or of a lone str, the best first.

        pairs: The second text of each pair.
        top_k, scores: As in rerank().

        The options are those of embed().
        """

        def read(response: Any, _: int) -> list[list[Label]]:
            return [[Label(x.label, x.score) for x in each.labels] for each in response.results]

        fields = {"model": model, "top_k": top_k, "scores": scores}
        given = checked_texts("texts", texts)
        return self._text("Classify", given, fields, options, read, _for_each_text(texts), pairs)

    @overload
    def tag(self, model: str, texts: str, **options: Unpack[TagOptions]) -> Entities: ...

    @overload
    def tag(
        self, model: str, texts: Iterable[str], **options: Unpack[TagOptions]
    ) -> ManyEntities: ...

    def tag(
        self,
        model: str,
        texts: Texts,
        *,
        aggregation: Aggregation = "simple",
        keep_outside: bool = False,
        **options: Unpack[TextOptions],
    ) -> Any:
        """The entities in each text, or in a lone str.

        aggregation: How tokens are joined into entities, as transformers' aggregation_strategy.
        keep_outside: Also returns what has the label "O".

        The options are those of embed().
        """

        def entity(x: Any) -> Entity:
            return Entity(x.label, x.score, x.span.text, x.span.start, x.span.end, x.word, x.token)

        def read(response: Any, _: int) -> list[list[Entity]]:
            return [list(map(entity, each.entities)) for each in response.results]

        fields = {"model": model, "aggregation": aggregation, "keep_outside": keep_outside}
        given = checked_texts("texts", texts)
        return self._text("Tag", given, fields, options, read, _for_each_text(texts))

    @overload
    def answer(
        self, model: str, question: str, texts: str, **options: Unpack[AnswerOptions]
    ) -> Answers: ...

    @overload
    def answer(
        self, model: str, question: str, texts: Iterable[str], **options: Unpack[AnswerOptions]
    ) -> ManyAnswers: ...

    def answer(
        self,
        model: str,
        question: str,
        texts: Texts,
        *,
        top_k: int | None = None,
        max_answer_tokens: int | None = None,
        allow_no_answer: bool = False,
        **options: Unpack[TextOptions],
    ) -> Any:
        """The answers to `question` in each passage, or in a lone str, the best first.

        top_k: The most answers for each passage. Default: 1.
        max_answer_tokens: Default: 15.
        allow_no_answer: Also scores the empty answer, which means that the passage has none.

        The options are those of embed(). A prompt goes before the question.
        """

        def read(response: Any, _: int) -> list[list[Answer]]:
            return [
                [Answer(x.span.text, x.score, x.span.start, x.span.end) for x in each.answers]
                for each in response.results
            ]

        fields = {
            "model": model,
            "question": checked_text("question", question),
            "top_k": top_k,
            "max_answer_tokens": max_answer_tokens,
            "allow_no_answer": allow_no_answer,
        }
        given = checked_texts("texts", texts)
        return self._text("Answer", given, fields, options, read, _for_each_text(texts))

    @overload
    def tokenize(self, model: str, texts: str, **options: Unpack[TokenizeOptions]) -> Tokens: ...

    @overload
    def tokenize(
        self, model: str, texts: Iterable[str], **options: Unpack[TokenizeOptions]
    ) -> ManyTokens: ...

    def tokenize(
        self,
        model: str,
        texts: Texts,
        *,
        pairs: Texts | None = None,
        add_special_tokens: bool = True,
        **options: Unpack[TextOptions],
    ) -> Any:
        """The tokens of each text, or of a lone str.

        pairs: The second text of each pair.

        The options are those of embed(), but a text is cut only with truncate=True.
        """

        def read(response: Any, _: int) -> list[list[Token]]:
            return [list(map(_token, each.tokens)) for each in response.results]

        fields = {"model": model, "add_special_tokens": add_special_tokens}
        given = checked_texts("texts", texts)
        return self._text("Tokenize", given, fields, options, read, _for_each_text(texts), pairs)
