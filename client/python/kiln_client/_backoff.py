"""Whether and when to repeat an inference that was refused for overload.

gRPC's own retries cannot do this. They add no jitter to a server's delay, have no time limit but
the deadline, and also repeat a RESOURCE_EXHAUSTED that has no delay and so can never succeed.
"""

import copy
import math
import random
import threading
from time import monotonic

from ._errors import DeadlineExceededError, KilnError, ResourceExhaustedError

_WINDOW_SECONDS = 2.0
# Keeps a server's delay of 0 from making a busy loop.
_SHORTEST_PAUSE_SECONDS = 0.01
_MAX_TENTHS = 1000
# Not the global generator, which a program may seed alike in all of its processes.
_RANDOM = random.SystemRandom()


class RetryBudget:
    """The retries that a client's calls share. Thread-safe.

    Once they are spent a refusal is final, so retries that do not help cannot multiply an overload.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tenths = _MAX_TENTHS

    def take(self) -> bool:
        """False if no retry is left."""
        with self._lock:
            if self._tenths < 10:
                return False
            self._tenths -= 10
            return True

    def refund(self, retries: int) -> None:
        """A call that succeeds returns the retries that it took, and earns a tenth of another."""
        with self._lock:
            self._tenths = min(self._tenths + 10 * retries + 1, _MAX_TENTHS)


class Backoff:
    """The retries of one call. Without a budget it never retries."""

    def __init__(self, budget: RetryBudget | None, deadline: float) -> None:
        """`deadline` is a time of time.monotonic()."""
        self._budget = budget
        self._deadline = deadline
        # No retry starts after this. The first refusal sets it.
        self._limit = math.inf
        self._retries = 0
        self._refusal: KilnError | None = None

    def pause_after(self, failure: KilnError) -> float:
        """The seconds to pause before the next attempt. Raises the call's error if it is over."""
        # If the deadline ends the retrying, the cause is still the overload, so the refusal stands.
        late = isinstance(failure, DeadlineExceededError)
        if late and self._refusal and self._limit == self._deadline:
            raise self._refusal from None
        delay = failure.retry_after if isinstance(failure, ResourceExhaustedError) else None
        if delay is None or self._budget is None:
            raise failure

        now = monotonic()
        self._limit = min(self._limit, now + _WINDOW_SECONDS, self._deadline)
        least = max(delay, _SHORTEST_PAUSE_SECONDS)
        spare = self._limit - now - least
        if spare <= 0 or not self._budget.take():
            raise failure
        jitter = min(least * 2.0**self._retries, spare)
        self._retries += 1
        # A copy has no traceback, which would hold the request in a reference cycle.
        self._refusal = copy.copy(failure)
        return least + _RANDOM.uniform(0, jitter)

    def succeeded(self) -> None:
        if self._budget:
            self._budget.refund(self._retries)
