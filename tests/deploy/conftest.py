"""The fixtures of the deployment trials. `./dev test deploy` runs them, as root, in network and
mount namespaces of their own.
"""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("containers", "kiln_testing")

from containers import HUB_HOST, HUB_NAME, Storage  # noqa: E402
from kiln_testing.cases import TEXT_MODELS  # noqa: E402
from kiln_testing.mock_hub import MockHub  # noqa: E402
from kiln_testing.operating import files_of  # noqa: E402
from kiln_testing.pki import write_certificates  # noqa: E402
from kiln_testing.programs import run, succeeded  # noqa: E402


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


@pytest.fixture(scope="session")
def hub_pki(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its ca.crt is the authority of `hub`."""
    folder = tmp_path_factory.mktemp("hub") / "pki"
    write_certificates(folder, f"DNS:{HUB_NAME},IP:{HUB_HOST}")
    (folder / "tls.crt").rename(folder / "server.pem")
    (folder / "tls.key").rename(folder / "server.key")
    return folder


@pytest.fixture
def hub(hub_pki: Path) -> Iterator[MockHub]:
    """A mock Hub that containers can reach, with shop/embedder and shop/reranker."""
    succeeded(run("ip", "address", "replace", f"{HUB_HOST}/32", "dev", "lo"))
    with closing(MockHub(hub_pki, HUB_HOST)) as mock:
        for name in ("embedder", "reranker"):
            mock.publish(f"shop/{name}", files_of(TEXT_MODELS / name))
        yield mock
