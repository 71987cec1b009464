"""Kiln as a contender: any op, run by runner.cc as the server would run it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import Self

import ml_dtypes
import numpy as np
from harness import PROGRAMS, Array, Times, resident_bytes

# In the order of kiln.v1.DataType, which counts from 1.
DTYPES = [
    *map(np.dtype, ("f4", "f2", ml_dtypes.bfloat16, "f8")),
    *map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool")),
]

# One call's shapes, by input. Each input supplies its first elements, so it must have enough.
Shapes = Mapping[str, Sequence[int]]


def _counted(items: Sequence[object]) -> str:
    return " ".join(map(str, [len(items), *items]))


class Runner:
    """A process that holds one op with its weights and its inputs. Use it in `with`."""

    def __init__(
        self,
        program: str,
        arguments: Sequence[str],
        inputs: Mapping[str, Array],
        weights: Mapping[str, Array] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._program = program
        self._process = subprocess.Popen(
            [PROGRAMS / program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(environment or {})},
        )
        assert self._process.stdin and self._process.stdout
        self._commands, self._answers = self._process.stdin, self._process.stdout
        for tensors in (weights or {}, inputs):
            self._commands.write(f"{len(tensors)}\n".encode())
            for name, array in tensors.items():
                dtype = DTYPES.index(array.dtype) + 1
                self._commands.write(f"{name} {dtype} {_counted(array.shape)}\n".encode())
                self._commands.write(array.tobytes())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def outputs(self) -> dict[str, Array]:
        outputs = {}
        for _ in range(int(self._ask("outputs"))):
            name, dtype, *shape = self._answers.readline().decode().split()
            array = np.empty([int(size) for size in shape], DTYPES[int(dtype) - 1])
            data = self._answers.read(array.nbytes)
            outputs[name] = np.frombuffer(data, array.dtype).reshape(array.shape)
        return outputs

    def run(self, seconds: float) -> list[float]:
        """The contender that runs the op."""
        return self._times(f"run {seconds}")

    def _times(self, command: str) -> list[float]:
        return [float(word) for word in self._ask(command).split()]

    def _ask(self, command: str) -> bytes:
        self._commands.write(f"{command}\n".encode())
        self._commands.flush()
        answer: bytes = self._answers.readline()
        if not answer:
            raise RuntimeError(f"{self._program} exited with status {self._process.wait()}")
        return answer


class Kiln(Runner):
    """One of Kiln's ops, with hosted weights. It writes into buffers from the pool."""

    def __init__(
        self,
        op: str,
        inputs: Mapping[str, Array],
        weights: Mapping[str, Array] | None = None,
        threads: int = 1,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__("bench_runner", [op, str(threads)], inputs, weights, environment)

    def memcpy(self, seconds: float) -> list[float]:
        """The contender that copies the first input, into a buffer from the pool."""
        return self._times(f"memcpy {seconds}")

    def sweep(self, calls: Sequence[Shapes]) -> list[float]:
        """Runs the op once for each of `calls`, and returns their times."""
        words = [_counted([f"{k} {_counted(shape)}" for k, shape in c.items()]) for c in calls]
        return self._times(f"sweep {_counted(words)}")

    def new_and_repeated(self, calls: Sequence[Shapes], rounds: int = 7) -> Times:
        """The mean time of a call with shapes never seen ("new"), and of its "repeated" twin.

        `calls` must all differ. They are dealt into one share for warming up and one for each
        round, and the round with the median ratio is returned.
        """
        results = []
        for share in range(rounds + 1):
            times = self.sweep([call for call in calls[share :: rounds + 1] for _ in range(2)])
            new, repeated = np.reshape(times, (-1, 2)).mean(axis=0)
            results.append(Times(new=new, repeated=repeated))
        return sorted(results[1:], key=lambda t: t["new"] / t["repeated"])[rounds // 2]

    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid)

    def cache_bytes(self) -> int:
        """What the primitive cache counts against its bound, which is 64 MiB."""
        return int(self._ask("cache"))
