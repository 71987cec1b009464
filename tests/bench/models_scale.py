"""How time and memory grow from 2,048 tokens to 8,192. In proportion is 4, and the square is 16."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import served
import subjects
from harness import MIB, Array, Case, Figure, normal, race, require_close, resident_bytes
from kiln_testing.models.cache import cached
from runner import Kiln

SHORT, LONG = 2048, 8192
# The longer text also fits less well in the CPU's caches.
AT_MOST = 4.5
# ModernBERT's.
HEADS, HEAD_SIZE, WINDOW = 12, 64, 64


def attend(x: Array) -> Array:
    """Attention with the window, in float64, of queries, keys and values side by side."""
    query, key, value = x.reshape(-1, 3, HEADS, HEAD_SIZE).transpose(1, 2, 0, 3).astype(np.float64)
    positions = np.arange(len(x))
    near = np.abs(positions[:, None] - positions) <= WINDOW
    weights = near * np.exp(query @ key.swapaxes(1, 2) / HEAD_SIZE**0.5)
    return np.hstack(list(weights @ value / weights.sum(-1, keepdims=True)))


def window() -> Iterator[Figure]:
    op = f"attention {{ n_heads: {HEADS} window: {WINDOW} }}"
    with ExitStack() as stack:
        contenders = {}
        for length in (SHORT, LONG):
            x = normal(1, length, 3 * HEADS * HEAD_SIZE)
            kiln = stack.enter_context(Kiln(op, {"query": x}))
            expected = attend(x[0, -4 * WINDOW :])[WINDOW:]
            require_close("float64", expected, kiln.outputs()["y"][0, -3 * WINDOW :])
            contenders[f"{length:,} tokens"] = kiln.run
        times = race(contenders, rounds=5)
    short, long = contenders
    yield times.cost(short, at_most=AT_MOST, of=long)


def write_small_modernbert(folder: Path) -> None:
    """Its first layer attends to every token, and its second has a window."""
    from transformers import ModernBertConfig, ModernBertModel, logging

    logging.disable_progress_bar()
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4}
    ModernBertModel(ModernBertConfig(num_hidden_layers=2, **sizes)).save_pretrained(folder)


def added_by_a_request(length: int) -> int:
    """A new server's peak of resident memory during one request, less what it held before."""
    inputs = {"input_ids": subjects.tokens(length), "attention_mask": np.ones((1, length), int)}
    subject = subjects.imported(cached("small-modernbert", write_small_modernbert), inputs)
    with served.start(subject) as server:
        process = Path(f"/proc/{server.process.pid}")
        # Forgets the peak of loading.
        (process / "clear_refs").write_text("5")
        before = resident_bytes(server.process.pid)
        served.Served(server, subject)
        return resident_bytes(server.process.pid, peak=True) - before


def memory() -> Iterator[Figure]:
    short, long = (added_by_a_request(length) / MIB for length in (SHORT, LONG))
    detail = f"{LONG:,} tokens {long:.1f} MiB, {SHORT:,} tokens {short:.1f} MiB"
    yield Figure(f"peak memory / {SHORT:,} tokens", long / short, at_most=AT_MOST, detail=detail)


def cases() -> Iterator[Case]:
    yield Case("scale: a window's time at 8,192 tokens", window)
    yield Case("scale: a request's memory at 8,192 tokens", memory)
