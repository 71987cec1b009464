"""The fixtures of the deployment trials. `./dev test deploy` runs them, as root, in network and
mount namespaces of their own. The modules of tests/e2e can be imported.
"""

import socket

import pytest

pytest.register_assert_rewrite("callers", "programs", "protocol", "reference")


@pytest.fixture(scope="session", autouse=True)
def isolated():
    """The trials take fixed ports and add interfaces, which they must not do on a real network."""
    if any(name.startswith(("en", "eth", "wl")) for _, name in socket.if_nameindex()):
        pytest.exit("the trials need a network namespace: run them with ./dev test deploy")
