"""oneDNN as a contender: one FP32 primitive on one thread, run by onednn.cc."""

from collections.abc import Mapping, Sequence

from harness import Array
from runner import Runner


class OneDnn(Runner):
    """A primitive, made once, with `weights` reordered once to the layouts that it prefers.

    onednn.cc lists the primitives and their options. Tensors have oneDNN's names and its order of
    axes, and `outputs` gives them in the plain layout. `run` times the primitive alone.
    """

    def __init__(
        self,
        primitive: str,
        inputs: Mapping[str, Array],
        weights: Mapping[str, Array] | None = None,
        **options: str | int | Sequence[int],
    ) -> None:
        arguments = [primitive]
        for name, value in options.items():
            items = [value] if isinstance(value, str | int) else value
            arguments += [name, " ".join(map(str, items))]
        super().__init__("bench_onednn", arguments, inputs, weights, {"OMP_NUM_THREADS": "1"})

    def run_with_reorders(self, seconds: float) -> list[float]:
        """The contender that also reorders plain inputs, and the outputs back to plain."""
        return self._times(f"reorder {seconds}")

    def implementation(self) -> str:
        """The name of the kernel that oneDNN chose, such as "brg_conv_fwd:avx2"."""
        return self._ask("implementation").decode().strip()
