"""Times Kiln beside its peers, and prints each figure beside its target.

The cases of the benchmark NAME are in the files NAME_*.py here, each with a function `cases`:

    def cases() -> Iterator[Case]:
        yield Case("layer_norm [128, 768]", partial(layer_norm, 128, 768))

    def layer_norm(rows: int, length: int) -> Iterator[Figure]:
        x, gamma = normal(rows, length), normal(length, seed=1)
        onnx = peers.onnx_runtime("LayerNormalization", {"x": x}, {"gamma": gamma})
        with Kiln("layer_norm {}", {"x": x}, {"gamma": gamma}) as kiln:
            require_close("ONNX Runtime", onnx()[0], kiln.outputs()["y"])
            times = race({"Kiln": kiln.run, "memcpy": kiln.memcpy, "ONNX Runtime": timed(onnx)})
        yield times.speedup("ONNX Runtime", at_least=2)
        yield times.cost("memcpy", at_most=2.2)

harness.py has the timing, runner.py runs any of Kiln's ops, and peers.py sets up the frameworks.
servers.py starts servers and loads them. The package kiln_testing can be imported too.
"""

import argparse
import importlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness import Case, Figure, Skipped

BENCHMARKS = ("kernels", "wire", "records", "models", "text", "train", "serving", "sizing", "soak")


def find_cases(benchmark: str) -> Iterator[Case]:
    for file in sorted(Path(__file__).parent.glob(f"{benchmark}_*.py")):
        yield from importlib.import_module(file.stem).cases()


def format_row(figure: Figure) -> str:
    bounds = ((">=", figure.at_least), ("<=", figure.at_most))
    target = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
    verdict = "" if not target else "ok" if figure.met else "MISS"
    value = f"{figure.value:8.2f} {figure.unit:<3}"
    return f"  {figure.name:<32}{value}  {target:<9}{verdict:<6}{figure.detail}".rstrip()


def median_of(runs: Sequence[Figure]) -> Figure:
    """The run with the median value, and the range of all of them."""
    ordered = sorted(runs, key=lambda figure: figure.value)
    middle = ordered[len(ordered) // 2]
    spread = f"({ordered[0].value:.2f} to {ordered[-1].value:.2f})"
    return replace(middle, detail=f"{spread}  {middle.detail}")


def measure(case: Case, runs: int) -> Iterator[Figure]:
    if runs == 1:
        return case.measure()
    return map(median_of, zip(*(list(case.measure()) for _ in range(runs)), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__.partition("\n")[0])
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="default: all of them")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument(
        "--only",
        action="append",
        metavar="TEXT",
        help="run only the cases with TEXT in their names; may be repeated",
    )
    parser.add_argument(
        "--runs",
        type=int,
        default=1,
        metavar="N",
        help="run each case N times, an odd number, and give the median and the range",
    )
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.runs % 2 == 0:
        parser.error("--runs must be an odd number, from 1")

    cases = [
        case
        for benchmark in ([arguments.name] if arguments.name else BENCHMARKS)
        for case in find_cases(benchmark)
        if not arguments.only or any(text in case.name for text in arguments.only)
    ]
    if not cases:
        parser.error("no case matches")

    missed, skipped = [], []
    for case in cases:
        print(case.name, flush=True)
        try:
            for figure in measure(case, arguments.runs):
                print(format_row(figure), flush=True)
                if not figure.met:
                    missed.append(f"{case.name}: {figure.name}")
        except Skipped as reason:
            print(f"  skipped: {reason}", flush=True)
            skipped.append(case.name)
    if skipped:
        print(f"\nSkipped: {len(skipped)}", *skipped, sep="\n  ")
    print(f"\nTargets missed: {len(missed)}", *missed, sep="\n  ")
    return 1 if missed and arguments.check else 0


if __name__ == "__main__":
    sys.exit(main())
