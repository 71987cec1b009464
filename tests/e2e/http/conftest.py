"""The fixtures of the HTTP tests."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest
from kiln_testing.cases import ARCHITECTURES, TEXT_MODELS
from kiln_testing.http_calls import RawConnection
from kiln_testing.image_cases import IMAGE_MODELS
from kiln_testing.programs import EXAMPLES, PATIENCE, SERVER_DEFAULTS, Server


@pytest.fixture(scope="session")
def web() -> Iterator[Server]:
    """A server of the tiny text models, "splade" and "layer_norm", which the tests share."""
    tensors = f"layer_norm={EXAMPLES / 'layer_norm/1'}"
    ids = ("--model-id", tensors, "--model-id", f"splade={ARCHITECTURES / 'bert_splade'}")
    shared = Server("--models", TEXT_MODELS, *ids, "--http-address", "127.0.0.1:0")
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.fixture(scope="session")
def photos() -> Iterator[Server]:
    """A server of some tiny models of images, and two of text, which the tests share."""
    folders = [IMAGE_MODELS / name for name in ("clip", "vit_classifier", "vit_embedder")]
    folders += [TEXT_MODELS / name for name in ("embedder", "reranker")]
    shared = Server(*(f"--model-id={each}" for each in folders), "--http-address", "127.0.0.1:0")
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
