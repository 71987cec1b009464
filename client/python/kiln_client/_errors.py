"""An exception class for each gRPC status."""

import sys
import warnings
from typing import Any, ClassVar


class KilnError(Exception):
    """A call failed. Its text is the message that the server or gRPC gave."""

    # The status's name, such as "NOT_FOUND".
    code: ClassVar[str]


class CancelledError(KilnError):
    """The caller or the server cut the call short."""

    code = "CANCELLED"


class UnknownError(KilnError):
    """A failure that has no other status."""

    code = "UNKNOWN"


class InvalidArgumentError(KilnError, ValueError):
    """A wrong shape, type or attribute, or a missing or unknown tensor."""

    code = "INVALID_ARGUMENT"


class DeadlineExceededError(KilnError, TimeoutError):
    """The timeout passed. The call may have taken effect."""

    code = "DEADLINE_EXCEEDED"


class NotFoundError(KilnError):
    """An unknown model, version, path or run."""

    code = "NOT_FOUND"


class AlreadyExistsError(KilnError):
    """A version or a file is there already."""

    code = "ALREADY_EXISTS"


class PermissionDeniedError(KilnError):
    """The call needs the admin token, or weights that are not exposed."""

    code = "PERMISSION_DENIED"


class ResourceExhaustedError(KilnError):
    """One of the server's limits, which the message names."""

    code = "RESOURCE_EXHAUSTED"
    # The seconds that an overloaded server asked the caller to wait. None if waiting will not help.
    retry_after: float | None = None


class FailedPreconditionError(KilnError):
    """The model or the run is not in a state for this call."""

    code = "FAILED_PRECONDITION"


class AbortedError(KilnError):
    """Something else changed what the call was working on."""

    code = "ABORTED"


class OutOfRangeError(KilnError):
    """A value that its type cannot hold."""

    code = "OUT_OF_RANGE"


class UnimplementedError(KilnError):
    """An op, field or method that this server does not have."""

    code = "UNIMPLEMENTED"


class InternalError(KilnError):
    """A fault in the server or in gRPC."""

    code = "INTERNAL"


class UnavailableError(KilnError):
    """No replica could be reached, or it is loading or stopping."""

    code = "UNAVAILABLE"


class DataLossError(KilnError):
    """What arrived is damaged or incomplete."""

    code = "DATA_LOSS"


class UnauthenticatedError(KilnError):
    """A missing or unknown token."""

    code = "UNAUTHENTICATED"


class KilnWarning(UserWarning):
    """A reason to doubt a result."""


# They are defined in the order of the statuses' numbers.
_BY_NUMBER = dict(enumerate(KilnError.__subclasses__(), start=1))


def from_status(number: int, message: str, retry_after_ms: int = -1) -> KilnError:
    error = _BY_NUMBER.get(number, UnknownError)(message)
    if isinstance(error, ResourceExhaustedError) and retry_after_ms >= 0:
        error.retry_after = retry_after_ms / 1000
    return error


def from_grpc(error: Any) -> KilnError:
    """The counterpart of a grpc.RpcError."""
    # gRPC parses this trailer itself, and passes on a negative number for one that is malformed.
    trailers = error.trailing_metadata() or ()
    pushback = next((value for key, value in trailers if key == "grpc-retry-pushback-ms"), -1)
    return from_status(error.code().value[0], error.details() or "", int(pushback))


def warn(message: str) -> None:
    """Issues warnings, attributed to the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, KilnWarning, stacklevel=level)
