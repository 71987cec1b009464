"""Whether callers notice that a model is replaced, or lose a request when the server stops."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import numpy as np
from harness import MIB, Case, Figure
from hosted import slow_repository, slow_request
from kiln_testing import protocol, reference
from kiln_testing.programs import PATIENCE, eventually
from operated import Operated, call_shift, calling, operate

CALLERS = 16
RELOADS = 200
STOPS = 5

CORRUPTIONS: list[Callable[[Path], object]] = [
    lambda folder: os.truncate(folder / "model.safetensors", 100),
    lambda folder: (folder / "model.safetensors").unlink(),
    lambda folder: os.truncate(folder / "model.pbtxt", 70),
    lambda folder: reference.write_safetensors(
        folder / "model.safetensors", {"norm.gamma": np.ones(5, np.float32)}
    ),
]


def cases() -> Iterator[Case]:
    yield Case(f"serving: {RELOADS} reloads under {CALLERS} callers", reloads)
    yield Case("serving: SIGTERM under load", partial(stops, during_load=False))
    yield Case("serving: SIGTERM during a load", partial(stops, during_load=True))


def reloads() -> Iterator[Figure]:
    matches: list[bool] = []
    failures: list[str] = []
    versions: set[int] = set()

    def call(stub: Any, rng: Any) -> bool:
        try:
            version, match = call_shift(stub, rng.standard_normal((8, 4), np.float32))
        except grpc.RpcError as error:
            failures.append(error.details())
        else:
            matches.append(match)
            versions.add(version)
        return True

    corrupt = misjudged = 0
    with (
        TemporaryDirectory() as folder,
        operate(Path(folder)) as kiln,
        calling(kiln.server, CALLERS, call),
    ):
        for version in range(2, RELOADS + 2):
            corruption = None if version % 5 else CORRUPTIONS[version % len(CORRUPTIONS)]
            loaded = kiln.publish(version, corruption)
            corrupt += corruption is not None
            misjudged += loaded != (corruption is None)
            # Some of the calls that end from here on began after the load.
            goal = len(matches) + len(failures) + 2 * CALLERS
            eventually(lambda goal=goal: len(matches) + len(failures) >= goal)

    detail = f"of {len(matches) + len(failures)} {' '.join(failures[:1])}"
    yield Figure("failed requests", len(failures), "", at_most=0, detail=detail)
    detail = f"{len(versions)} versions answered"
    yield Figure("answers of another version", matches.count(False), "", at_most=0, detail=detail)
    yield Figure(
        "loads with the wrong result", misjudged, "", at_most=0, detail=f"{corrupt} corrupt"
    )


def stops(during_load: bool) -> Iterator[Figure]:
    lost: list[str] = []
    open_at_signal = 0
    for _ in range(STOPS):
        with slow_repository() as models, operate(models, "--log-requests", "all") as kiln:
            open_at_signal += stop(kiln, during_load, lost)
    detail = f"in {STOPS} stops, with {open_at_signal} open at the signals {' '.join(lost[:1])}"
    yield Figure("accepted requests lost", len(lost), "", at_most=0, detail=detail)


def stop(kiln: Operated, during_load: bool, lost: list[str]) -> int:
    """Returns how many requests the server held just before the signal.

    A request is lost if it fails other than by being turned away, or if the log says that it ran
    and its caller has no answer.
    """
    server = kiln.server
    answered: set[str] = set()
    expected = server.inference.Infer(slow_request(), PATIENCE).outputs

    def call(stub: Any, rng: Any) -> bool:
        request = slow_request(id=secrets.token_hex(8))
        try:
            if stub.Infer(request, PATIENCE).outputs == expected:
                answered.add(request.id)
        except grpc.RpcError as error:
            if not re.search("the server is stopping|failed to connect", error.details()):
                lost.append(error.details())
            return False
        return True

    if during_load:
        weights = {"table": np.zeros(64 * MIB, np.float32)}
        reference.write_safetensors(kiln.models / "large/1/model.safetensors", weights)
    with calling(server, CALLERS, call):
        eventually(lambda: len(answered) >= 2 * CALLERS)
        held = int(server.metric("kiln_admitted_requests"))
        load = kiln.start_load("large") if during_load else None
        if load:
            eventually(lambda: is_loading(kiln) or load.done())
            if load.done():
                raise AssertionError("the load ended before it could be interrupted")
        server.process.terminate()
        if status := server.wait():
            raise AssertionError(f"the server exited with {status}:\n{server.log}")
        # A load that is not done soon after the signal is stopped, and says so.
        if load and load.exception() and "the server is stopping" not in load.details():
            lost.append(f"Load: {load.details()}")
    ran = set(re.findall(r"\bid=\"?([0-9a-f]{16})\b.* code=\"?OK\b", server.log))
    lost += (f"only one side has {request}" for request in ran ^ answered)
    return held


def is_loading(kiln: Operated) -> bool:
    models = kiln.server.models.List(protocol.models_pb2.ListRequest(), PATIENCE).models
    return any(model.state == model.LOADING for model in models)
