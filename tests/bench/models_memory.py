"""What a server holds for a model, beside the model's weights.

It counts the anonymous memory beyond that of a server with no model, generated code included.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import served
import subjects
from harness import MIB, Case, Figure
from subjects import Subject

# A model may take this multiple of its weights, and these bytes for its kernels and plans.
AT_MOST, ALLOWANCE = 1.3, 8 * MIB


def anonymous_bytes(server: Any) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def memory(make: Callable[[], Subject], activations: int) -> Iterator[Figure]:
    """`activations` is how many floats the model's widest layer needs at one time."""
    subject = make()
    weights = subject.record.stat().st_size
    with served.start(None) as server:
        empty = anonymous_bytes(server)
    with served.start(subject) as server:
        loaded = anonymous_bytes(server) - empty
        served.Served(server, subject).compute(0)
        used = anonymous_bytes(server) - empty
    bound = round((AT_MOST * weights + ALLOWANCE) / MIB, 1)
    detail = f"the weights have {weights / MIB:.1f} MiB"
    yield Figure("loaded", loaded / MIB, "MiB", at_most=bound, detail=detail)
    held, detail = (
        (used - 4 * activations) / MIB,
        f"the activations have {4 * activations / MIB:.1f} MiB",
    )
    yield Figure("in use, less activations", held, "MiB", at_most=bound, detail=detail)


def cases() -> Iterator[Case]:
    def encoder(width: int) -> int:
        """A block's input, and both sides of its feed-forward layer, for 128 tokens."""
        return 128 * (2 * width + 4 * width)

    image = 3 * 224 * 224
    for name, make, activations in (
        ("MiniLM", subjects.minilm, encoder(384)),
        ("DistilBERT", subjects.distilbert, encoder(768)),
        ("ResNet-18", subjects.resnet18, image + 64 * (112**2 + 56**2)),
        ("ResNet-50", subjects.resnet50, image + (2 * 256 + 64) * 56**2),
        ("the TransformerEncoder", subjects.topics, encoder(256)),
        ("the vocoder", subjects.vocoder, 4 * 32 * 6400),
    ):
        yield Case(f"memory of {name}", partial(memory, make, activations))
