"""Opening records that Burn saved, beside reading their bytes and beside Burn itself.

Each measurement is a new process, on a file in the page cache. The first run builds Burn.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import PROGRAMS, ROOT, Case, Contender, Figure, race

FORMATS = {"burnpack": "bpk", "safetensors": "safetensors", "MessagePack": "mpk"}
# How much more a byte or a tensor may cost in the larger file. Quadratic would be 10 or 100.
LINEAR = 2


@dataclass(frozen=True)
class Stack:
    """A module of square FP32 Linear layers."""

    layers: int
    width: int


@dataclass(frozen=True)
class Saved:
    file: Path
    stack: Stack

    def kiln(self, way: str = "open") -> tuple[float, float]:
        """The seconds and the peak bytes of open_record.cc."""
        printed = subprocess.check_output([PROGRAMS / "bench_open_record", way, self.file])
        seconds, peak = map(float, printed.split())
        return seconds, peak

    def contender(self, way: str = "open") -> Contender:
        return lambda _: [self.kiln(way)[0]]

    def burn(self, action: str) -> bytes:
        sizes = map(str, (self.stack.layers, self.stack.width))
        return subprocess.check_output([burn_program(), action, self.file, *sizes])

    def memory(self, at_most: float) -> Figure:
        peak, size = self.kiln()[1], self.file.stat().st_size
        detail = f"peak {peak / 1e6:.0f} MB, file {size / 1e6:.0f} MB"
        return Figure("memory / file", peak / size, at_most=at_most, detail=detail)


@cache
def burn_program() -> Path:
    build = ["cargo", "build", "--quiet", "--release", "--bin", "burn-load"]
    subprocess.run(build, cwd=ROOT / "tests/oracles/burn/v0_21", check=True)
    return Path(os.environ["CARGO_TARGET_DIR"]) / "release/burn-load"


@contextmanager
def saved(stack: Stack, extension: str) -> Iterator[Saved]:
    with TemporaryDirectory(dir=ROOT / "build") as folder:
        record = Saved(Path(folder) / f"stack.{extension}", stack)
        record.burn("save")
        # Or the kernel would write it out during the measurements.
        with record.file.open("rb") as file:
            os.fsync(file.fileno())
        yield record


def growth(small: Saved, large: Saved, unit: str) -> Iterator[Figure]:
    factor = large.stack.layers / small.stack.layers
    times = race({"smaller": small.contender(), "larger": large.contender()}, rounds=5)
    ratio = times["larger"] / times["smaller"] / factor
    detail = times.describe("smaller", "larger")
    yield Figure(f"time a {unit}, larger / smaller", ratio, at_most=LINEAR, detail=detail)
    low, high = small.kiln()[1], large.kiln()[1]
    detail = f"smaller {low / 1e6:.0f} MB, larger {high / 1e6:.0f} MB"
    yield Figure(f"memory a {unit}, the same", high / low / factor, at_most=LINEAR, detail=detail)


def open_400_mb(extension: str) -> Iterator[Figure]:
    with saved(Stack(100, 1000), extension) as large, saved(Stack(10, 1000), extension) as small:
        contenders = {
            "Kiln": large.contender(),
            "read": large.contender("read"),
            "scan": large.contender("scan"),
            "Burn 0.21": lambda _: [float(large.burn("load"))],
        }
        times = race(contenders, rounds=5)
        yield times.cost("read", at_most=1.5)
        yield times.cost("scan")
        yield times.speedup("Burn 0.21", at_least=1)
        yield large.memory(at_most=1.2)
        yield from growth(small, large, "byte")


def open_many_tensors(extension: str) -> Iterator[Figure]:
    with saved(Stack(100_000, 4), extension) as large, saved(Stack(1000, 4), extension) as small:
        yield from growth(small, large, "tensor")


def open_json() -> Iterator[Figure]:
    """A tree of its numbers would take more than four times the file's size."""
    with saved(Stack(10, 1000), "mpk") as source:
        record = Saved(source.file.with_suffix(".json"), source.stack)
        subprocess.run(["kiln", "convert", source.file, record.file], check=True)
        times = race({"Kiln": record.contender()}, rounds=3)
        speed = record.file.stat().st_size / 1e6 / times["Kiln"]
        yield Figure("MB of JSON a second", speed, unit="", detail=times.describe("Kiln"))
        yield record.memory(at_most=2)


def cases() -> Iterator[Case]:
    for name, extension in FORMATS.items():
        yield Case(f"{name}, 400 MB and 40 MB", partial(open_400_mb, extension))
    for name, extension in FORMATS.items():
        yield Case(f"{name}, 100,000 and 1,000 tensors", partial(open_many_tensors, extension))
    yield Case("JSON of 40 MB of tensors", open_json)
