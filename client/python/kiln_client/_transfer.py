"""Uploads and exports: a version's files, streamed a piece at a time."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from ._connection import running
from ._errors import AbortedError, AlreadyExistsError, DataLossError, InvalidArgumentError
from ._models import Exported, Uploaded
from ._wire import message_class

FilePath = str | os.PathLike[str]
# Told the bytes so far and the bytes in all.
Progress = Callable[[int, int], object]

_PIECE_BYTES = 1 << 20


def files_at(paths: FilePath | Iterable[FilePath]) -> Iterator[Path]:
    """Each file, and the files directly in each folder that are not hidden."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            yield path
            continue
        found = [each for each in path.iterdir() if not (each.name[0] == "." or each.is_dir())]
        if not found:
            raise InvalidArgumentError(
                f"{path} has no files directly in it; give the folder of one version"
            )
        yield from sorted(found)


def _pieces(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while size and (piece := file.read(min(size, _PIECE_BYTES))):
            size -= len(piece)
            yield piece
        if size or file.read(1):
            raise AbortedError(f"{path} changed while it was being sent")


def upload(
    channel: Any,
    options: dict[str, object],
    header: dict[str, object],
    files: list[Path],
    progress: Progress | None,
) -> Uploaded:
    sizes = [path.stat().st_size for path in files]
    listed = [{"name": path.name, "size": size} for path, size in zip(files, sizes, strict=True)]
    request = message_class("UploadRequest")
    first = request(header={**header, "files": listed}).SerializeToString()
    failures: list[Exception] = []

    def messages() -> Iterator[bytes]:
        yield first
        sent, total = 0, sum(sizes)
        try:
            for piece in chain.from_iterable(map(_pieces, files, sizes)):
                yield request(data=piece).SerializeToString()
                sent += len(piece)
                if progress:
                    progress(sent, total)
        except Exception as error:
            # gRPC would only log it. A byte more than was announced makes the server refuse the
            # upload, even if it has all the rest.
            failures.append(error)
            if sent == total:
                yield request(data=b"\0").SerializeToString()

    method = channel.stream_unary("/kiln.v1.Models/Upload")
    with running(method.future(messages(), **options)) as call:
        if call.exception() and failures:
            raise failures[0]
        response = message_class("UploadResponse").FromString(call.result())
    return Uploaded(response.version, response.serving)


def _check_names(names: list[str], folder: Path) -> None:
    if not names:
        raise DataLossError("the server sent no files")
    for name in names:
        if name in ("", ".", "..") or "\0" in name or Path(name).name != name:
            raise DataLossError(f"the server sent {name!r}, which is not a file's name")
        if os.path.lexists(folder / name):
            raise AlreadyExistsError(f"{folder / name} exists already")


def _receive(files: Any, pieces: Iterator[bytes], folder: Path, progress: Progress | None) -> None:
    """The files' bytes may be cut into pieces anywhere."""
    rest, received, total = memoryview(b""), 0, sum(file.size for file in files)
    for file in files:
        left = file.size
        with (folder / file.name).open("xb") as target:
            while left:
                rest = rest or memoryview(next(pieces, b""))
                if not rest:
                    raise DataLossError(f"the server left out the last {left} bytes of {file.name}")
                written = target.write(rest[:left])
                rest, left, received = rest[written:], left - written, received + written
                if progress:
                    progress(received, total)
            target.flush()
            os.fsync(target.fileno())
    if rest or any(pieces):
        raise DataLossError("the server sent more bytes than its files have")


def export(
    channel: Any,
    options: dict[str, object],
    fields: dict[str, object],
    folder: Path,
    progress: Progress | None,
) -> Exported:
    request = message_class("ExportRequest")(**fields).SerializeToString()
    response = message_class("ExportResponse")
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            # Hidden, so that a server that watches the folder passes over it.
            tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging,
            running(channel.unary_stream("/kiln.v1.Models/Export")(request, **options)) as call,
        ):
            messages = map(response.FromString, call)
            first = next(messages, response())
            names = [file.name for file in first.header.files]
            _check_names(names, folder)
            pieces = filter(None, (message.data for message in chain([first], messages)))
            _receive(first.header.files, pieces, Path(staging), progress)
            files = tuple(Path(staging, name).rename(folder / name) for name in names)
    except BaseException:
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise
    return Exported(first.header.version, files)
