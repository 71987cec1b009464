"""Whether training survives crashes and bad disks, and whether callers notice it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import PROGRAMS, Case, Figure
from kiln_testing import training_trials

KILLS = 200
PUBLISHES = 200
CALLERS = 8


def cases() -> Iterator[Case]:
    yield Case(f"train: kill -9 at {KILLS} random moments", kills)
    yield Case("train: a full disk", full_disk)
    yield Case("train: a failing fsync", failing_fsync)
    yield Case(f"train: {PUBLISHES} publishes under {CALLERS} callers", inference)


def faults(tally: Counter[str]) -> Iterator[Figure]:
    yield Figure("acknowledged versions lost", tally["lost"], "", at_most=0)
    yield Figure("partial versions", tally["partial"], "", at_most=0)
    compared = f"of {tally['versions']}, bit for bit"
    yield Figure("unlike an unbroken run's", tally["departures"], "", at_most=0, detail=compared)


def disk_faults(tally: Counter[str]) -> Iterator[Figure]:
    yield Figure("publishes refused", tally["refused"], "", at_least=1)
    yield from faults(tally)


def kills() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        tally = training_trials.kills(Path(folder), KILLS)
    yield Figure("kills during a publish", tally["killed publishing"], "", at_least=KILLS / 10)
    yield Figure("publishes acknowledged", tally["acknowledged"], "", at_least=KILLS / 10)
    yield from faults(tally)


def full_disk() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        yield from disk_faults(training_trials.full_disk(Path(folder), 20))


def failing_fsync() -> Iterator[Figure]:
    """Fails the first fsync of a publish, then the second, and so on to past its last."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        countdown = folder / "countdown"

        @contextmanager
        def failing(after: int) -> Iterator[None]:
            countdown.write_bytes(bytes(after))
            try:
                yield
            finally:
                countdown.unlink(missing_ok=True)

        models = training_trials.write_models(folder / "models")
        env = {"LD_PRELOAD": PROGRAMS / "libbench_failing_fsync.so", "FSYNC_COUNTDOWN": countdown}
        with training_trials.serving(models, env=env) as admin:
            tally = training_trials.failing_disk(folder, admin, models, map(failing, range(16)))
    yield from disk_faults(tally)


def inference() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        tally = training_trials.inference_meanwhile(Path(folder), PUBLISHES, CALLERS)
    yield Figure(
        "failed requests", tally["failed"], "", at_most=0, detail=f"of {tally['requests']}"
    )
    detail = f"{tally['versions']} versions answered"
    yield Figure("answers not of one version", tally["mixed"], "", at_most=0, detail=detail)
