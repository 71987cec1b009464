"""The images of a call: checked, and then given out to its requests as the bytes of their files."""

import errno
import importlib
import io
import os
import re
import reprlib
import stat
import sys
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, Protocol

from ._errors import InvalidArgumentError, ResourceExhaustedError
from ._wire import MAX_MESSAGE_BYTES

# What one request holds, unless one image is larger. The C++ client has the same bounds.
_MOST_IMAGES = 32
_MOST_BYTES = 8 << 20
_KINDS = "bytes, a path, a binary file or a Pillow image"


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


class PillowImage(Protocol):
    def getexif(self) -> object: ...


Image = bytes | bytearray | memoryview | str | os.PathLike[str] | BinaryFile | PillowImage


def is_pillow_image(value: object) -> bool:
    """A program that has one has imported Pillow, so this never does."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_lone(images: object) -> bool:
    """Whether it stands for one image, though it may be iterable."""
    lone = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return lone or not isinstance(images, Iterable)


def _png_of(image: Any) -> bytes:
    """The pixels that transformers' load_image() makes of it, without loss."""
    upright = importlib.import_module("PIL.ImageOps").exif_transpose(image).convert("RGB")
    upright.info.clear()
    file = io.BytesIO()
    upright.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _checked_path(name: str, given: str | os.PathLike[str]) -> bytes | Path:
    """A regular file stays a path. Any other, such as a pipe, can be read only once."""
    text = os.fsdecode(given)
    try:
        mode = Path(text).stat().st_mode
    except (OSError, ValueError) as error:
        shown = reprlib.repr(text)
        if text.startswith("data:"):
            fault = f"the URL {shown}; give the bytes that its base64 holds"
        # A Path has only one of the slashes.
        elif re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", text):
            fault = f"the URL {shown}, and Kiln fetches none; download it, and give its bytes"
        elif isinstance(error, OSError) and error.errno != errno.ENAMETOOLONG:
            raise OSError(error.errno, f"{name}: {error.strerror}", text) from None
        else:
            fault = f"the str {shown}, which is no path; give a file's content as bytes"
        raise InvalidArgumentError(f"{name} is {fault}") from None
    if stat.S_ISDIR(mode):
        raise InvalidArgumentError(
            f"{name} is the folder {text!r}; give its files, as with sorted(folder.glob('*.jpg'))"
        )
    return Path(text).absolute() if stat.S_ISREG(mode) else Path(text).read_bytes()


def _checked_image(name: str, image: Any) -> bytes | Path:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return _checked_path(name, image)
    if is_pillow_image(image):
        return _png_of(image)
    if not hasattr(image, "read"):
        what = f"{type(image).__name__} {reprlib.repr(image)}"
        raise InvalidArgumentError(f"{name} must be {_KINDS}, but is the {what}{_hint(image)}")
    if isinstance(image, io.TextIOBase):
        raise InvalidArgumentError(f"{name} is a file in text mode; open it with 'rb'")
    content = image.read()
    if not isinstance(content, bytes | bytearray):
        raise InvalidArgumentError(f"{name}.read() gave a {type(content).__name__}, and not bytes")
    if not content:
        raise InvalidArgumentError(f"{name} is a file with nothing left to read; seek(0) first")
    return bytes(content)


def _hint(value: object) -> str:
    if not hasattr(value, "__array__"):
        return ""
    return "; give pixels to PIL.Image.fromarray() first or, if they are preprocessed, to infer()"


def _checked_images(images: Any) -> list[bytes | Path]:
    """A table or a mapping would give its keys, and a set has no order."""
    if is_lone(images):
        return [_checked_image("images", images)]
    if (axes := getattr(images, "ndim", 1)) != 1 or isinstance(images, Mapping | Set):
        kind = type(images).__name__ + ("" if axes == 1 else f" of {axes} axes")
        raise InvalidArgumentError(
            f"images must be {_KINDS}, or a sequence of those, but is a {kind}{_hint(images)}"
        )
    return [_checked_image(f"images[{i}]", image) for i, image in enumerate(images)]


class ImageInputs:
    """A path's file is read only for its request, so that the files need not all fit in memory."""

    most = _MOST_IMAGES

    def __init__(self, images: object) -> None:
        self._images = _checked_images(images)
        self.reads_files = any(isinstance(image, Path) for image in self._images)

    def __len__(self) -> int:
        return len(self._images)

    def fill(self, request: Any, positions: range) -> int:
        size = 0
        for i in positions:
            image = self._images[i]
            size += image.stat().st_size if isinstance(image, Path) else len(image)
            if i > positions.start and size > _MOST_BYTES:
                break
            if size > MAX_MESSAGE_BYTES:
                raise ResourceExhaustedError(
                    f"images[{i}] has {size} bytes, but a message holds at most {MAX_MESSAGE_BYTES}"
                )
            request.images.append(image.read_bytes() if isinstance(image, Path) else image)
        return len(request.images)
