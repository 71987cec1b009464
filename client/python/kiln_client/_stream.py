"""Many requests on one call, answered in the order asked."""

import copy
import threading
from collections import deque
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Self

import grpc

from . import _wire
from ._connection import Connection, Deadline
from ._errors import (
    CancelledError,
    DataLossError,
    InvalidArgumentError,
    KilnError,
    from_grpc,
    from_status,
)
from ._requests import DESCRIBE, Caller, OpOutput, Request
from ._tensors import Result


class Stream(Caller[Future[OpOutput], Future[Result]]):
    """Has a client's infer(), execute() and op methods, which here return a Future at once.

    A request that fails does not end the stream, and is not retried. A stream stays on one replica:
    if that stops, the unanswered requests and all later ones fail. Thread-safe. Close it, or use it
    in a `with`.
    """

    def __init__(
        self,
        connection: Connection,
        traceparent: str | None,
        timeout: float | None,
        wait_for_ready: bool,
    ) -> None:
        connection.deadline(None)
        self._connection = connection
        self._traceparent = traceparent
        self._wait_for_ready = wait_for_ready
        self._lock = threading.Lock()
        self._unsent: SimpleQueue[bytes | None] = SimpleQueue()
        self._unanswered: deque[tuple[Request, Future[Any]]] = deque()
        # Why it takes no more requests.
        self._end: KilnError | None = None
        self._call = connection.balanced[-1].stream_stream("/kiln.v1.Inference/Stream")(
            iter(self._unsent.get, None),
            Deadline(timeout).left(),
            connection.endpoint.traced(traceparent),
            wait_for_ready=wait_for_ready,
        )
        self._reader = threading.Thread(target=self._read, name="kiln-stream", daemon=True)
        self._reader.start()

    def _run(self, request: Request) -> Future[Any]:
        future: Future[Any] = Future()
        # A request cannot be withdrawn once it is sent, so its future cannot be cancelled.
        future.set_running_or_notify_cancel()
        try:
            self._send(request, future)
        except KilnError as error:
            future.set_exception(error)
        return future

    def _send(self, request: Request, future: Future[Any]) -> None:
        if request.timeout is not None or request.wait_for_ready or request.traceparent:
            raise InvalidArgumentError(
                "give traceparent, timeout and wait_for_ready to the stream as a whole"
            )
        answer = None
        if (question := request.question()) is not None:
            terms = self._connection.terms(None, self._wait_for_ready, self._traceparent)
            answer = self._connection.send(DESCRIBE, question, terms)
        number = _wire.field_number("StreamRequest", request.method.lower())
        message = _wire.join(_wire.delimited(number, request.encode(answer)))
        request.inputs = []
        with self._lock:
            if self._end:
                raise copy.copy(self._end)
            self._unanswered.append((request, future))
            self._unsent.put(message)

    def _answer(self, reply: bytes) -> None:
        request, future = self._unanswered.popleft()
        try:
            status, responses = _wire.parse("StreamResponse", reply, "execute", "infer")
            if status.code:
                delay = status.retry_after_ms if status.HasField("retry_after_ms") else -1
                raise from_status(status.code, status.message, delay)
            outcome = request.decode(responses[-1] if responses else b"")
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(outcome)

    def _read(self) -> None:
        end: KilnError = DataLossError("the server ended the stream without answering")
        try:
            for reply in self._call:
                if not self._unanswered:
                    end = DataLossError("the server sent a reply that nothing asked for")
                    break
                self._answer(reply)
        except grpc.RpcError as error:
            end = from_grpc(error)
        self._call.cancel()
        self._refuse_more(end)
        while self._unanswered:
            self._unanswered.popleft()[1].set_exception(copy.copy(end))

    def _refuse_more(self, reason: KilnError) -> None:
        with self._lock:
            self._end = self._end or reason
            self._unsent.put(None)

    def cancel(self) -> None:
        """Ends it now. The unanswered requests fail with CancelledError."""
        self._call.cancel()

    def close(self) -> None:
        """Takes no more requests, and waits for the answers to those so far."""
        self._refuse_more(CancelledError("the stream is closed"))
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.cancel()
        self.close()
