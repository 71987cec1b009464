"""The client for asyncio.

Ops, models, texts and images run on gRPC's own asyncio channels. The calls that manage a server,
some of which read and write files, are the blocking client's, on a thread.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import grpc
import grpc.aio

from . import _wire
from ._backoff import Backoff
from ._client import Client
from ._connection import Cancellation, Terms, cancellation
from ._endpoint import Tls
from ._errors import CancelledError, KilnError, UnavailableError, from_grpc
from ._image import ImageCaller
from ._models import TensorInfo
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
from ._training import TrainingRun

P = ParamSpec("P")
T = TypeVar("T")
B = TypeVar("B")
Later = Coroutine[Any, Any, T]
_TextCaller = TextCaller[
    Later[Embeddings],
    Later[SparseEmbedding],
    Later[Results[SparseVector]],
    Later[Results[Array]],
    Later[Results[Ranked]],
    Later[Results[Label]],
    Later[Results[list[Label]]],
    Later[Results[Entity]],
    Later[Results[list[Entity]]],
    Later[Results[Answer]],
    Later[Results[list[Answer]]],
    Later[Results[Token]],
    Later[Results[list[Token]]],
]
_ImageCaller = ImageCaller[Later[Embeddings], Later[Results[Label]], Later[Results[list[Label]]]]


async def _on_thread(work: Callable[[], T]) -> T:
    """Cancelling this cancels the call that `work` is making."""
    watcher = Cancellation()

    def watched() -> T:
        cancellation.set(watcher)
        return work()

    try:
        return await asyncio.to_thread(watched)
    finally:
        watcher.cancel()


class _Wrapper(Generic[B]):
    _blocking: B


def _awaitable(
    method: Callable[Concatenate[B, P], T],
) -> Callable[Concatenate[_Wrapper[B], P], Later[T]]:
    @functools.wraps(method)
    async def wrapper(self: _Wrapper[B], /, *arguments: P.args, **options: P.kwargs) -> T:
        return await _on_thread(lambda: method(self._blocking, *arguments, **options))

    return wrapper


class AsyncTrainingRun(_Wrapper[TrainingRun]):
    """A TrainingRun whose calls are awaited. A step that is cancelled may have been taken."""

    def __init__(self, run: TrainingRun) -> None:
        self._blocking = run
        self.model = run.model
        self.id = run.id
        self.config = run.config
        self.parameters: dict[str, TensorInfo] = run.parameters

    @property
    def step(self) -> int:
        return self._blocking.step

    @property
    def base_version(self) -> int:
        return self._blocking.base_version

    @property
    def base_step(self) -> int:
        return self._blocking.base_step

    step_gradients = _awaitable(TrainingRun.step_gradients)
    step_norm = _awaitable(TrainingRun.step_norm)
    publish = _awaitable(TrainingRun.publish)
    get = _awaitable(TrainingRun.get)
    stop = _awaitable(TrainingRun.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _on_thread(self._blocking.__exit__)


def _with_async_run(
    method: Callable[Concatenate[Client, P], TrainingRun],
) -> Callable[Concatenate[Client, P], AsyncTrainingRun]:
    @functools.wraps(method)
    def wrapper(client: Client, /, *arguments: P.args, **options: P.kwargs) -> AsyncTrainingRun:
        return AsyncTrainingRun(method(client, *arguments, **options))

    return wrapper


class AsyncStream(Caller[Later[OpOutput], Later[Result]]):
    """A Stream whose requests are awaited. Gather them, or make them tasks, to overlap them."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        # The requests that wait for their model's description, and so are not on the stream yet.
        self._preparing: set[asyncio.Future[Any]] = set()

    async def _run(self, request: Request) -> object:
        if request.question() is None:
            future = self._stream._run(request)
        else:
            preparing = asyncio.create_task(asyncio.to_thread(self._stream._run, request))
            self._preparing.add(preparing)
            preparing.add_done_callback(self._preparing.discard)
            future = await preparing
        return await asyncio.wrap_future(future)

    def cancel(self) -> None:
        """Ends it now. The unanswered requests fail with kiln_client.CancelledError."""
        self._stream.cancel()
        self._preparing.clear()

    async def close(self) -> None:
        """Takes no more requests, and waits for the answers to those so far."""
        # Lets tasks that were created but have not started make their requests first.
        await asyncio.sleep(0)
        try:
            if self._preparing:
                await asyncio.wait(self._preparing)
            await asyncio.to_thread(self._stream.close)
        finally:
            self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.cancel()
        await self.close()


class AsyncClient(
    Caller[Later[OpOutput], Later[Result]], _TextCaller, _ImageCaller, _Wrapper[Client]
):
    """A Client whose calls are awaited. Cancelling a task cancels its call."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float | None = None,
        retry_overload: bool = True,
    ) -> None:
        """The arguments are Client's. It needs no running event loop."""
        self._blocking = Client(
            address, token=token, tls=tls, timeout=timeout, retry_overload=retry_overload
        )
        self._connection = self._blocking._connection
        self._loop: asyncio.AbstractEventLoop | None = None
        self._channels: list[Any] = []
        self._closing = asyncio.Event()

    async def close(self) -> None:
        """Cancels the calls in progress, and closes the connections."""
        self._closing.set()
        await asyncio.to_thread(self._blocking.close)
        for channel in self._channels:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # These three are Connection's methods of the same names, for asyncio.

    async def _send_on(self, channel: Any, path: str, request: bytes, terms: Terms) -> bytes:
        try:
            reply: bytes = await channel.unary_unary(path)(
                request,
                timeout=terms.deadline.left(),
                metadata=terms.metadata,
                wait_for_ready=terms.wait_for_ready,
            )
            return reply
        except grpc.RpcError as error:
            raise from_grpc(error) from None
        except asyncio.CancelledError:
            # gRPC raises this in a call whose channel closes, though its task is not cancelled.
            task = asyncio.current_task()
            if self._connection.closed and task and not task.cancelling():
                raise CancelledError("the client is closed") from None
            raise

    async def _send(self, path: str, request: bytes, terms: Terms) -> bytes:
        endpoint = self._connection.endpoint
        # A channel or an event belongs to one loop.
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._channels = [endpoint.open(route, api=grpc.aio) for route in endpoint.routes]
            self._closing = asyncio.Event()
            self._loop = loop
        *preferred, last = self._channels
        for channel in preferred:
            with suppress(UnavailableError):
                return await self._send_on(channel, path, request, terms)
        return await self._send_on(last, path, request, terms)

    async def _send_retrying(
        self, path: str, request: bytes, terms: Terms, backoff: Backoff
    ) -> bytes:
        while True:
            try:
                return await self._send(path, request, terms)
            except KilnError as failure:
                pause = backoff.pause_after(failure)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._closing.wait()
            if self._closing.is_set() or self._connection.closed:
                raise CancelledError("the client is closed")

    async def _run(self, request: Request) -> object:
        terms = self._connection.terms(request.timeout, request.wait_for_ready, request.traceparent)
        backoff = self._connection.backoff(terms)
        answer = None
        if (question := request.question()) is not None:
            answer = await self._send_retrying(DESCRIBE, question, terms, backoff)
        message = _wire.join(request.encode(answer))
        reply = await self._send_retrying(request.path, message, terms, backoff)
        backoff.succeeded()
        return request.decode(reply)

    async def _run_task(self, call: TaskCall) -> object:
        terms = self._connection.terms(call.timeout, call.wait_for_ready, call.traceparent)

        async def next_request() -> bytes | None:
            if call.inputs.reads_files:
                return await asyncio.to_thread(call.next_request)
            return call.next_request()

        while (request := await next_request()) is not None:
            terms.deadline.check()
            backoff = self._connection.backoff(terms)
            try:
                reply = await self._send_retrying(call.path, request, terms, backoff)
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
    ) -> AsyncStream:
        """Opens a stream. `timeout` is for the whole of it, and by default there is none."""
        return AsyncStream(
            self._blocking.stream(
                traceparent=traceparent, timeout=timeout, wait_for_ready=wait_for_ready
            )
        )

    ready = _awaitable(Client.ready)
    models = _awaitable(Client.models)
    describe = _awaitable(Client.describe)
    load = _awaitable(Client.load)
    unload = _awaitable(Client.unload)
    upload = _awaitable(Client.upload)
    export = _awaitable(Client.export)
    train = _awaitable(_with_async_run(Client.train))
    find_run = _awaitable(_with_async_run(Client.find_run))
