"""The fixtures of the end-to-end tests, which run the built programs on loopback."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pytest

pytest.register_assert_rewrite("kiln_testing")

from kiln_testing.operating import ADMIN_TOKEN, Admin  # noqa: E402
from kiln_testing.programs import EXAMPLES, Server, run, succeeded  # noqa: E402
from kiln_testing.reference import write_shift_model  # noqa: E402


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """A server of the examples, with the default settings, that the tests share."""
    shared = Server("--models", EXAMPLES)
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture
def launch() -> Iterator[Callable[..., Server]]:
    """Starts servers, with Server's arguments, that are stopped after the test."""
    with ExitStack() as stack:

        def start(*flags: object, **options: Any) -> Server:
            started = Server(*flags, **options)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def serve(launch: Callable[..., Server]) -> Callable[..., Server]:
    """Like `launch`, but waits for the server and connects, with TLS if given `credentials`."""
    return lambda *flags, credentials=None, **rest: launch(*flags, **rest).connect(credentials)


@pytest.fixture
def external_data() -> Path:
    """The folder of other people's files."""
    if "KILN_EXTERNAL_DATA" not in os.environ:
        pytest.skip("KILN_EXTERNAL_DATA is not set")
    return Path(os.environ["KILN_EXTERNAL_DATA"]).resolve()


@pytest.fixture
def rng() -> np.random.Generator:
    return np.random.default_rng(0)


@pytest.fixture
def repository(tmp_path: Path) -> Path:
    """A repository of version 1 of the model "shift"."""
    write_shift_model(tmp_path / "models/shift/1", 1)
    return tmp_path / "models"


@pytest.fixture
def operate(serve: Callable[..., Server], repository: Path, tmp_path: Path) -> Callable[..., Admin]:
    """Like `serve`, for a server of `repository` that takes admin calls."""
    token = tmp_path / "admin.token"
    token.write_text(ADMIN_TOKEN)
    own = ["--models", repository, "--admin-token-file", token]
    return lambda *flags, **options: Admin(serve(*own, *flags, **options))


@pytest.fixture(scope="session")
def pki(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folders old/ and new/, each of an authority, and of a server and a client under it."""
    root = tmp_path_factory.mktemp("pki")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", "subjectAltName=IP:127.0.0.1"]
    for age in ("old", "new"):
        (root / age).mkdir()
        for name, extra in {"ca": [], "server": signed, "client": signed}.items():
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
            files = ["-subj", f"/CN={age} {name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
            succeeded(run("openssl", "req", "-x509", *key, *files, *extra, cwd=root / age))
    return root
