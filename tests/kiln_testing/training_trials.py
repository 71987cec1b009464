"""The trials of `./dev bench train`, of which the tests make short runs. Each counts its faults."""

import hashlib
import random
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from kiln_testing.callers import crowd
from kiln_testing.operating import ADMIN_TOKEN, Admin, X, files_of, tree
from kiln_testing.programs import BIN, PATIENCE, Server, eventually
from kiln_testing.protocol import infer_request, outputs_of
from kiln_testing.reference import SHIFT_MANIFEST, layer_norm, write_safetensors
from kiln_testing.tuning import Run

# Enough that writing it takes a while.
TABLE = np.linspace(-1, 1, 1 << 17, dtype=np.float32)
CONFIG = {"lr_decay": 0.01, "weight_decay": {"penalty": 0.01}, "grad_clipping": {"norm": 100}}
REQUEST = infer_request("shift", {"x": X})


def write_models(models: Path) -> Path:
    weights = {"norm.gamma": np.ones(4, np.float32), "norm.beta": np.ones(4, np.float32)}
    write_safetensors(models / "shift/1/model.safetensors", weights | {"table": TABLE})
    (models / "shift/1/model.pbtxt").write_text(SHIFT_MANIFEST)
    return models


@contextmanager
def serving(models: Path, *flags: object, **options: Any) -> Iterator[Admin]:
    token = models.with_name("admin.token")
    token.write_text(ADMIN_TOKEN)
    server = Server("--models", models, "--admin-token-file", token, *flags, **options)
    try:
        yield Admin(server.connect())
    finally:
        server.stop()


def in_mounts(script: str, *arguments: object) -> list[object]:
    """A command for a server that first runs `script` in a mount namespace of its own."""
    shell = f'{script} && shift {len(arguments)} && exec "$@"'
    return ["unshare", "-Urm", "sh", "-c", shell, "sh", *arguments, BIN / "kiln-server"]


def advance(run: Run) -> None:
    """Takes the next step, which depends only on its number."""
    number = run.step + 1
    if number % 2:
        run.descend({"table": np.roll(TABLE, 1000 * number), "norm.beta": [-1, -2, -3, -4]})
    else:
        run.norm("layer_norm {}", "norm", {"x": X, "target": X + number})


def digest(version: Path) -> tuple[int, str]:
    """The step of a published version, and a hash of all its files."""
    files = files_of(version)
    return int(files["step"]), hashlib.sha256(
        repr(list(files)).encode() + b"".join(files.values())
    ).hexdigest()


def count_departures(folder: Path, digests: Iterable[tuple[int, str]]) -> int:
    """How many of these versions are not, bit for bit, what an unbroken run publishes."""
    departures = 0
    models = write_models(folder / "unbroken")
    with serving(models) as admin:
        run = Run(admin, config=CONFIG)
        for step, theirs in sorted(digests):
            while run.step < step:
                advance(run)
            departures += digest(models / f"shift/{run.publish(keep=1).version}") != (step, theirs)
    return departures


def kills(folder: Path, count: int) -> Counter[str]:
    """Kills the server at `count` random moments, and resumes after each."""
    models, chance = write_models(folder / "models"), random.Random(0)
    tally: Counter[str] = Counter()
    acknowledged: dict[int, int] = {}
    digests: dict[int, tuple[int, str]] = {}
    # The moments follow the machine's speed, so that on any machine some publishes get through.
    period, doing = 0.0, ""

    def cycle(run: Run) -> None:
        nonlocal period, doing
        start, doing = time.monotonic(), "killed stepping"
        for _ in range(3):
            advance(run)
        doing = "killed publishing"
        published = run.publish()
        acknowledged[published.version] = published.step
        took = time.monotonic() - start
        period = (period + took) / 2 if period else took

    for life in range(count + 1):
        with serving(models) as admin:
            names = [path.name for path in (models / "shift").iterdir()]
            versions = sorted(int(name) for name in names if name.isdigit())
            tally["partial"] += len(versions) != len(names)
            tally["partial"] += admin.states() != {versions[-1]: "READY"}
            for version in set(versions) - set(digests) - {1}:
                digests[version] = digest(models / f"shift/{version}")
                # This reads the record, the optimizer's, the config and the step.
                tally["partial"] += Run(admin, version=version).stop().step != digests[version][0]
            for version in versions[:-1]:
                shutil.rmtree(models / f"shift/{version}")
            if life == count:
                break
            run = Run(admin, config=None if life else CONFIG)
            if not life:
                cycle(run)
            killer = threading.Timer(chance.uniform(0, 2 * period), admin.server.process.kill)
            killer.start()
            with suppress(grpc.RpcError):
                while True:
                    cycle(run)
            killer.join()
            assert admin.server.wait() == -9, admin.server.log
            assert "code=" not in admin.server.log, admin.server.log
            tally[doing] += 1
    tally["acknowledged"], tally["versions"] = len(acknowledged), len(digests)
    tally["lost"] = sum(digests.get(number, (0,))[0] != at for number, at in acknowledged.items())
    tally["departures"] = count_departures(folder, digests.values())
    return tally


def failing_disk(folder: Path, admin: Admin, models: Path, faults: Iterable[Any]) -> Counter[str]:
    """Publishes a step within each of the context managers `faults`, and then again without it."""
    tally: Counter[str] = Counter()
    digests = []
    run = Run(admin, config=CONFIG)
    for fault in faults:
        advance(run)
        before, states, version = tree(models), admin.states(), None
        try:
            with fault:
                version = run.publish().version
        except grpc.RpcError:
            tally["refused"] += 1
            tally["partial"] += tree(models) != before or admin.states() != states
        again = run.publish(keep=1)
        tally["lost"] += again.created != (version is None) or version not in (None, again.version)
        tally["versions"] += 1
        digests.append(digest(models / f"shift/{again.version}"))
    tally["departures"] = count_departures(folder, digests)
    return tally


def full_disk(folder: Path, count: int) -> Counter[str]:
    """Publishes on a small file system that has `count` amounts of room, from none to enough."""
    (models := folder / "models").mkdir()
    script = 'mount -t tmpfs -o size=4m none "$1" && cp -r "$2"/. "$1"'
    with serving(models, command=in_mounts(script, models, write_models(folder / "seed"))) as admin:
        inside = Path(f"/proc/{admin.server.process.pid}/root{models}")

        @contextmanager
        def leaving(room: int) -> Iterator[None]:
            (inside / ".ballast").write_bytes(bytes(shutil.disk_usage(inside).free - room))
            try:
                yield
            finally:
                (inside / ".ballast").unlink()

        # The last pages are those of the small files.
        whole = 2 * TABLE.nbytes + 5 * 4096
        rooms = [whole * i // count for i in range(count)] + [
            whole - i * 4096 for i in (3, 2, 1, 0)
        ]
        return failing_disk(folder, admin, inside, map(leaving, rooms))


def inference_meanwhile(folder: Path, publishes: int, callers: int) -> Counter[str]:
    """Steps and publishes under callers, and holds each answer to the version that it names."""

    def call(stub: Any) -> tuple[int, bytes]:
        response = stub.Infer(REQUEST, timeout=PATIENCE)
        return response.version, outputs_of(response)["y"].tobytes()

    with serving(write_models(folder / "models")) as admin:
        run = Run(admin, config=CONFIG)
        expected, version = {}, 1
        with crowd(admin.server, callers, call) as outcomes:
            for _ in range(publishes + 1):
                gamma, beta = (each[0] for each in run.state(parameters=["norm.*"]).values())
                expected[version] = layer_norm(X, gamma, beta)
                advance(run)
                advance(run)
                # With steps that it must not show.
                eventually(lambda seen=version: any(each[0] == seen for each in list(outcomes)))
                version = run.publish(keep=2).version if len(expected) <= publishes else version
    tally: Counter[str] = Counter()
    for outcome, times in outcomes.items():
        tally["requests"] += times
        if isinstance(outcome, str):
            tally["failed"] += times
            continue
        y = np.frombuffer(outcome[1], np.float32).reshape(X.shape)
        fitting = [number for number, each in expected.items() if np.allclose(y, each, 0, 1e-5)]
        tally["mixed"] += times * (fitting != [outcome[0]])
    tally["versions"] = len(expected)
    return tally
