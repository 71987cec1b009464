"""The fixtures of the deployment trials. `./dev test deploy` runs them, as root, in network and
mount namespaces of their own.
"""

import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("containers", "kiln_testing")

from containers import Storage  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def isolated():
    """The trials take fixed ports and add interfaces, which they must not do on a real network."""
    if any(name.startswith(("en", "eth", "wl")) for _, name in socket.if_nameindex()):
        pytest.exit("the trials need a network namespace: run them with ./dev test deploy")


@pytest.fixture(scope="session")
def storage() -> Iterator[Storage]:
    """Holds the image, built from the source as it is now."""
    # Short, since podman bounds the length of its paths.
    with tempfile.TemporaryDirectory(prefix="kiln-trial-") as folder:
        storage = Storage(Path(folder))
        try:
            storage.make_builder()
            storage.build()
            yield storage
        finally:
            storage.clear()
