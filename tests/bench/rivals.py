"""Triton and MLServer, from tests/envs/servers.yml, hosting the model `norm` on oneDNN's kernel."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
from google.protobuf.wrappers_pb2 import BoolValue, StringValue
from harness import PROGRAMS, ROOT
from hosted import LayerNorm
from kiln_testing.programs import CHANNEL_OPTIONS, PATIENCE, environment, eventually
from servers import Server

PREFIX = ROOT / ".deps/servers"
MODELS = Path(__file__).parent / "rival_models"
TRITON = PREFIX / "lib/python3.12/site-packages/pytriton/tritonserver"

TRITON_CONFIG = """\
backend: "python"
max_batch_size: 64
input {{ name: "x" data_type: TYPE_FP32 dims: {shape} }}
output {{ name: "y" data_type: TYPE_FP32 dims: {shape} }}
instance_group {{ kind: KIND_CPU count: {instances} }}
"""


@contextmanager
def triton(work: LayerNorm, instances: int, batching: bool) -> Iterator[Server]:
    """Triton batches only along an axis of its own, so its requests have a leading 1."""
    with workspace(work) as folder:
        backend = shutil.copytree(TRITON / "backends", folder / "backends") / "python"
        (backend / "libtriton_python.so").unlink()
        # A copy would not find the libraries that lie beside the original.
        (backend / "libtriton_python.so").symlink_to(TRITON / "backends/python/libtriton_python.so")
        stub = "triton_python_backend_stub"
        (backend / stub).symlink_to(TRITON / "python_backend_stubs/3.12" / stub)
        model = folder / "models/norm"
        (model / "1").mkdir(parents=True)
        shutil.copy(MODELS / "triton_model.py", model / "1/model.py")
        shutil.copy(MODELS / "kernel.py", model / "1")
        config = TRITON_CONFIG.format(shape=list(work.x.shape), instances=instances)
        (model / "config.pbtxt").write_text(config + ("dynamic_batching {}" if batching else ""))
        (port,) = free_ports(1)
        flags = [f"--model-repository={model.parent}", f"--backend-directory={backend.parent}"]
        flags += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
        flags += ["--allow-http=false", "--allow-metrics=false", "--log-info=false"]
        flags += ["--grpc-infer-allocation-pool-size=128", "--exit-timeout-secs=5"]
        with run(folder, port, TRITON / "bin/tritonserver", *flags) as server:
            yield server


@contextmanager
def mlserver(work: LayerNorm, workers: int, batching: bool) -> Iterator[Server]:
    """With no `workers`, the model runs in the server's own process."""
    with workspace(work) as folder:
        port, http_port = free_ports(2)
        settings = {"host": "127.0.0.1", "grpc_port": port, "http_port": http_port}
        settings |= {"debug": False, "metrics_endpoint": None, "parallel_workers": workers}
        (folder / "settings.json").write_text(json.dumps(settings))
        model: dict[str, object] = {"name": "norm", "implementation": "mlserver_model.LayerNorm"}
        model |= {"max_batch_size": 8, "max_batch_time": 0.001} if batching else {}
        (folder / "model-settings.json").write_text(json.dumps(model))
        with run(folder, port, PREFIX / "bin/mlserver", "start", folder) as server:
            yield server


@contextmanager
def workspace(work: LayerNorm) -> Iterator[Path]:
    with TemporaryDirectory() as name:
        work.weights.tofile(Path(name, "weights"))
        Path(name, "layer_norm.so").symlink_to(PROGRAMS / "libbench_layer_norm.so")
        yield Path(name)


def free_ports(count: int) -> list[int]:
    """Neither server tells which port it took if it is given 0."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def run(folder: Path, port: int, *command: object) -> Iterator[Server]:
    python = {"PYTHONHOME": PREFIX, "PYTHONPATH": MODELS, "LD_LIBRARY_PATH": PREFIX / "lib"}
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment({**python, "OMP_NUM_THREADS": 1}),
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        eventually(lambda: process.poll() is not None or is_ready(port))
        if process.returncode is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'log').read_text()}")
        yield Server(process.pid, port, time.perf_counter() - start)
    finally:
        # Given the time, Triton removes its shared memory.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def is_ready(port: int) -> bool:
    time.sleep(0.1)
    with grpc.insecure_channel(f"127.0.0.1:{port}", CHANNEL_OPTIONS) as channel:
        # The wrappers have the wire format of its messages.
        ready = channel.unary_unary("/inference.GRPCInferenceService/ModelReady")
        with suppress(grpc.RpcError):
            reply = ready(StringValue(value="norm").SerializeToString(), PATIENCE)
            return bool(BoolValue.FromString(reply).value)
    return False
