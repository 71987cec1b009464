"""A server that is managed while it runs, and callers that look at each of its answers."""

import secrets
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import grpc
import numpy as np
from kiln_testing import protocol, reference
from kiln_testing.programs import PATIENCE, Server


class Operated:
    def __init__(self, server: Server, models: Path, token: str) -> None:
        self.server = server
        self.models = models
        self._metadata = [("authorization", f"Bearer {token}")]

    def start_load(self, model: str) -> Any:
        """The future of a Load call."""
        request = protocol.models_pb2.LoadRequest(model=model)
        return self.server.models.Load.future(request, PATIENCE, self._metadata)

    def publish(self, version: int, corrupt: Callable[[Path], object] | None = None) -> bool:
        """Makes `version` of the model `shift` the only one on disk. Returns whether it loaded."""
        shutil.rmtree(self.models / "shift", ignore_errors=True)
        folder = reference.write_shift_model(self.models / f"shift/{version}", version)
        if corrupt:
            corrupt(folder)
        return bool(self.start_load("shift").code() == grpc.StatusCode.OK)


@contextmanager
def operate(models: Path, *flags: object) -> Iterator[Operated]:
    """Serves `models`, to which it adds version 1 of `shift`. The server must exit with 0."""
    reference.write_shift_model(models / "shift/1", 1)
    token = secrets.token_hex()
    with NamedTemporaryFile() as file:
        Path(file.name).write_text(token)
        admin = ("--admin-token-file", file.name)
        server = Server("--models", models, "--shutdown-delay", "0", *admin, *flags)
        try:
            yield Operated(server.connect(), models, token)
        finally:
            server.stop()


def call_shift(stub: Any, x: Any) -> tuple[int, bool]:
    """The version that `shift` reports, and whether its answer is that version's."""
    response = stub.Infer(protocol.infer_request("shift", {"x": x}), PATIENCE)
    expected = reference.layer_norm(x, beta=response.version)
    return response.version, np.allclose(protocol.outputs_of(response)["y"], expected, 0, 0.01)


@contextmanager
def calling(server: Server, count: int, call: Callable[[Any, Any], bool]) -> Iterator[None]:
    """Runs `count` callers, each on its own connection, until the block ends.

    Each repeats `call(stub, rng)` for as long as that returns true. Their exceptions are raised.
    """
    ended = threading.Event()

    def caller(seed: int) -> None:
        rng = np.random.default_rng(seed)
        with server.open_channel() as channel:
            stub = protocol.inference_pb2_grpc.InferenceStub(channel)
            while not ended.is_set() and call(stub, rng):
                pass

    with ThreadPoolExecutor(count) as pool:
        callers = [pool.submit(caller, seed) for seed in range(count)]
        try:
            yield
        finally:
            ended.set()
        for each in callers:
            each.result()
