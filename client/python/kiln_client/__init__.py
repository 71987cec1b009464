"""Calls a Kiln server, with NumPy arrays, text or images.

with kiln_client.Client("127.0.0.1:9000") as client:
    y = client.layer_norm(x, weights="encoder:layers.0.norm")
    logits = client.infer("classifier", image=image)["logits"]
    vectors = client.embed("all-MiniLM-L6-v2", ["A kiln fires clay."])
    labels = client.classify_images("vit-base-patch16-224", "photo.jpg", top_k=5)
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
from ._models import (
    Description,
    Exported,
    ImageModel,
    InputFallback,
    ModelSummary,
    PlanStep,
    Signature,
    TensorInfo,
    TextModel,
    Uploaded,
)
from ._results import (
    Answer,
    Embeddings,
    Entity,
    Label,
    Ranked,
    Report,
    Results,
    SparseEmbedding,
    SparseVector,
    Token,
)
from ._stream import Stream
from ._task_call import TaskOptions
from ._tensors import Array, Result
from ._text import TextOptions
from ._training import LrDecayState, Published, Snapshot, Stepped, TrainingRun

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Answer",
    "Array",
    "AsyncClient",
    "AsyncStream",
    "AsyncTrainingRun",
    "CancelledError",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Description",
    "Embeddings",
    "Entity",
    "Exported",
    "FailedPreconditionError",
    "ImageModel",
    "InputFallback",
    "InternalError",
    "InvalidArgumentError",
    "KilnError",
    "KilnWarning",
    "Label",
    "LrDecayState",
    "ModelSummary",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "PlanStep",
    "Published",
    "Ranked",
    "Report",
    "ResourceExhaustedError",
    "Result",
    "Results",
    "Signature",
    "Snapshot",
    "SparseEmbedding",
    "SparseVector",
    "Stepped",
    "Stream",
    "TaskOptions",
    "TensorInfo",
    "TextModel",
    "TextOptions",
    "Tls",
    "Token",
    "TrainingRun",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Uploaded",
]
