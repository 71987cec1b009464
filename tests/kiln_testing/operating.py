"""What an operator does to a server and its repository."""

import fcntl
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kiln_testing.programs import PATIENCE, Server, eventually
from kiln_testing.protocol import infer_request, models_pb2, outputs_of
from kiln_testing.reference import assert_close, layer_norm

ADMIN_TOKEN = "the-admins-own-secret"
MIB = 1 << 20
# An input of write_shift_model()'s models.
X = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2


def bearer(token: str) -> list[tuple[str, str]]:
    return [("authorization", f"Bearer {token}")]


def checked_version(response: Any) -> int:
    """The version that answered X. Each version in these tests adds its own number."""
    assert_close(outputs_of(response)["y"], layer_norm(X) + response.version)
    return response.version


def files_of(folder: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def tree(folder: Path) -> list[str]:
    """Everything under a folder, hidden or not."""
    # Unlike rglob, this passes over a folder that the server removes meanwhile.
    return sorted(
        os.path.relpath(f"{parent}/{name}", folder)
        for parent, folders, files in os.walk(folder)
        for name in folders + files
    )


def memory(server: Server, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10


def upload_messages(model: str, files: Mapping[str, bytes], **header: Any) -> list[Any]:
    sizes = [{"name": name, "size": len(content)} for name, content in files.items()]
    data = b"".join(files.values())
    pieces = [data[start : start + MIB] for start in range(0, len(data), MIB)]
    first = models_pb2.UploadRequest(header={"model": model, "files": sizes, **header})
    return [first, *(models_pb2.UploadRequest(data=piece) for piece in pieces)]


class Admin:
    """A server's admin calls."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.options = {"metadata": bearer(ADMIN_TOKEN), "timeout": PATIENCE}

    def load(self, model: str = "shift", **fields: Any) -> Any:
        request = models_pb2.LoadRequest(model=model, **fields)
        return self.server.models.Load(request, **self.options)

    def unload(self, model: str = "shift") -> None:
        self.server.models.Unload(models_pb2.UnloadRequest(model=model), **self.options)

    def upload(self, model: str, files: Mapping[str, bytes], **header: Any) -> Any:
        messages = upload_messages(model, files, **header)
        return self.server.models.Upload(iter(messages), **self.options)

    def export(self, model: str = "shift", **fields: Any) -> dict[str, bytes]:
        request = models_pb2.ExportRequest(model=model, **fields)
        first, *rest = self.server.models.Export(request, **self.options)
        data, files = b"".join(message.data for message in rest), {}
        for file in first.header.files:
            files[file.name], data = data[: file.size], data[file.size :]
        assert not data
        return files

    def summaries(self, model: str = "shift") -> dict[int, Any]:
        listed = self.server.models.List(models_pb2.ListRequest(), **self.options)
        return {summary.version: summary for summary in listed.models if summary.name == model}

    def states(self, model: str = "shift") -> dict[int, str]:
        name = models_pb2.ModelSummary.State.Name
        return {number: name(each.state) for number, each in self.summaries(model).items()}

    def answering(self, model: str = "shift", **fields: Any) -> int:
        request = infer_request(model, {"x": X}, **fields)
        return checked_version(self.server.inference.Infer(request, **self.options))


@contextmanager
def held_up(manifest: Path) -> Iterator[Callable[[], None]]:
    """Holds up whoever opens the file, with a lease. Gives a function that waits for someone to."""
    descriptor = os.open(manifest, os.O_RDONLY)
    try:
        # The holder is told by a signal, and this one is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: eventually(lambda: fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
    finally:
        os.close(descriptor)
