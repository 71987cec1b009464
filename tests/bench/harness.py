"""What every benchmark is made of: cases, the figures they give, and interleaved timing."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/release/tests/bin"
MIB = 1 << 20

Array = NDArray[Any]

# Repeats its work for about the seconds given, at least once, and returns the time of each call.
# Given 0, it makes one call and no other.
Contender = Callable[[float], list[float]]


@dataclass(frozen=True)
class Figure:
    """One row of the table. One with no target only informs."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    # The measurements behind the value.
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


class Skipped(Exception):
    """Raised by a case that this machine cannot run, with the reason. It is no miss."""


@dataclass(frozen=True)
class Case:
    """Work to measure. Only `measure` imports frameworks or makes data, so skipping it is free."""

    name: str
    measure: Callable[[], Iterable[Figure]]


class Times(dict[str, float]):
    """Seconds a call, by contender."""

    def speedup(self, peer: str, at_least: float | None = None, of: str = "Kiln") -> Figure:
        """Kiln's speed as a multiple of the peer's."""
        ratio = self[peer] / self[of]
        return Figure(f"speed / {peer}", ratio, at_least=at_least, detail=self.describe(of, peer))

    def cost(self, limit: str, at_most: float | None = None, of: str = "Kiln") -> Figure:
        """Kiln's time as a multiple of another's."""
        ratio = self[of] / self[limit]
        return Figure(f"time / {limit}", ratio, at_most=at_most, detail=self.describe(of, limit))

    def describe(self, *names: str) -> str:
        return ", ".join(f"{name} {format_seconds(self[name])}" for name in names)


def duration(seconds: float) -> float:
    """The length of a long trial. BENCH_SECONDS replaces it, for a quick look."""
    return float(os.environ.get("BENCH_SECONDS", seconds))


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def timed(call: Callable[[], object]) -> Contender:
    """A contender that runs in this process."""

    def contender(seconds: float) -> list[float]:
        if seconds:
            call()  # Brings the data back into the CPU's caches.
        times: list[float] = []
        while seconds > 0 or not times:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
            seconds -= times[-1]
        return times

    return contender


def race(contenders: Mapping[str, Contender], rounds: int = 9, seconds: float = 0.02) -> Times:
    """The tenth percentile of each contender's times.

    They take turns of `seconds` each, so that a machine whose speed drifts slows them all alike.
    A first round warms them up and is not counted. Work that far outgrows the CPU's caches needs
    none, once it has run: with `seconds` of 0, each round is counted, and each turn is one call.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    if seconds:
        for contender in contenders.values():
            contender(seconds)
    for _ in range(rounds):
        for name, contender in contenders.items():
            samples[name] += contender(seconds)
    return Times({name: float(np.percentile(times, 10)) for name, times in samples.items()})


def require_close(peer: str, theirs: Any, ours: Array, tolerance: float = 1e-5) -> None:
    """Fails unless a peer's result is Kiln's, to within `tolerance` of its largest value."""
    expected = np.asarray(theirs)
    if expected.shape != ours.shape:
        raise AssertionError(f"{peer} gives the shape {expected.shape}, but Kiln {ours.shape}")
    error = np.abs(np.subtract(expected, ours, dtype=np.float64)).max()
    bound = tolerance * max(float(expected.max()), -float(expected.min()))
    if not error <= bound:
        raise AssertionError(f"{peer} and Kiln differ by {error:.3g}, more than {bound:.3g}")


def normal(*shape: int, seed: int = 0) -> Array:
    """Standard normal FP32 values."""
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def resident_bytes(pid: int, peak: bool = False) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024
