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
# Called with the bytes so far and the total.
Progress = Callable[[int, int], object]

_PIECE_BYTES = 1 << 20
# The server's limit. It also ends a walk through links that lead in a circle.
_DEEPEST_FILE = 16


def _files_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "lost+found":
            continue
        if depth > _DEEPEST_FILE:
            raise InvalidArgumentError(f"{path} is more than {_DEEPEST_FILE} folders deep")
        yield from _files_under(path, depth + 1) if path.is_dir() else [path]


def files_at(paths: FilePath | Iterable[FilePath]) -> Iterator[tuple[str, Path]]:
    """Yields (name in the version, path) for each file, and each unhidden file under a folder."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            yield path.name, path
            continue
        found = list(_files_under(path))
        if all(each.parent != path for each in found):
            raise InvalidArgumentError(
                f"{path} has no files directly in it; give the folder of one version"
            )
        yield from ((each.relative_to(path).as_posix(), each) for each in found)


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
    files: list[tuple[str, Path]],
    progress: Progress | None,
) -> Uploaded:
    paths = [path for _, path in files]
    sizes = [path.stat().st_size for path in paths]
    listed = [{"name": name, "size": size} for (name, _), size in zip(files, sizes, strict=True)]
    request = message_class("UploadRequest")
    first = request(header={**header, "files": listed}).SerializeToString()
    failures: list[Exception] = []

    def messages() -> Iterator[bytes]:
        yield first
        sent, total = 0, sum(sizes)
        try:
            for piece in chain.from_iterable(map(_pieces, paths, sizes)):
                yield request(data=piece).SerializeToString()
                sent += len(piece)
                if progress:
                    progress(sent, total)
        except Exception as error:
            # gRPC would only log this exception. Sending one byte more than was announced makes the
            # server refuse the upload, even if every file has arrived.
            failures.append(error)
            if sent == total:
                yield request(data=b"\0").SerializeToString()

    method = channel.stream_unary("/kiln.v1.Models/Upload")
    with running(method.future(messages(), **options)) as call:
        if call.exception() and failures:
            raise failures[0]
        response = message_class("UploadResponse").FromString(call.result())
    return Uploaded(response.version, response.serving)


def _top_names(names: list[str], folder: Path) -> set[str]:
    """The files and subfolders that will lie directly in `folder`."""
    if not names:
        raise DataLossError("the server sent no files")
    for name in names:
        parts = name.split("/")
        if any(
            part in ("", ".", "..") or "\0" in part or Path(part).name != part for part in parts
        ):
            raise DataLossError(f"the server sent {name!r}, which is not a file's name")
        if os.path.lexists(folder / parts[0]):
            raise AlreadyExistsError(f"{folder / parts[0]} exists already")
    return {name.split("/")[0] for name in names}


def _receive(files: Any, pieces: Iterator[bytes], folder: Path, progress: Progress | None) -> None:
    """The files' bytes may be cut into pieces anywhere."""
    rest, received, total = memoryview(b""), 0, sum(file.size for file in files)
    for file in files:
        left = file.size
        (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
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
    request = message_class("ExportRequest")(**fields, subfolders=True).SerializeToString()
    response = message_class("ExportResponse")
    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (
            # Hidden, so that a server that watches the folder passes over it.
            tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging,
            running(channel.unary_stream("/kiln.v1.Models/Export")(request, **options)) as call,
        ):
            messages = map(response.FromString, call)
            first = next(messages, response())
            names = [file.name for file in first.header.files]
            top_names = _top_names(names, folder)
            pieces = filter(None, (message.data for message in chain([first], messages)))
            _receive(first.header.files, pieces, Path(staging), progress)
            for name in top_names:
                Path(staging, name).rename(folder / name)
    except BaseException:
        for each in made:
            with suppress(OSError):
                each.rmdir()
        raise
    return Exported(first.header.version, tuple(folder / name for name in names))
