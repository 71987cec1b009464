"""What a server says of its models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ._errors import UnimplementedError
from ._tensors import DTYPES, DType
from ._wire import enum_name


def _named(message: Any, field: str) -> str | None:
    """The name of an enum's value, or None if it is unspecified."""
    return enum_name(message, field) if getattr(message, field) else None


@dataclass(frozen=True)
class ModelSummary:
    """One version of a model."""

    name: str
    version: int
    # "READY", "FAILED", "LOADING" or "UNLOADED".
    state: str
    # Why it FAILED; or, if it is READY, why a change to its files was not taken up.
    error: str
    # Whether infer() runs it.
    has_graph: bool
    # Whether ops may use its weights.
    exposes_modules: bool
    # An estimate of the memory that it holds.
    bytes: int
    # Names the subfolders that may have been meant as versions, and says why they are not.
    warning: str = ""
    # What it does with text: "EMBED", "RERANK", "CLASSIFY", "TAG" or "ANSWER".
    task: str | None = None
    # For a model that came from the Hugging Face Hub: its id there, and the commit.
    hub_id: str = ""
    hub_commit: str = ""

    @classmethod
    def _of(cls, message: Any) -> Self:
        return cls(
            message.name,
            message.version,
            enum_name(message, "state"),
            message.error,
            message.has_graph,
            message.exposes_modules,
            message.bytes,
            message.warning,
            _named(message, "task"),
            message.hub_id,
            message.hub_commit,
        )


@dataclass(frozen=True)
class InputFallback:
    """What an input is if a request leaves it out."""

    # The input whose type and shape it takes.
    like: str
    # Whether it is all zeros. Otherwise it is a copy of that input.
    zeros: bool


@dataclass(frozen=True)
class TensorInfo:
    dtype: DType
    # -1 is a size that each request chooses.
    shape: tuple[int, ...]
    # Either empty or a name for each axis.
    axes: tuple[str, ...]
    # Set for an input that a request may leave out.
    fallback: InputFallback | None = None


def tensor_infos(messages: Any) -> dict[str, TensorInfo]:
    infos = {}
    for each in messages:
        if (name := enum_name(each, "dtype")) not in DTYPES:
            raise UnimplementedError(f"{each.name} has the type {name}, which is not known here")
        like = each.fallback.like
        fallback = InputFallback(like, each.fallback.zeros) if like else None
        infos[each.name] = TensorInfo(DTYPES[name], tuple(each.shape), tuple(each.axes), fallback)
    return infos


@dataclass(frozen=True)
class TextModel:
    """What a model does with text."""

    # As in ModelSummary. None if it only tokenizes.
    task: str | None
    labels: tuple[str, ...]
    # The most tokens of one text or pair, with its prompt and its special tokens.
    max_tokens: int
    # The end that a longer text loses: "RIGHT" or "LEFT".
    cut_side: str
    # The prefixes, by name, and the name of the one that a call gets if it chooses none.
    prompts: dict[str, str]
    default_prompt: str | None
    # An embedder's pooling modes, such as "mean".
    pooling: tuple[str, ...]

    @classmethod
    def _of(cls, message: Any) -> Self:
        return cls(
            _named(message, "task"),
            tuple(message.labels),
            message.max_tokens,
            _named(message, "cut_side") or "RIGHT",
            dict(sorted(message.prompts.items())),
            message.default_prompt or None,
            tuple(message.pooling),
        )


@dataclass(frozen=True)
class PlanStep:
    """One step of a graph, as the passes have left it."""

    op: str
    # The manifest's nodes that it stands for.
    nodes: str
    notes: tuple[str, ...]
    # oneDNN's name for what runs it, or empty where Kiln's own code does.
    implementation: str
    # Over Description.timed_runs.
    seconds: float


@dataclass(frozen=True)
class Description:
    summary: ModelSummary
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    # The record's tensors by path, if its modules are exposed.
    weights: dict[str, TensorInfo]
    # The warnings from loading it.
    warnings: tuple[str, ...]
    # The type in which its graph multiplies on this server, such as "FP32".
    precision: str | None
    # If the plan was asked for.
    steps: tuple[PlanStep, ...]
    # 0 means that the steps' times are from the run that warmed the model.
    timed_runs: int
    # None unless it takes text.
    text: TextModel | None = None

    @classmethod
    def _of(cls, message: Any) -> Self:
        return cls(
            ModelSummary._of(message.summary),
            tensor_infos(message.inputs),
            tensor_infos(message.outputs),
            tensor_infos(message.weights),
            tuple(message.warnings),
            _named(message, "precision"),
            tuple(
                PlanStep(step.op, step.nodes, tuple(step.notes), step.implementation, step.seconds)
                for step in message.steps
            ),
            message.timed_runs,
            TextModel._of(message.text) if message.HasField("text") else None,
        )


@dataclass(frozen=True)
class Uploaded:
    version: int
    # False if the pin, or a newer version, keeps it from serving.
    serving: bool


@dataclass(frozen=True)
class Exported:
    version: int
    files: tuple[Path, ...]
