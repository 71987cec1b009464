"""The blocking client."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from google.protobuf import wrappers_pb2
from numpy.typing import ArrayLike

from . import _transfer, _wire
from ._connection import HEALTH, POLL_SECONDS, Connection, Deadline, Replica, cancellation
from ._endpoint import Endpoint, Tls
from ._errors import DeadlineExceededError, InvalidArgumentError, KilnError, UnavailableError
from ._image import ImageCaller
from ._models import Description, Exported, ModelSummary, Uploaded
from ._requests import DESCRIBE, Caller, OpOutput, Request
from ._results import (
    Answer,
    Embeddings,
    Entity,
    Label,
    Ranked,
    Results,
    SparseEmbedding,
    SparseVector,
    Token,
)
from ._stream import Stream
from ._task_call import TaskCall
from ._tensors import Array, Result
from ._text import TextCaller
from ._training import Config, TrainingRun, start_request
from ._transfer import FilePath, Progress

_SERVING = 1

_TextCaller = TextCaller[
    Embeddings,
    SparseEmbedding,
    Results[SparseVector],
    Results[Array],
    Results[Ranked],
    Results[Label],
    Results[list[Label]],
    Results[Entity],
    Results[list[Entity]],
    Results[Answer],
    Results[list[Answer]],
    Results[Token],
    Results[list[Token]],
]
_ImageCaller = ImageCaller[Embeddings, Results[Label], Results[list[Label]]]


class Client(Caller[OpOutput, Result], _TextCaller, _ImageCaller):
    """Calls a Kiln server, or the replicas that share its name. Thread-safe.

    An op's method returns its output as an array or, if there are several, a Result. Every call
    takes `timeout` and `wait_for_ready`, as execute() does. A failure is a KilnError.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float | None = None,
        retry_overload: bool = True,
    ) -> None:
        """Does not wait for the server.

        address: HOST:PORT, unix:PATH or any other gRPC target. Default: $KILN_ADDRESS, or else
            127.0.0.1:9000.
        token: Sent with every call. White space around it is ignored.
        tls: True trusts the system's authorities. Without TLS, the network sees the token.
        timeout: The seconds that a call without a timeout of its own may take. Default: no limit.
        retry_overload: Whether to retry an op, a model, texts or images that are refused for
            overload, for up to 2 s and within a budget that the client's calls share.
        """
        if address is None:
            address = os.environ.get("KILN_ADDRESS") or "127.0.0.1:9000"
        self._connection = Connection(Endpoint(address, token, tls), timeout, retry_overload)

    def close(self) -> None:
        """Cancels the calls in progress, and closes the connections."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, request: Request) -> object:
        terms = self._connection.terms(request.timeout, request.wait_for_ready, request.traceparent)
        backoff = self._connection.backoff(terms)
        answer = None
        if (question := request.question()) is not None:
            answer = self._connection.send_retrying(DESCRIBE, question, terms, backoff)
        message = _wire.join(request.encode(answer))
        reply = self._connection.send_retrying(request.path, message, terms, backoff)
        backoff.succeeded()
        return request.decode(reply)

    def _run_task(self, call: TaskCall) -> object:
        terms = self._connection.terms(call.timeout, call.wait_for_ready, call.traceparent)
        while (request := call.next_request()) is not None:
            terms.deadline.check()
            backoff = self._connection.backoff(terms)
            try:
                reply = self._connection.send_retrying(call.path, request, terms, backoff)
            except KilnError as failure:
                call.recover(failure)
            else:
                backoff.succeeded()
                call.take(reply)
        return call.result()

    def stream(
        self,
        *,
        traceparent: str | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> Stream:
        """Opens a stream. `timeout` is for the whole of it, and by default there is none."""
        return Stream(self._connection, traceparent, timeout, wait_for_ready)

    def ready(self, *, timeout: float | None = None, wait_for_ready: bool = False) -> bool:
        """Whether a replica is ready or, with `wait_for_ready`, becomes so within the timeout."""
        terms = self._connection.terms(timeout, wait=False)
        watcher = cancellation.get()
        while True:
            try:
                reply = self._connection.send(HEALTH, b"", terms)
                # It has the wire format of grpc.health.v1's reply.
                if wrappers_pb2.Int32Value.FromString(reply).value == _SERVING:
                    return True
            except (UnavailableError, DeadlineExceededError):
                pass
            if not (wait_for_ready and terms.deadline.allows(POLL_SECONDS)) or (
                watcher and watcher.cancelled
            ):
                return False
            time.sleep(POLL_SECONDS)

    # The calls below stay on one replica for as long as it answers, so that each sees the effect of
    # the one before.

    def _pin(self, timeout: float | None, wait: bool) -> tuple[Replica, Deadline]:
        deadline = self._connection.deadline(timeout)
        return self._connection.pinned(deadline, wait), deadline

    def _call(self, name: str, timeout: float | None, wait: bool, /, **fields: object) -> Any:
        replica, deadline = self._pin(timeout, wait)
        return replica.call(f"Models/{name}", deadline, wait, **fields)

    def models(
        self, *, timeout: float | None = None, wait_for_ready: bool = False
    ) -> list[ModelSummary]:
        """Every version of every model, by name and then version."""
        return list(map(ModelSummary._of, self._call("List", timeout, wait_for_ready).models))

    def describe(
        self,
        model: str,
        *,
        version: int | None = None,
        plan: bool = False,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> Description:
        """A model's tensors, what it does with text and images and, with `plan`, its steps."""
        fields = {"model": model, "version": version, "plan": plan}
        return Description._of(self._call("Describe", timeout, wait_for_ready, **fields))

    # The rest need the admin token.

    def load(
        self,
        model: str,
        *,
        pin: Literal["newest", "all"] | int | Sequence[int] | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> list[ModelSummary]:
        """Reloads a model from its folder, and returns its versions.

        pin: Which versions serve from now on. Default: those that did.
        """
        chosen: dict[str, object] | None = None
        if isinstance(pin, str):
            if pin not in ("newest", "all"):
                raise InvalidArgumentError(f'pin is "newest", "all" or versions, not {pin!r}')
            chosen = {"all": pin == "all"}
        elif pin is not None:
            chosen = {"versions": pin if isinstance(pin, Iterable) else [pin]}
        response = self._call("Load", timeout, wait_for_ready, model=model, pin=chosen)
        return list(map(ModelSummary._of, response.models))

    def unload(
        self, model: str, *, timeout: float | None = None, wait_for_ready: bool = False
    ) -> None:
        """Stops serving a model. Its files stay."""
        self._call("Unload", timeout, wait_for_ready, model=model)

    def upload(
        self,
        model: str,
        paths: FilePath | Iterable[FilePath],
        *,
        version: int | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> Uploaded:
        """Sends a version's folder, or its record and manifest, and serves it.

        version: Default: the next.
        progress: Called on another thread with the bytes so far and the total.
        """
        files = list(_transfer.files_at(paths))
        replica, deadline = self._pin(timeout, wait_for_ready)
        options = replica.options(deadline, wait_for_ready)
        header: dict[str, object] = {"model": model, "version": version}
        return _transfer.upload(replica.channel, options, header, files, progress)

    def export(
        self,
        model: str,
        folder: FilePath,
        *,
        version: int | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> Exported:
        """Writes a version's files into `folder`, once all have arrived. It replaces none."""
        replica, deadline = self._pin(timeout, wait_for_ready)
        options = replica.options(deadline, wait_for_ready)
        fields: dict[str, object] = {"model": model, "version": version}
        return _transfer.export(replica.channel, options, fields, Path(folder), progress)

    def train(
        self,
        model: str,
        *,
        parameters: str | Iterable[str] = (),
        config: Config | None = None,
        version: int | None = None,
        optimizer: FilePath | bytes | None = None,
        fresh: bool = False,
        states: Mapping[str, tuple[int, ArrayLike | None]] | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
    ) -> TrainingRun:
        """Starts to tune a model with AdaGrad. By default it resumes from the newest version.

        parameters: Patterns for their paths, such as "*.norm.*". Default: all.
        config: Burn's AdaGradConfig, as its JSON file or a dict. Default: the version's, or Burn's.
        optimizer: An optimizer's record to resume from, as a file or its content.
        fresh: Starts without any state instead.
        states: A time and a sum by path, which replace those of their parameters.
        """
        request = start_request(model, version, config, parameters, optimizer, fresh, states or {})
        replica, deadline = self._pin(timeout, wait_for_ready)
        run = TrainingRun(self._connection, replica, model)
        run._start(request, deadline, wait_for_ready)
        return run

    def find_run(
        self, model: str, *, timeout: float | None = None, wait_for_ready: bool = False
    ) -> TrainingRun:
        """The run that a model has already, on whichever replica."""
        replica, deadline = self._pin(timeout, wait_for_ready)
        run = TrainingRun(self._connection, replica, model)
        run.get(sums=False, timeout=deadline.left())
        return run
