"""The fixtures of the HTTP tests."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.http_calls import RawConnection
from kiln_testing.programs import EXAMPLES, PATIENCE, SERVER_DEFAULTS, Server


@pytest.fixture(scope="session")
def web() -> Iterator[Server]:
    """A server of the tiny text models and "layer_norm", which the tests share."""
    tensors = f"layer_norm={EXAMPLES / 'layer_norm/1'}"
    shared = Server("--models", TEXT_MODELS, "--model-id", tensors, "--http-address", "127.0.0.1:0")
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture(autouse=True)
def http_on(monkeypatch: pytest.MonkeyPatch) -> None:
    """Has each server that a test starts listen for HTTP."""
    monkeypatch.setitem(SERVER_DEFAULTS, "KILN_HTTP_ADDRESS", "127.0.0.1:0")


@pytest.fixture
def dial() -> Iterator[Callable[[Server], RawConnection]]:
    """Opens connections that are closed after the test."""
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(
            closing(RawConnection(server.http_address, PATIENCE))
        )
