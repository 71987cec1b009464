"""The methods that take text, which both clients share."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, TypeVar, Unpack, cast, overload

import numpy as np

from ._errors import InvalidArgumentError
from ._results import (
    Answer,
    Embeddings,
    Entity,
    Finish,
    Ranked,
    Results,
    SparseEmbedding,
    SparseVector,
    Token,
    as_list,
    as_rows,
    read_labels,
    read_vectors,
)
from ._task_call import TaskCall, TaskCaller, TaskOptions, make_header, refuse_unknown
from ._text_inputs import MOST_TEXTS, MOST_TEXTS_BY_TOKEN, TextInputs, checked_text, checked_texts

Texts = str | Iterable[str]
Scores = Literal["raw", "probabilities"]
Aggregation = Literal["none", "simple", "first", "average", "max"]


class TextOptions(TaskOptions, total=False):
    """What every call that takes text accepts. TextCaller.embed() describes them."""

    prompt_name: str | None
    prompt: str | None
    truncate: bool | None
    cut_side: Literal["left", "right"] | None
    max_tokens: int | None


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


def _token(message: Any) -> Token:
    span = (message.span.start, message.span.end) if message.HasField("span") else (None, None)
    return Token(message.id, message.spelling, message.type_id, *span)


# What the methods return: plain, or to be awaited. A "Many" is for a sequence of texts.
Vectors = TypeVar("Vectors", covariant=True)
Sparse = TypeVar("Sparse", covariant=True)
ManySparse = TypeVar("ManySparse", covariant=True)
Matrices = TypeVar("Matrices", covariant=True)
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
    TaskCaller,
    Generic[
        Vectors,
        Sparse,
        ManySparse,
        Matrices,
        Ranking,
        Labels,
        ManyLabels,
        Entities,
        ManyEntities,
        Answers,
        ManyAnswers,
        Tokens,
        ManyTokens,
    ],
):
    """Each method takes a str, or any number of them, which one version of the model answers."""

    def _text(
        self,
        method: str,
        texts: list[str],
        fields: dict[str, Any],
        options: TextOptions,
        read: Callable[[Any, int], Iterable[Any]],
        finish: Finish,
        pairs: Texts | None = None,
    ) -> Any:
        function = re.sub(r"\B(?=[A-Z])", "_", method).lower()
        refuse_unknown(function, options, TextOptions.__optional_keys__)
        if options.get("prompt") is not None and options.get("prompt_name") is not None:
            raise InvalidArgumentError("give prompt or prompt_name, not both")
        seconds = [] if pairs is None else checked_texts("pairs", pairs)
        if pairs is not None and len(seconds) != len(texts):
            raise InvalidArgumentError(f"there are {len(texts)} texts, but {len(seconds)} pairs")
        header = make_header(f"{method}Request", fields, options)
        most = MOST_TEXTS_BY_TOKEN if method == "EmbedTokens" else MOST_TEXTS
        inputs = TextInputs(texts, seconds, most)
        return self._run_task(TaskCall("Text", method, header, inputs, read, finish, options))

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
        fields = {"model": model, "dimensions": dimensions, "normalize": normalize}
        given = checked_texts("texts", texts)
        finish = as_rows(isinstance(texts, str), dimensions)
        return cast(Vectors, self._text("Embed", given, fields, options, read_vectors, finish))

    @overload
    def embed_sparse(self, model: str, texts: str, **options: Unpack[TextOptions]) -> Sparse: ...

    @overload
    def embed_sparse(
        self, model: str, texts: Iterable[str], **options: Unpack[TextOptions]
    ) -> ManySparse: ...

    def embed_sparse(self, model: str, texts: Texts, **options: Unpack[TextOptions]) -> Any:
        """A weight for each token id that bears on each text, or on a lone str, as SPLADE gives.

        The options are those that embed() lists for every call.
        """

        def read(response: Any, _: int) -> list[SparseVector]:
            return [
                SparseVector(np.array(each.indices, np.int32), np.array(each.values, np.float32))
                for each in response.embeddings
            ]

        given = checked_texts("texts", texts)
        finish = as_list(isinstance(texts, str), SparseEmbedding._of)
        return self._text("EmbedSparse", given, {"model": model}, options, read, finish)

    @overload
    def embed_tokens(self, model: str, texts: str, **options: Unpack[TextOptions]) -> Vectors: ...

    @overload
    def embed_tokens(
        self, model: str, texts: Iterable[str], **options: Unpack[TextOptions]
    ) -> Matrices: ...

    def embed_tokens(self, model: str, texts: Texts, **options: Unpack[TextOptions]) -> Any:
        """For each text, or for a lone str, an array with a row for each token, before pooling.

        The rows include the special tokens and the prompt's. The options are those that embed()
        lists for every call.
        """

        def read(response: Any, _: int) -> list[Any]:
            return [
                np.array(each.values, np.float32).reshape(-1 if each.width else 0, each.width)
                for each in response.embeddings
            ]

        given = checked_texts("texts", texts)
        finish = as_list(isinstance(texts, str), Embeddings._of)
        return self._text("EmbedTokens", given, {"model": model}, options, read, finish)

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
            return Results._of(ranked[:top_k], report)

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
        fields = {"model": model, "top_k": top_k, "scores": scores}
        given = checked_texts("texts", texts)
        finish = as_list(isinstance(texts, str))
        return self._text("Classify", given, fields, options, read_labels, finish, pairs)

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
        return self._text("Tag", given, fields, options, read, as_list(isinstance(texts, str)))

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
        return self._text("Answer", given, fields, options, read, as_list(isinstance(texts, str)))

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
        finish = as_list(isinstance(texts, str))
        return self._text("Tokenize", given, fields, options, read, finish, pairs)
