"""NumPy arrays to and from kiln.v1.Tensor."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _wire
from ._errors import DataLossError, InvalidArgumentError, UnimplementedError, warn

Array = NDArray[Any]
DType = np.dtype[Any]

FP32 = np.dtype("<f4")
DTYPES: dict[str, DType] = {
    "FP16": np.dtype("<f2"),
    "FP32": FP32,
    "FP64": np.dtype("<f8"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BOOL": np.dtype(bool),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# The types that NumPy gives to Python's numbers.
_OF_LITERALS = frozenset(map(np.dtype, ("bool", "int", "int64", "uint64", "float64")))


class Result(Mapping[str, Array]):
    """What an op or a model answered: its outputs by name, in order."""

    def __init__(
        self, outputs: Mapping[str, Array], version: int, id: str, warnings: Iterable[str]
    ) -> None:
        self._outputs = dict(outputs)
        # The version that answered; 0 for an op without hosted weights.
        self.version = version
        self.id = id
        # Reasons to doubt the outputs.
        self.warnings = tuple(warnings)

    def __getitem__(self, name: str) -> Array:
        try:
            return self._outputs[name]
        except KeyError:
            raise KeyError(f"no output is called {name!r}; there are: {', '.join(self)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """The only output. Without this, NumPy would make an array of the names."""
        if len(self) != 1:
            raise ValueError(f"choose one of the outputs: {', '.join(self)}")
        (output,) = self.values()
        return output.astype(output.dtype if dtype is None else dtype, copy=bool(copy))

    def __repr__(self) -> str:
        return f"Result({self._outputs!r}, version={self.version})"


def _without_torch(value: Any) -> Any:
    """`value` with an array in place of each torch tensor. A program that has one has imported
    torch, so this never does."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, list | tuple):
        return [_without_torch(each) for each in value]
    if not (torch and isinstance(value, torch.Tensor)):
        return value
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return value.numpy(force=True)


def _as_array(value: ArrayLike) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):
        # torch refuses a tensor that is in bf16, has a gradient, or is on another device.
        return np.asarray(_without_torch(value))


class Input:
    """A caller's value as an array, whose type may yet have to be chosen."""

    def __init__(self, name: str, value: ArrayLike) -> None:
        self.name = name
        try:
            self._array = _as_array(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(f"{name} is not an array: {error}") from error
        if self._array.dtype.byteorder == ">":
            self._array = self._array.astype(self._array.dtype.newbyteorder("<"))
        if self._array.dtype not in _NAMES:
            raise InvalidArgumentError(
                f"{name} has the type {self._array.dtype}; Kiln's are {', '.join(DTYPES)}"
            )
        is_plain = isinstance(value, list | tuple | range) or type(value) in (int, float, bool)
        # A list of arrays has a type of its own, and INT8 codes must not be read as UINT8.
        self._literal = is_plain and self._array.dtype in _OF_LITERALS
        # Python's numbers have no type, and float64 is what NumPy gives when none is chosen.
        self.loose = self._literal or self._array.dtype == np.float64

    def _as(self, dtype: DType) -> Array:
        given = self._array
        is_float = dtype.kind not in "iub"
        if not self.loose or given.dtype == dtype or not (self._literal or is_float):
            return given
        with np.errstate(over="ignore", invalid="ignore"):
            array = given.astype(dtype)
        lost = np.isinf(array) & np.isfinite(given) if is_float else array != given
        if np.any(lost):
            raise InvalidArgumentError(
                f"{self.name} is {_NAMES[dtype]}, which cannot hold {given[lost].flat[0]}"
            )
        if not self._literal and np.any((array != given) & ~np.isnan(given)):
            warn(f"{self.name} was rounded from float64 to {dtype}; convert it to ask for that")
        return array

    def encode(self, usual: DType = FP32) -> _wire.Pieces:
        """Encodes a Tensor. Python's numbers and float64 take the type `usual`."""
        array = self._as(usual)
        header = _wire.message_class("Tensor")(
            name=self.name, dtype=_NAMES[array.dtype], shape=array.shape
        )
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return [
            header.SerializeToString(),
            *_wire.delimited(_wire.field_number("Tensor", "data"), [data]),
        ]


def decode_tensor(encoded: bytes | memoryview) -> tuple[str, Array]:
    """A Tensor's name, and a copy of its data that is aligned and the caller's to change."""
    header, data = _wire.parse("Tensor", encoded, "data")
    type_name = _wire.enum_name(header, "dtype")
    if type_name not in DTYPES:
        raise UnimplementedError(f"{header.name} has the type {type_name}, which is not known here")
    shape = tuple(header.shape)
    try:
        array = np.frombuffer(data[-1] if data else b"", np.uint8).copy().view(DTYPES[type_name])
        array = array.reshape(shape)
    except ValueError as error:
        raise DataLossError(f"the data of {header.name} does not fit its shape: {error}") from None
    if array.shape != shape:
        raise DataLossError(f"{header.name} has the shape {list(shape)}")
    return header.name, array


def decode_result(encoded: bytes | memoryview) -> Result:
    """An InferResponse, or an ExecuteResponse, which has the same fields."""
    response, outputs = _wire.parse("InferResponse", encoded, "outputs")
    return Result(
        dict(map(decode_tensor, outputs)), response.version, response.id, response.warnings
    )
