"""kiln.v1's messages, and just enough of protobuf's encoding to keep tensors' data out of them.

Protobuf copies a bytes field on its way into a message and again on its way out. So the data is
appended to an encoded message, and cut out of one before the rest is parsed.
"""

from functools import cache
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ._errors import DataLossError, ResourceExhaustedError

# The pieces of an encoding. A memoryview among them is of bytes.
Pieces = list[bytes | memoryview]

# Protobuf's own limit. The server's limit is lower, and the server's refusal states it.
MAX_MESSAGE_BYTES = 2**31 - 1
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


@cache
def _pool() -> Any:
    """Not the default pool, in which the program may have its own copy of these protos."""
    pool = descriptor_pool.DescriptorPool()
    content = (resources.files(__package__) / "protos.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(content).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"kiln.v1.{name}"))


@cache
def field_number(message: str, field: str) -> int:
    return int(message_class(message).DESCRIPTOR.fields_by_name[field].number)


def _name_of(message: Any, field: str, number: int) -> str:
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def enum_name(message: Any, field: str) -> str:
    """The name of a field's value, or its number if that is newer than this client."""
    return _name_of(message, field, getattr(message, field))


def enum_names(message: Any, field: str) -> tuple[str, ...]:
    """The same for each value of a repeated field."""
    return tuple(_name_of(message, field, number) for number in getattr(message, field))


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def delimited(number: int, content: Pieces) -> Pieces:
    """The field `number`, which holds bytes or a message."""
    return [_varint(number << 3 | _DELIMITED) + _varint(sum(map(len, content))), *content]


def join(pieces: Pieces) -> bytes:
    if (size := sum(map(len, pieces))) > MAX_MESSAGE_BYTES:
        raise ResourceExhaustedError(
            f"the request has {size} bytes, but a message holds at most {MAX_MESSAGE_BYTES}"
        )
    return b"".join(pieces)


def _read_varint(encoded: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    number = shift = 0
    for byte in encoded[start : start + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, start + shift // 7
    raise DataLossError("the reply is not a protobuf message")


def parse(name: str, encoded: bytes | memoryview, *apart: str) -> tuple[Any, list[memoryview]]:
    """A message without its delimited fields called `apart`, and the content of each of those."""
    view = memoryview(encoded)
    numbers = [field_number(name, field) for field in apart]
    kept, cut, start = [], [], 0
    while start < len(view):
        tag, content = _read_varint(view, start)
        kind = tag & 7
        if kind == _DELIMITED:
            size, content = _read_varint(view, content)
            end = content + size
        elif kind == _VARINT:
            end = _read_varint(view, content)[1]
        else:
            end = content + (8 if kind == _FIXED64 else 4)
        if end > len(view) or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise DataLossError("the reply is not a protobuf message")
        if kind == _DELIMITED and tag >> 3 in numbers:
            cut.append(view[content:end])
        else:
            kept.append(view[start:end])
        start = end
    return message_class(name).FromString(b"".join(kept)), cut
