"""A mock of the Hub, and an environment that leads only to it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from kiln_testing.mock_hub import MockHub


@pytest.fixture
def start_hub() -> Iterator[Callable[..., MockHub]]:
    with ExitStack() as stack:

        def start(certificates: Path | None = None) -> MockHub:
            started = MockHub(certificates)
            stack.callback(started.close)
            return started

        yield start


@pytest.fixture
def cache(tmp_path: Path) -> Path:
    return tmp_path / "hf/hub"


@pytest.fixture
def hub(start_hub: Callable[..., MockHub], cache: Path, monkeypatch: pytest.MonkeyPatch) -> MockHub:
    """The programs that the test starts use it and `cache`, and have no token."""
    theirs = ("HF_", "HUGGING", "TRANSFORMERS_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
    for name in [name for name in os.environ if name.startswith(theirs)]:
        monkeypatch.delenv(name)
    started = start_hub()
    monkeypatch.setenv("HF_ENDPOINT", started.url)
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    return started
