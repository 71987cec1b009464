"""Blocking calls: balanced over the replicas, or kept on one. Thread-safe."""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import grpc

from . import _wire
from ._backoff import Backoff, RetryBudget
from ._endpoint import ONE_REPLICA, Endpoint, Metadata
from ._errors import CancelledError, DeadlineExceededError, KilnError, UnavailableError, from_grpc

HEALTH = "/grpc.health.v1.Health/Check"
POLL_SECONDS = 0.05
_PROBE_SECONDS = 5.0
# Behind a load balancer that picks among 3 replicas at random, this many connections miss a given
# replica 1 time in 17,000.
_FRESH_CONNECTIONS = 24


class Deadline:
    """When a call must end, however many attempts it takes."""

    def __init__(self, timeout: float | None) -> None:
        self.end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        """The seconds left, or None if very many, since gRPC treats a huge timeout as expired."""
        seconds = max(self.end - time.monotonic(), 0)
        return None if seconds > 1e9 else seconds

    def check(self) -> None:
        """Raises if it has passed. gRPC would still send a request, which may succeed."""
        if not self.allows(0):
            raise DeadlineExceededError("Deadline Exceeded")

    def allows(self, seconds: float) -> bool:
        return time.monotonic() + seconds < self.end


@dataclass(frozen=True)
class Terms:
    """What all requests of one call share."""

    deadline: Deadline
    wait_for_ready: bool
    metadata: Metadata


class Cancellation:
    """Lets asyncio stop the blocking calls that a thread makes on its behalf."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.cancelled = False
        self._call: Any = None

    def watch(self, call: Any) -> None:
        with self._lock:
            self._call = call
            if self.cancelled:
                call.cancel()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            if self._call is not None:
                self._call.cancel()


cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


@contextmanager
def running(call: Any) -> Iterator[Any]:
    """Raises a call's failure as a KilnError. Leaving early, as on Ctrl-C, cancels it."""
    if watcher := cancellation.get():
        watcher.watch(call)
    try:
        yield call
    except grpc.RpcError as error:
        raise from_grpc(error) from None
    except grpc.FutureCancelledError:
        raise CancelledError("the call was cancelled") from None
    finally:
        call.cancel()


class Replica:
    """A channel that stays on one server."""

    def __init__(self, channel: Any, endpoint: Endpoint) -> None:
        self.channel = channel
        self._metadata = endpoint.metadata

    def options(self, deadline: Deadline, wait_for_ready: bool) -> dict[str, object]:
        return {
            "timeout": deadline.left(),
            "metadata": self._metadata,
            "wait_for_ready": wait_for_ready,
        }

    def send(self, path: str, request: bytes, deadline: Deadline, wait: bool = False) -> bytes:
        method = self.channel.unary_unary(path)
        with running(method.future(request, **self.options(deadline, wait))) as call:
            return bytes(call.result())

    def call(self, method: str, deadline: Deadline, wait: bool = False, /, **fields: object) -> Any:
        """`method` is "SERVICE/NAME", whose messages are NAMERequest and NAMEResponse."""
        name = method.partition("/")[2]
        request = _wire.message_class(f"{name}Request")(**fields).SerializeToString()
        reply = self.send(f"/kiln.v1.{method}", request, deadline, wait)
        return _wire.message_class(f"{name}Response").FromString(reply)

    def answers(self, deadline: Deadline) -> bool:
        """Whether the replica responds, even as not ready, when it may need an admin most."""
        limit = deadline if not deadline.allows(_PROBE_SECONDS) else Deadline(_PROBE_SECONDS)
        try:
            self.send(HEALTH, b"", limit)
        except (UnavailableError, DeadlineExceededError):
            return False
        return True


class Connection:
    def __init__(self, endpoint: Endpoint, timeout: float | None, retry_overload: bool) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        self._channels: weakref.WeakSet[Any] = weakref.WeakSet()
        self._closed = threading.Event()
        self.retry_budget = RetryBudget() if retry_overload else None
        self.balanced = [self._open(route) for route in endpoint.routes]
        # If the replicas cannot be told apart, keeping to one connection keeps to one replica.
        self._unresolved = Replica(
            self.balanced[0] if endpoint.is_single else self._open(ONE_REPLICA), endpoint
        )
        self._pinned: Replica | None = None
        self._pinning = threading.Lock()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def _open(self, service_config: str, replica: str | None = None) -> Any:
        channel = self.endpoint.open(service_config, replica)
        self._channels.add(channel)
        return channel

    def deadline(self, timeout: float | None) -> Deadline:
        """The deadline of a call that starts now."""
        if self.closed:
            raise CancelledError("the client is closed")
        return Deadline(self._timeout if timeout is None else timeout)

    def terms(self, timeout: float | None, wait: bool, traceparent: str | None = None) -> Terms:
        """Those of a call that starts now."""
        return Terms(self.deadline(timeout), wait, self.endpoint.traced(traceparent))

    def backoff(self, terms: Terms) -> Backoff:
        return Backoff(self.retry_budget, terms.deadline.end)

    def _send_on(self, channel: Any, path: str, request: bytes, terms: Terms) -> bytes:
        try:
            reply: bytes = channel.unary_unary(path)(
                request, terms.deadline.left(), terms.metadata, wait_for_ready=terms.wait_for_ready
            )
            return reply
        except grpc.RpcError as error:
            raise from_grpc(error) from None
        except ValueError:
            # gRPC's refusal of a channel that another thread has closed.
            if self.closed:
                raise CancelledError("the client is closed") from None
            raise

    def send(self, path: str, request: bytes, terms: Terms) -> bytes:
        """Makes a call that is safe to repeat, on any replica."""
        for channel in self.balanced[:-1]:
            with suppress(UnavailableError):
                return self._send_on(channel, path, request, terms)
        return self._send_on(self.balanced[-1], path, request, terms)

    def send_retrying(self, path: str, request: bytes, terms: Terms, backoff: Backoff) -> bytes:
        """The same, and repeats it after a refusal for overload for as long as `backoff` allows."""
        while True:
            try:
                return self.send(path, request, terms)
            except KilnError as failure:
                pause = backoff.pause_after(failure)
            if self._closed.wait(pause):
                raise CancelledError("the client is closed")

    def pinned(self, deadline: Deadline, wait: bool) -> Replica:
        """The replica that admin calls have used or, once it is gone, the first that answers."""
        if self.endpoint.is_single:
            return self._unresolved
        while True:
            known = self._pinned
            if known and known.answers(deadline):
                return known
            targets = self.endpoint.replicas()
            for target in targets:
                replica = Replica(self._open(ONE_REPLICA, target), self.endpoint)
                if replica.answers(deadline):
                    with self._pinning:
                        if self._pinned is known or self._pinned is None:
                            self._pinned = replica
                        return self._pinned
                replica.channel.close()
            if not (wait and targets and deadline.allows(POLL_SECONDS)):
                # No replica answered. The call on this channel will report why.
                return self._unresolved
            time.sleep(POLL_SECONDS)

    def others(self, deadline: Deadline) -> Iterator[Replica]:
        """New connections: one to each replica or, if they share an address, many to that."""
        targets = [] if self.endpoint.is_single else self.endpoint.replicas()
        for target in targets if len(targets) > 1 else [None] * _FRESH_CONNECTIONS:
            replica = Replica(self._open(ONE_REPLICA, target), self.endpoint)
            if replica.answers(deadline):
                yield replica
            else:
                replica.channel.close()

    def close(self) -> None:
        self._closed.set()
        for channel in list(self._channels):
            channel.close()
