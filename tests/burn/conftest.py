"""The fixtures of the tests of kiln-burn. `./dev test burn` runs them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("kiln_testing")

from kiln_testing.models.traced import burn_cases  # noqa: E402
from kiln_testing.programs import Server, succeeded  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "slow: CI leaves it out")


@pytest.fixture
def serve() -> Iterator[Callable[..., Server]]:
    """Starts servers, with Server's flags, that are stopped after the test."""
    with ExitStack() as stack:

        def start(*flags: object, credentials: Any = None) -> Server:
            server = Server(*flags)
            stack.callback(server.stop)
            return server.connect(credentials)

        yield start


@pytest.fixture
def export(tmp_path: Path) -> Callable[[str], Path]:
    """Exports a case into a repository of its own.

    The model `free` has the free axes. Each `fixedN` has other sizes, and an example of them.
    """

    def write(case: str) -> Path:
        succeeded(burn_cases("export", case, tmp_path / case))
        return tmp_path / case

    return write
