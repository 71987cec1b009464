"""Training, as the trials need it."""

from typing import Any

from kiln_testing.operating import X, bearer
from kiln_testing.programs import PATIENCE
from kiln_testing.protocol import to_message, training_pb2, training_pb2_grpc


def raise_shift(channel: Any, token: str, publish: bool) -> None:
    """Takes a step that adds 1 to the answers of "shift": AdaGrad's first is the learning rate."""
    stub = training_pb2_grpc.TrainingStub(channel)
    options = {"metadata": bearer(token), "timeout": PATIENCE}
    started = stub.Start(training_pb2.StartRequest(model="shift", parameters=["*.beta"]), **options)
    run = {"model": "shift", "run_id": started.run.id}
    norm = {"op": {"layer_norm": {}}, "path": "norm"}
    tensors = {"x": to_message("x", X), "target": to_message("target", X + 100)}
    stub.Step(
        training_pb2.StepRequest(**run, step=1, learning_rate=1, norm=norm | tensors), **options
    )
    if publish:
        stub.Publish(training_pb2.PublishRequest(**run), **options)
