"""What a server says of its models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ._errors import UnimplementedError
from ._tensors import DTYPES, DType
from ._wire import enum_name, enum_names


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
    # What it does with text: "EMBED", "EMBED_SPARSE", "EMBED_TOKENS", "RERANK", "CLASSIFY", "TAG"
    # or "ANSWER". TextModel.other_tasks has any more.
    task: str | None = None
    # For a model that came from the Hugging Face Hub: its id there, and the commit.
    hub_id: str = ""
    hub_commit: str = ""
    # What it does with images: "EMBED" or "CLASSIFY".
    image_task: str | None = None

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
            _named(message, "image_task"),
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
    # What it does besides `task`.
    other_tasks: tuple[str, ...] = ()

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
            enum_names(message, "other_tasks"),
        )


@dataclass(frozen=True)
class ImageModel:
    """What a model does with images, and how it prepares one, in this order."""

    # As in ModelSummary.
    task: str | None
    # Empty if each label is its index.
    labels: tuple[str, ...]
    # "RGB", "BGR" or "GREY".
    color: str
    # It is resized to (height, width), or until its shorter side has this length, or not at all.
    size: tuple[int, int] | None
    shortest_edge: int | None
    # The name of Pillow's filter, such as "BICUBIC".
    filter: str | None
    # The (height, width) of the middle that is kept, and whether half of an odd margin is rounded
    # to even, and not down.
    crop: tuple[int, int] | None
    round_crop: bool
    # Each byte becomes (byte * rescale - mean) / std. These have one number, or one a channel.
    rescale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Whether the graph takes [batch, height, width, channels].
    channels_last: bool

    @classmethod
    def _of(cls, message: Any) -> Self:
        def size(name: str) -> tuple[int, int] | None:
            value = getattr(message, name)
            return (value.height, value.width) if message.HasField(name) else None

        return cls(
            _named(message, "task"),
            tuple(message.labels),
            _named(message, "color") or "RGB",
            size("size"),
            message.shortest_edge or None,
            _named(message, "filter"),
            size("crop"),
            message.round_crop,
            message.rescale if message.HasField("rescale") else 1 / 255,
            tuple(message.mean) or (0.0,),
            tuple(message.std) or (1.0,),
            message.channels_last,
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
    # Over the timed_runs of its Description or Signature.
    seconds: float

    @classmethod
    def _of(cls, message: Any) -> Self:
        notes = tuple(message.notes)
        return cls(message.op, message.nodes, notes, message.implementation, message.seconds)


@dataclass(frozen=True)
class Signature:
    """A part of a graph that runs alone. Its members are those of Description."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    steps: tuple[PlanStep, ...]
    timed_runs: int

    @classmethod
    def _of(cls, message: Any) -> Self:
        return cls(
            tensor_infos(message.inputs),
            tensor_infos(message.outputs),
            tuple(map(PlanStep._of, message.steps)),
            message.timed_runs,
        )


@dataclass(frozen=True)
class Description:
    summary: ModelSummary
    # Of the graph's first signature, as are `steps` and `timed_runs`.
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
    # None unless it takes images.
    image: ImageModel | None = None
    # infer() runs the first signature that has the outputs which it names, and takes its inputs.
    other_signatures: tuple[Signature, ...] = ()

    @classmethod
    def _of(cls, message: Any) -> Self:
        return cls(
            ModelSummary._of(message.summary),
            tensor_infos(message.inputs),
            tensor_infos(message.outputs),
            tensor_infos(message.weights),
            tuple(message.warnings),
            _named(message, "precision"),
            tuple(map(PlanStep._of, message.steps)),
            message.timed_runs,
            TextModel._of(message.text) if message.HasField("text") else None,
            ImageModel._of(message.image) if message.HasField("image") else None,
            tuple(map(Signature._of, message.other_signatures)),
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
