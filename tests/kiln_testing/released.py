"""What tests/data/released keeps of each release, and the questions that are put to a build.

tests/oracles/record_release.py puts them to the released build, and the tests to today's.
"""

import importlib.util
import json
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.programs import PATIENCE, Server, run, succeeded
from kiln_testing.protocol import ROOT

RELEASED = ROOT / "tests/data/released"
# The labels whose values come from the build, the machine or the repository.
VARYING_LABELS = {"isa", "model", "onednn", "version"}

Arrays = dict[str, np.ndarray]

_unpacked = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Release:
    folder: Path

    def __str__(self) -> str:
        return self.folder.name

    def facts(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_text())

    def arrays(self, file: str, prefix: str) -> Arrays:
        """Those that are named PREFIX/NAME, by NAME."""
        with np.load(self.folder / f"{file}.npz") as stored:
            paths = {name: name.rpartition("/") for name in stored}
            return {
                last: stored[name] for name, (start, _, last) in paths.items() if start == prefix
            }

    def import_client(self) -> Any:
        """Its kiln_client, under a name that lets today's be imported too."""
        name = f"kiln_client_{self}"
        if name not in sys.modules:
            (wheel,) = self.folder.glob("*.whl")
            shutil.unpack_archive(wheel, Path(_unpacked.name, name), "zip")
            start = Path(_unpacked.name, name, "kiln_client/__init__.py")
            spec = importlib.util.spec_from_file_location(name, start)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    @contextmanager
    def serving(self, programs: Path, scratch: Path) -> Iterator[Server]:
        """A server of a copy of its repository, in `scratch`, that takes admin calls."""
        shutil.copytree(self.folder / "repository", scratch / "models")
        with admin_server(programs, scratch / "models", scratch / "admin.token") as server:
            yield server


def releases() -> list[Release]:
    found = [Release(image.parent) for image in sorted(RELEASED.glob("*/protos.binpb"))]
    assert found, f"{RELEASED} has no release"
    return found


@contextmanager
def admin_server(programs: Path, models: Path, token: Path) -> Iterator[Server]:
    token.write_text(ADMIN_TOKEN)
    # So that a test can name the model that failed to load.
    flags = ["--models", models, "--admin-token-file", token, "--ready-when", "all-tried"]
    server = Server(*flags, command=[programs / "kiln-server"])
    try:
        yield server.connect()
    finally:
        server.stop()


def admin_client(sdk: Any, server: Server) -> Any:
    return sdk.Client(server.address, token=ADMIN_TOKEN, timeout=PATIENCE)


def commands(programs: Path, *words: str) -> dict[str, dict[str, str]]:
    """For the command `words` and each command under it, the help of each flag."""
    text = succeeded(run(programs / words[0], *words[1:], "--help"))
    flags = {}
    for names, entry in re.findall(r"^ {2,10}((?:-[\w-]+,? *)+)(.*(?:\n {11,}.*)*)", text, re.M):
        flags |= dict.fromkeys(re.findall(r"[\w-]+", names), entry)
    found = {" ".join(words): flags}
    for section in re.findall(r"^SUBCOMMANDS:\n((?: .*\n)+)", text, re.M | re.I):
        for name in re.findall(r"^  ([\w-]+)", section, re.M):
            found |= commands(programs, *words, name)
    return found


def variables(program: Path) -> list[str]:
    """The KILN_* names in its help, and in the program itself, as those that no flag has are."""
    text = succeeded(run(program, "--help")).encode() + program.read_bytes()
    found = re.findall(rb"(?:Env:|\0)(KILN_[A-Z0-9_]+)(?=[)\0])|\$(KILN_[A-Z0-9_]+)", text)
    return sorted({(first or second).decode() for first, second in found})


def metrics(sdk: Any, server: Server) -> dict[str, dict[str, Any]]:
    """Makes a server of a release's repository show every metric. Gives their types and labels."""
    x = np.arange(8, dtype=np.float32)[None]
    with admin_client(sdk, server) as admin, sdk.Client(server.address) as caller:
        admin.infer("uploaded", x=x)
        with admin.stream() as stream:
            stream.layer_norm(x, weights="bare:layer_norm")
        with warnings.catch_warnings(action="ignore"):
            admin.quantize([np.nan, 1], min_range=0, max_range=1)
        with suppress(sdk.UnauthenticatedError, sdk.PermissionDeniedError):
            caller.unload("uploaded", timeout=PATIENCE)
        with admin.train("tuned") as tuning:
            tuning.step_norm("layer_norm", "layer_norm", x, target=x, learning_rate=0.1)
            text = server.scrape()
    found = {}
    for name, kind in re.findall(r"^# TYPE ((?:kiln|process)_\w+) (\w+)$", text, re.M):
        # A histogram's series that have no observation are no promise.
        samples = "".join(re.findall(rf"^{name}(?:{{.*|_count{{.*}} [1-9])", text, re.M))
        labels: dict[str, list[str]] = {}
        for label, value in sorted(set(re.findall(r'(\w+)="([^"]*)"', samples))):
            labels.setdefault(label, []).extend([] if label in VARYING_LABELS else [value])
        found[name] = {"type": kind, "labels": labels}
    return found


def take_steps(tuning: Any, inputs: Mapping[str, np.ndarray]) -> Arrays:
    """A step of gradients and two of norms. Gives their results, and the run's state after them."""
    gradients = {path: inputs[path] for path in ("linear.weight", "linear.bias")}
    tuning.step_gradients(gradients, learning_rate=0.1)
    results = {}
    for norm in ("layer_norm", "batch_norm"):
        x, target = inputs[f"{norm}.x"], inputs[f"{norm}.target"]
        stepped = tuning.step_norm(norm, norm, x, target=target, learning_rate=0.1)
        results |= {f"{norm}.loss": stepped.loss, f"{norm}.diff_x": stepped.diff_x}
    state = tuning.get(weights=True)
    results |= {"step": state.step, **state.weights}
    for path, (time, total) in state.states.items():
        results |= {f"{path}.time": time, f"{path}.sum": total}
    return {name: np.asarray(value) for name, value in results.items()}
