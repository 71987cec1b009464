"""A training run, which stays on the replica that has it."""

import json
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from google.protobuf import json_format
from numpy.typing import ArrayLike

from . import _wire
from ._connection import Connection, Deadline, Replica
from ._errors import InvalidArgumentError, NotFoundError, UnavailableError, warn
from ._models import TensorInfo, tensor_infos
from ._requests import Op, set_op
from ._tensors import Array, Input, decode_tensor
from ._transfer import FilePath

# Burn's AdaGradConfig: its JSON file, or what that holds. It may lie under the key "optimizer".
Config = FilePath | Mapping[str, Any]


class LrDecayState(NamedTuple):
    """What AdaGrad remembers of one parameter."""

    # The number of steps that have had a gradient for it.
    time: int
    # Of its squared gradients. None if it was not asked for.
    sum: Array | None


@dataclass(frozen=True)
class Stepped:
    step: int
    # Of a norm with a target, before the update.
    loss: float | None
    # Of a norm: the gradient at its input.
    diff_x: Array | None


@dataclass(frozen=True)
class Published:
    version: int
    step: int
    # False if that step had been published already.
    created: bool
    # False if the model is unloaded, or if the pin or a newer version keeps it from serving.
    serving: bool
    removed_versions: tuple[int, ...]


@dataclass(frozen=True)
class Snapshot:
    step: int
    # Both are by path.
    states: dict[str, LrDecayState]
    weights: dict[str, Array]


def _field(message: str, field: str, content: _wire.Pieces) -> _wire.Pieces:
    return _wire.delimited(_wire.field_number(message, field), content)


def _patterns(patterns: str | Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def start_request(
    model: str,
    version: int | None,
    config: Config | None,
    parameters: str | Iterable[str],
    optimizer: FilePath | bytes | None,
    fresh: bool,
    states: Mapping[str, tuple[int, ArrayLike | None]],
) -> bytes:
    request = _wire.message_class("StartRequest")(
        model=model, version=version, parameters=_patterns(parameters), request_id=uuid.uuid4().hex
    )
    if config is not None:
        try:
            given = config if isinstance(config, Mapping) else json.loads(Path(config).read_bytes())
            # Burn's examples save the optimizer's config within the one for the whole training.
            json_format.ParseDict(dict(dict(given).get("optimizer", given)), request.config)
        except (json_format.ParseError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"the config is not an AdaGradConfig: {error}") from None
        request.config.SetInParent()
    if fresh and optimizer is not None:
        raise InvalidArgumentError("a run is either fresh or from an optimizer's record")
    if fresh:
        request.fresh = True
    pieces = [request.SerializeToString()]
    if optimizer is not None:
        record = optimizer if isinstance(optimizer, bytes) else Path(optimizer).read_bytes()
        pieces += _field("StartRequest", "optimizer_record", [record])
    for path, (time, total) in states.items():
        state = [_wire.message_class("LrDecayState")(path=path, time=time).SerializeToString()]
        if total is not None:
            state += _field("LrDecayState", "sum", Input(path, total).encode())
        pieces += _field("StartRequest", "states", state)
    return _wire.join(pieces)


class TrainingRun:
    """Tunes a private copy of a model's parameters, in one replica's memory. Thread-safe.

    It numbers the steps. A step whose answer is lost can be made again with the same arguments,
    and then counts once. Leaving a `with` stops the run, and loses what it has not published.
    """

    id: str
    # The number of the latest step that is known to have been taken, or 0.
    step: int
    # The version that the run started from or last published, and that version's step.
    base_version: int
    base_step: int
    # Burn's AdaGradConfig, with its defaults written out.
    config: dict[str, Any]
    # Those that it tunes, by path.
    parameters: dict[str, TensorInfo]

    def __init__(self, connection: Connection, replica: Replica, model: str) -> None:
        self._connection = connection
        self._replica = replica
        self._lock = threading.RLock()
        self._stopped = False
        self.model = model
        self.id = ""

    def _take_up(self, run: Any) -> None:
        self.id, self.step = run.id, run.step
        self.base_version, self.base_step = run.base_version, run.base_step
        self.config = json_format.MessageToDict(run.config)
        self.parameters = tensor_infos(run.parameters)

    def _start(self, request: bytes, deadline: Deadline, wait: bool) -> None:
        reply = self._replica.send("/kiln.v1.Training/Start", request, deadline, wait)
        response = _wire.message_class("StartResponse").FromString(reply)
        self._take_up(response.run)
        for warning in response.warnings:
            warn(warning)

    def _send(self, method: str, request: _wire.Pieces, timeout: float | None) -> bytes:
        path, message = f"/kiln.v1.Training/{method}", _wire.join(request)
        deadline = self._connection.deadline(timeout)
        try:
            if method != "Stop":
                # gRPC does not retry a call whose reply had begun to arrive.
                with suppress(UnavailableError):
                    return self._replica.send(path, message, deadline)
            return self._replica.send(path, message, deadline)
        except NotFoundError:
            # The call had no effect. A load balancer may have given the connection to another
            # replica.
            for other in self._connection.others(deadline):
                with suppress(NotFoundError, UnavailableError):
                    reply = other.send(path, message, deadline)
                    self._replica = other
                    return reply
                other.channel.close()
            raise

    def _header(self, method: str, **fields: object) -> bytes:
        request = _wire.message_class(f"{method}Request")
        return bytes(request(model=self.model, run_id=self.id, **fields).SerializeToString())

    def _step(self, kind: _wire.Pieces, learning_rate: float, timeout: float | None) -> Stepped:
        with self._lock:
            header = self._header("Step", step=self.step + 1, learning_rate=learning_rate)
            reply = self._send("Step", [header, *kind], timeout)
            self.step += 1
        response, diff_x = _wire.parse("StepResponse", reply, "diff_x")
        for warning in response.warnings:
            warn(warning)
        loss = response.loss if response.HasField("loss") else None
        return Stepped(response.step, loss, decode_tensor(diff_x[-1])[1] if diff_x else None)

    def step_gradients(
        self,
        gradients: Mapping[str, ArrayLike],
        *,
        learning_rate: float,
        timeout: float | None = None,
    ) -> Stepped:
        """Updates the parameters that have a gradient, by path."""
        tensors: _wire.Pieces = []
        for path, gradient in gradients.items():
            tensors += _field("StepRequest.Gradients", "tensors", Input(path, gradient).encode())
        return self._step(_field("StepRequest", "gradients", tensors), learning_rate, timeout)

    def step_norm(
        self,
        op: Op,
        path: str,
        x: ArrayLike,
        *,
        learning_rate: float,
        target: ArrayLike | None = None,
        diff_y: ArrayLike | None = None,
        momentum: float | None = None,
        timeout: float | None = None,
    ) -> Stepped:
        """Runs the norm at `path` forward and backward, and updates it.

        target: What its output should be, by mean squared error.
        diff_y: Or else, the gradient of the caller's loss at its output.
        momentum: Of a batch_norm's running statistics. Default: 0.1.
        """
        if (target is None) == (diff_y is None):
            raise InvalidArgumentError("a norm's step takes either target or diff_y")
        norm = _wire.message_class("StepRequest.Norm")(path=path, momentum=momentum)
        set_op(norm.op, op)
        pieces = [norm.SerializeToString()]
        for name, value in {"x": x, "target": target, "diff_y": diff_y}.items():
            if value is not None:
                pieces += _field("StepRequest.Norm", name, Input(name, value).encode())
        return self._step(_field("StepRequest", "norm", pieces), learning_rate, timeout)

    def publish(
        self,
        *,
        precision: Literal["FP16", "FP32", "FP64"] = "FP32",
        keep: int | None = None,
        timeout: float | None = None,
    ) -> Published:
        """Stores the weights and the optimizer's state as the next version, and serves it.

        keep: Afterwards, removes all but this many of the newest versions. Default: removes none.
        """
        with self._lock:
            header = self._header("Publish", step=self.step, precision=precision, keep=keep)
            reply = self._send("Publish", [header], timeout)
            done = _wire.message_class("PublishResponse").FromString(reply)
            self.base_version, self.base_step = done.version, done.step
        for warning in done.warnings:
            warn(warning)
        removed = tuple(done.removed_versions)
        return Published(done.version, done.step, done.created, done.serving, removed)

    def get(
        self,
        parameters: str | Iterable[str] = (),
        *,
        sums: bool = True,
        weights: bool = False,
        timeout: float | None = None,
    ) -> Snapshot:
        """The state of the parameters that match the patterns, by default all. Updates `step`."""
        chosen = _patterns(parameters)
        with self._lock:
            header = self._header("Get", parameters=chosen, omit_sums=not sums, weights=weights)
            reply = self._send("Get", [header], timeout)
            response, tensors = _wire.parse("GetResponse", reply, "weights")
            self._take_up(response.run)
        states = {}
        for state in response.states:
            total = decode_tensor(state.sum.SerializeToString())[1] if sums else None
            states[state.path] = LrDecayState(state.time, total)
        return Snapshot(response.run.step, states, dict(map(decode_tensor, tensors)))

    def stop(self, *, timeout: float | None = None) -> None:
        """Ends the run. The steps that it has not published are lost."""
        with self._lock:
            if not self._stopped:
                self._send("Stop", [self._header("Stop")], timeout)
                self._stopped = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(NotFoundError):
            self.stop()
