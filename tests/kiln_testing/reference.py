"""What the ops should give, in plain float64, and the files that the tests host."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "int32": "I32",
    "int64": "I64",
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "int16": "I16",
    "uint8": "U8",
    "uint32": "U32",
}


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-5) -> None:
    """Within `tolerance` of the largest expected value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    bound = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def layer_norm(x: Any, gamma: Any = 1.0, beta: Any = 0.0, epsilon: float = 1e-5) -> Any:
    x = np.asarray(x, np.float64)
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gamma + beta


def conv_transpose1d(
    x: np.ndarray,
    weight: np.ndarray,
    stride: int = 1,
    padding: int = 0,
    padding_out: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> np.ndarray:
    batch, channels, frames = x.shape
    _, width, taps = weight.shape
    length = (frames - 1) * stride + dilation * (taps - 1) + 1 + padding_out
    y = np.zeros((batch, width * groups, length))
    for channel, frame, tap in np.ndindex(channels, frames, taps):
        first = channel // (channels // groups) * width
        product = np.outer(x[:, channel, frame].astype(np.float64), weight[channel, :, tap])
        y[:, first : first + width, frame * stride + tap * dilation] += product
    return y[..., padding : length - padding]


def dequantize(tensors: Mapping[str, Any], name: str) -> Any:
    """TensorFlow's MIN_FIRST decoding of the tensor `name`, by its _min and _max."""
    codes, limits = tensors[name], np.iinfo(tensors[name].dtype)
    low, high = float(tensors[f"{name}_min"]), float(tensors[f"{name}_max"])
    step = (high - low) / (limits.max - limits.min)
    base = np.round(np.float32(low) / np.float32(step)) * np.float32(step)
    return float(base) + (codes.astype(np.float64) - limits.min) * step


def quantized_batch_norm(t: Any, weights: Mapping[str, Any], epsilon: float) -> Any:
    """Batch norm of the floats `t` by quantized weights."""
    m, v, beta, gamma = (dequantize(weights, name) for name in ("m", "v", "beta", "gamma"))
    return (t - m) / np.sqrt(v + epsilon) * gamma + beta


def quantized(name: str, codes: Any, low: float, high: float) -> dict[str, Any]:
    return {
        name: np.asarray(codes, np.uint8),
        f"{name}_min": np.float32(low),
        f"{name}_max": np.float32(high),
    }


def quantized_weights(rng: np.random.Generator, depth: int) -> dict[str, Any]:
    ranges = {"m": (-1, 1.5), "v": (0.5, 2), "beta": (-0.5, 1), "gamma": (0.5, 1.5)}
    weights = {}
    for name, (low, high) in ranges.items():
        weights |= quantized(name, rng.integers(0, 256, depth), low, high)
    return weights


def write_safetensors(path: Path, tensors: Mapping[str, Any]) -> Path:
    header, data = {}, bytearray()
    for name, array in tensors.items():
        header[name] = {
            "dtype": SAFETENSORS_TYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    types = {code: name for name, code in SAFETENSORS_TYPES.items()}
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    return {
        name: np.frombuffer(
            content[start:][slice(*entry["data_offsets"])], types[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


SHIFT_MANIFEST = """\
# A layer norm of width 4.
format: 1
record: "model.safetensors"
input { name: "x" dtype: FP32 shape: [-1, 4] }
output { name: "y" }
node { name: "y" weights: "norm" op { layer_norm {} } }
"""


def write_shift_model(folder: Path, beta: float, manifest: str | None = SHIFT_MANIFEST) -> Path:
    """A model that gives layer_norm(x) + `beta`, so that an answer tells which model gave it."""
    weights = {"norm.gamma": np.ones(4, np.float32), "norm.beta": np.full(4, beta, np.float32)}
    write_safetensors(folder / "model.safetensors", weights)
    if manifest is not None:
        (folder / "model.pbtxt").write_bytes(manifest.encode())
    return folder
