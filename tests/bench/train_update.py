"""AdaGrad's update beside PyTorch's, and what a large step does to inference."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import peers
from harness import PROGRAMS, Case, Contender, Figure, normal, race, require_close, timed

COUNT = 16 << 20


def cases() -> Iterator[Case]:
    yield Case("train: the update of 16 M parameters", update)
    yield Case("train: inference on one thread, beside steps of 16 M parameters", sharing)


def update() -> Iterator[Figure]:
    torch = peers.pytorch()
    weight, gradient = normal(COUNT), normal(COUNT, seed=1)

    def optimizer(**options: bool) -> tuple[Any, Any]:
        parameter = torch.tensor(weight)
        parameter.grad = torch.tensor(gradient)
        return parameter, torch.optim.Adagrad([parameter], 0.1, 0.01, eps=1e-5, **options)

    theirs = {"PyTorch": optimizer(), "PyTorch fused": optimizer(fused=True)}
    with TemporaryDirectory() as folder:
        weight.tofile(f"{folder}/weight")
        gradient.tofile(f"{folder}/gradient")
        command = [str(PROGRAMS / "bench_adagrad"), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def ask(what: str) -> float:
                assert process.stdin and process.stdout
                process.stdin.write(f"{what}\n".encode())
                process.stdin.flush()
                return float(process.stdout.readline())

            def kiln(*parts: str) -> Contender:
                return lambda _: [sum(map(ask, parts)) for _ in range(2)]

            for what in ("update", "update", "save"):
                ask(what)
            for name, (parameter, adagrad) in theirs.items():
                adagrad.step()
                adagrad.step()
                require_close(name, parameter, np.fromfile(f"{folder}/weight", np.float32))

            a, b, c = (torch.from_numpy(normal(COUNT, seed=seed)) for seed in range(3))
            copy = np.empty_like(gradient)
            times = race(
                {
                    "Kiln": kiln("update"),
                    "with its own check": kiln("peak", "update"),
                    "receiving": kiln("receive"),
                    **{name: timed(adagrad.step) for name, (_, adagrad) in theirs.items()},
                    # Like the update it reads three arrays, but it writes one and not two.
                    "one pass": timed(lambda: a.addcmul_(b, c)),
                    "memcpy": timed(lambda: np.copyto(copy, gradient)),
                }
            )
    yield times.speedup("PyTorch", at_least=2)
    yield times.speedup("PyTorch fused", at_least=1)
    # A second pass, over the gradient alone, would add a third.
    yield times.cost("one pass", at_most=1.25)
    yield times.speedup("PyTorch fused", of="with its own check")
    yield times.cost("memcpy", of="receiving")


def sharing() -> Iterator[Figure]:
    from kiln_testing import callers, reference, training_trials, tuning

    gradient, steps = normal(COUNT), []

    def call(stub: Any) -> None:
        stub.Infer(training_trials.REQUEST)

    with TemporaryDirectory() as folder:
        models = training_trials.write_models(Path(folder) / "models")
        reference.write_safetensors(models / "large/1/model.safetensors", {"w": gradient})
        with training_trials.serving(models, "--threads", 1) as admin:
            run = tuning.Run(admin, "large")
            with callers.crowd(admin.server, 1, call) as outcomes:
                for _ in range(10):
                    start = time.perf_counter()
                    run.descend({"w": gradient})
                    steps.append(time.perf_counter() - start)
            metric = admin.server.metric
            queued = "kiln_queue_duration_seconds"
            quick = metric(f"{queued}_bucket", method="Infer", le="0.01")
            share = 100 * quick / metric(f"{queued}_count", method="Infer")
            compute = metric("kiln_compute_duration_seconds_sum", method="Step") / len(steps)
    total = outcomes.total()
    yield Figure("failed requests", total - outcomes[None], "", at_most=0, detail=f"of {total}")
    yield Figure("queued for under 10 ms", share, "%")
    detail = f"{compute * 1e3:.0f} ms of it on the worker"
    yield Figure("a step, from Python", float(np.median(steps)) * 1e3, "ms", detail=detail)
