"""Training through the service's own stubs, AdaGrad in float64, and the steps that Burn takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import text_format

from kiln_testing.operating import Admin
from kiln_testing.protocol import (
    Tensors,
    op_pb2,
    to_array,
    to_message,
    training_pb2,
    training_pb2_grpc,
)


class Run:
    """A run on the admin's server, which numbers its steps unless told otherwise."""

    def __init__(self, admin: Admin, model: str = "shift", **fields: Any) -> None:
        self.admin = admin
        self.stub = training_pb2_grpc.TrainingStub(admin.server.channel)
        response = self.stub.Start(
            training_pb2.StartRequest(model=model, **fields), **admin.options
        )
        self.started, self.warnings = response.run, list(response.warnings)
        self.names = {"model": model, "run_id": response.run.id}
        self.step = response.run.step

    def call(self, method: str, **fields: Any) -> Any:
        request = getattr(training_pb2, f"{method}Request")(**self.names | fields)
        return getattr(self.stub, method)(request, **self.admin.options)

    def take(self, **fields: Any) -> Any:
        response = self.call("Step", **{"step": self.step + 1, "learning_rate": 0.1} | fields)
        self.step = response.step
        return response

    def descend(self, gradients: Tensors, **fields: Any) -> Any:
        tensors = [to_message(path, value) for path, value in gradients.items()]
        return self.take(gradients={"tensors": tensors}, **fields)

    def norm(
        self, op: str, path: str, tensors: Tensors, momentum: Any = None, **fields: Any
    ) -> Any:
        norm = {name: to_message(name, value) for name, value in tensors.items()}
        norm |= {"op": text_format.Parse(op, op_pb2.Op()), "path": path, "momentum": momentum}
        return self.take(norm=norm, **fields)

    def publish(self, **fields: Any) -> Any:
        return self.call("Publish", **fields)

    def stop(self) -> Any:
        return self.call("Stop").run

    def state(self, **fields: Any) -> dict[str, tuple[np.ndarray, int, np.ndarray]]:
        """Each parameter's weight, time and sum."""
        got = self.call("Get", weights=True, **fields)
        return {
            state.path: (to_array(weight), state.time, to_array(state.sum))
            for weight, state in zip(got.weights, got.states, strict=True)
        }

    def bits(self) -> dict[str, tuple[bytes, int, bytes]]:
        return {path: (w.tobytes(), t, s.tobytes()) for path, (w, t, s) in self.state().items()}


def adagrad(state: Any, gradient: Any, rate: float, config: Mapping[str, Any]) -> Any:
    """The (weight, time, sum) after one step. `config` is as Burn's JSON has it."""
    weight, time, total = state
    g = np.asarray(gradient, np.float64)
    clipping = config.get("grad_clipping") or {}
    if "Value" in clipping:
        g = np.clip(g, -clipping["Value"], clipping["Value"])
    if "Norm" in clipping:
        g = g * min(1, clipping["Norm"] / max(np.linalg.norm(g), 1e-300))
    g = g + (config.get("weight_decay") or {"penalty": 0})["penalty"] * weight
    total = total + g * g
    rate = rate / (1 + time * config.get("lr_decay", 0))
    return weight - rate * g / (np.sqrt(total) + config.get("epsilon", 1e-5)), time + 1, total


# The modules of tests/oracles/burn/src/training.rs, and the ops of those that are norms.
NORMS = {
    "layer_norm": "layer_norm {}",
    "rms_norm": "rms_norm {}",
    "group_norm": "group_norm { num_groups: 3 }",
    "instance_norm": "instance_norm {}",
    "batch_norm": "batch_norm {}",
}
CONFIGS = ("default", "by_norm", "by_value")


def batches(first: int, last: int) -> list[dict[str, Any]]:
    """Steps `first` to `last` of each module. They use no generator, whose stream may change."""
    index = np.arange(96).reshape(2, 6, 8)
    made = []
    for step in range(first, last + 1):
        for number, module in enumerate(["linear", *NORMS]):
            x = np.float32((index * (index + 7 * step + number) % 101) / 32 - 1)
            target = np.float32(x * (1 + index % 3) + (index + step) % 5 / 4)
            made.append({"module": module, "rate": 0.1 - step / 500, "x": x, "target": target})
    return made


def train_as_burn_does(run: Run, first: int, last: int) -> None:
    """The server differentiates the norms, and is sent the gradients of the Linear."""
    for batch in batches(first, last):
        module, x, target = batch["module"], batch["x"], batch["target"]
        if module in NORMS:
            run.norm(NORMS[module], module, {"x": x, "target": target}, learning_rate=batch["rate"])
            continue
        weight, bias = (np.float64(each[0]) for each in run.state(parameters=["linear.*"]).values())
        dy = (2 * (x @ weight + bias - target) / x.size).reshape(-1, 8)
        gradients = {"linear.weight": x.reshape(-1, 8).T @ dy, "linear.bias": dy.sum(0)}
        run.descend(gradients, learning_rate=batch["rate"])
