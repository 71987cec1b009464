"""Calls a Kiln server, with NumPy arrays in and out.

with kiln_client.Client("127.0.0.1:9000") as client:
    y = client.layer_norm(x, weights="encoder:layers.0.norm")
    logits = client.infer("classifier", image=image)["logits"]
"""

from ._aio import AsyncClient, AsyncStream, AsyncTrainingRun
from ._client import Client
from ._endpoint import Tls
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    KilnError,
    KilnWarning,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from ._models import Description, Exported, ModelSummary, PlanStep, TensorInfo, Uploaded
from ._stream import Stream
from ._tensors import Array, Result
from ._training import LrDecayState, Published, Snapshot, Stepped, TrainingRun

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Array",
    "AsyncClient",
    "AsyncStream",
    "AsyncTrainingRun",
    "CancelledError",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Description",
    "Exported",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "KilnError",
    "KilnWarning",
    "LrDecayState",
    "ModelSummary",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "PlanStep",
    "Published",
    "ResourceExhaustedError",
    "Result",
    "Snapshot",
    "Stepped",
    "Stream",
    "TensorInfo",
    "Tls",
    "TrainingRun",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Uploaded",
]
