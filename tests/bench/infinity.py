"""Infinity, serving MiniLM on ONNX Runtime with one thread. It contacts no other host."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from confined import pinned
from embedders import Endpoint, free_port
from harness import ROOT
from kiln_testing.models.cache import cached
from servers import Server

MINILM_IN_ONNX = "Xenova/all-MiniLM-L6-v2"
FILES = {"f32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
START_SECONDS = 600

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    # Infinity gives ONNX Runtime no options. Its default is a thread for each core of the machine.
    "ORT_INTRA_OP_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Relative to the model's folder. Infinity keeps the graph that it has optimized here.
    "HF_HOME": "../cache",
    "HF_HUB_CACHE": "../cache/hub",
}


@contextmanager
def start(folder: Path, batches: Sequence[int], under: Sequence[str] = ()) -> Iterator[Server]:
    """Serves the model once for each batch size, which is also its name."""
    port = free_port()
    command = [*under, str(ROOT / ".deps/infinity/bin/infinity_emb"), "v2"]
    command += ["--host=127.0.0.1", f"--port={port}", "--log-level=warning"]
    command += ["--engine=optimum", "--device=cpu", "--pooling-method=mean"]
    # Its warm-up on full batches of 512 tokens would only add to its memory.
    command += ["--no-model-warmup", "--no-trust-remote-code"]
    for batch in batches:
        command += ["--model-id=.", f"--served-model-name={batch}", f"--batch-size={batch}"]
    began = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, cwd=folder / "model", env=os.environ | ENVIRONMENT, stdout=log, stderr=log
        ) as process,
    ):
        try:
            while not answers(endpoint(port, batches[0])):
                if process.poll() is not None or time.perf_counter() - began > START_SECONDS:
                    log.seek(0)
                    raise RuntimeError(f"Infinity did not become ready:\n{log.read()}")
                time.sleep(0.1)
            yield Server(process.pid, port, time.perf_counter() - began)
        finally:
            process.kill()


def endpoint(port: int, batch: int) -> Endpoint:
    return Endpoint(port, "/embeddings", str(batch))


def answers(model: Endpoint) -> bool:
    try:
        model.embed(["ready"])
    except ConnectionRefusedError:
        return False
    return True


def prepared(precision: str) -> Path:
    """A folder with the model, and with the graph that Infinity optimizes at its first start."""

    def make(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        file = FILES[precision]
        snapshot = Path(snapshot_download(MINILM_IN_ONNX, allow_patterns=["*.json", file]))
        (folder / "model").mkdir()
        # With both ONNX files at hand, it would run the first whichever it was asked for.
        for path in (*snapshot.glob("*.json"), snapshot / file):
            shutil.copy(path, folder / "model")
        with start(folder, [1]):
            # If it cannot optimize, it only warns.
            assert list(folder.glob("cache/**/*_optimized.onnx")), "Infinity is not at its best"

    return cached(f"minilm-{precision}.infinity", make)


@contextmanager
def infinity(
    precision: str, batches: Sequence[int], cpu: int
) -> Iterator[tuple[Server, dict[int, Endpoint]]]:
    """The server, and its model by batch size."""
    with start(prepared(precision), batches, pinned([cpu])) as server:
        # ONNX Runtime's own threads would each move to a core of their choice.
        for thread in Path(f"/proc/{server.pid}/task").iterdir():
            assert os.sched_getaffinity(int(thread.name)) == {cpu}, "Infinity has left its core"
        yield server, {batch: endpoint(server.port, batch) for batch in batches}
