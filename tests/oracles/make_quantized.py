"""Writes tests/data/quantized: what Google's TensorFlow wheel gives for the quantized ops.

Each file is a table, with one tensor for each column and one row for each case. To keep them small,
a case takes its data from one shared `pool`, beginning at its `start`, and stores its result as a
CRC-32.
"""

import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

# Otherwise, on some CPUs, TensorFlow swaps in a QuantizeV2 for quint8 that rounds differently.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import tensorflow as tf

FOLDER = Path(__file__).resolve().parents[1] / "data/quantized"
NAMES = ("t", "m", "v", "beta", "gamma")
CODE_TYPES = (tf.qint32, tf.quint8, tf.qint8)  # In the order of kiln.v1.QuantizedType.

Array = NDArray[Any]
Row = dict[str, Any]
Range = tuple[float, float]
# The ranges of NAMES, and epsilon.
Parameters = tuple[list[Range], float]

random = np.random.default_rng(0)


def magnitude(low: float, high: float) -> float:
    return float(10 ** random.uniform(low, high))


def around_zero(size: float) -> Range:
    return -size * random.random(), size * random.random()


def positive(size: float) -> Range:
    return size * random.uniform(0.01, 0.5), size


def anywhere(size: float) -> Range:
    low, high = sorted(random.uniform(-size, size, 2))
    return low, high


def realistic() -> Parameters:
    t = around_zero(magnitude(0, 1.3))
    return [t, anywhere(3), positive(magnitude(-0.5, 1)), anywhere(2), anywhere(2)], 1e-3


def large_offsets() -> Parameters:
    """Where one rounding more or less in FP32 changes the code."""
    t, m, beta = anywhere(5), anywhere(magnitude(3, 5)), anywhere(magnitude(3, 5))
    return [t, m, positive(2), beta, anywhere(2)], 1e-5


def wrapping() -> Parameters:
    t, m = anywhere(magnitude(2, 4)), anywhere(magnitude(1, 3))
    return [t, m, (0, magnitude(-1, 2)), anywhere(5), anywhere(5)], magnitude(-8, -2)


def overflowing() -> Parameters:
    """Past 32 bits of fixed point, past 64, and past FP32."""
    t, m, beta, gamma = (anywhere(magnitude(-10, 30)) for _ in range(4))
    return [t, m, positive(magnitude(-20, 20)), beta, gamma], magnitude(-30, 0)


def ties() -> Parameters:
    """Values that lie halfway between two of the result's codes."""

    def halves() -> Range:
        step, low = 2.0 ** random.integers(-13, -9), random.integers(-255, 1)
        return low * step, (low + 255) * step

    variance = 4.0 ** random.integers(-2, 3)
    return [halves(), halves(), (variance, variance), halves(), halves()], 0


def single_values() -> Parameters:
    ranges, epsilon = realistic()
    return [(high, high) if random.random() < 0.5 else (low, high) for low, high in ranges], epsilon


def negative_epsilon() -> Parameters:
    ranges, _ = realistic()
    ranges[2] = (1, 4)
    return ranges, -random.uniform(0, 0.9)


def checksum(tensor: Any) -> Array:
    return np.array(zlib.crc32(tensor.numpy().tobytes()), np.uint32)


def batch_norm_case(pool: Array, parameters: Callable[[], Parameters]) -> Row:
    """Its data is t, m, v, beta and gamma, one after another."""
    ranges, epsilon = parameters()
    depth = random.choice([int(random.integers(2, 20)), int(random.integers(20, 300)), 64, 256])
    shape = (*random.integers(1, 4, 3), depth)
    scale = random.random() < 0.5
    start = end = random.integers(len(pool) - 31 * depth)
    tensors = {}
    for name, (low, high) in zip(NAMES, ranges, strict=True):
        size = shape if name == "t" else (depth,)
        codes = pool[end : (end := end + math.prod(size))].reshape(size)
        tensors[name] = tf.bitcast(codes, tf.quint8)
        tensors |= {f"{name}_min": np.float32(low), f"{name}_max": np.float32(high)}
    outputs = tf.raw_ops.QuantizedBatchNormWithGlobalNormalization(
        **tensors, out_type=tf.qint32, variance_epsilon=epsilon, scale_after_normalization=scale
    )
    assert (outputs.result_min, outputs.result_max) == (-(2**20), 2**20)
    return {
        "start": np.int16(start),
        "shape": np.array(shape, np.int16),
        "ranges": np.array(ranges, np.float32),
        "epsilon": np.float32(epsilon),
        "scale": np.uint8(scale),
        "crc32": checksum(outputs.result),
    }


def any_range(case: int) -> Array:
    size = magnitude(-4, 6)
    kinds = [around_zero(size), anywhere(size), positive(size), (size, size), (-64, 63.5), (0, 0)]
    return np.array(kinds[case % len(kinds)], np.float32)


def quantize_case(pool: Array, case: int) -> Row:
    """Its x is its data times `factor`. If `measured`, the range is that of x."""
    kind, count = random.integers(3), random.integers(1, 200)
    start = random.integers(len(pool) - count)
    bounds = any_range(case)
    factor = np.float32(np.abs(bounds).max() or 1)
    x = pool[start : start + count] * factor
    measured = random.random() < 0.25
    if measured:
        bounds = np.array([x.min(), x.max()])
    least = np.float32(random.choice([0.01, 0.01, 0, 0.5]))
    codes, low, high = tf.raw_ops.QuantizeV2(
        input=x,
        min_range=bounds[0],
        max_range=bounds[1],
        T=CODE_TYPES[kind],
        mode="MIN_FIRST",
        ensure_minimum_range=least,
    )
    return {
        "start": np.int16(start),
        "count": np.int16(count),
        "factor": factor,
        "type": np.uint8(kind + 1),
        "range": bounds,
        "measured": np.uint8(measured),
        "ensure_minimum_range": least,
        "result_range": np.array([low, high], np.float32),
        "crc32": checksum(codes),
    }


def dequantize_case(pool: Array, case: int) -> Row:
    """Its x is the bytes of its data, taken as its type."""
    kind, count = random.integers(3), random.integers(1, 200)
    code_type = CODE_TYPES[kind]
    start = random.integers(len(pool) - 4 * count)
    data = pool[start : start + count * code_type.size]
    codes = tf.bitcast(data.view(np.int32) if code_type == tf.qint32 else data, code_type)
    bounds = any_range(case)
    y = tf.raw_ops.Dequantize(
        input=codes, min_range=bounds[0], max_range=bounds[1], mode="MIN_FIRST"
    )
    return {
        "start": np.int16(start),
        "count": np.int16(count),
        "type": np.uint8(kind + 1),
        "range": bounds,
        "crc32": checksum(y),
    }


def save(name: str, pool: Array, rows: list[Row]) -> None:
    columns = {column: np.stack([row[column] for row in rows]) for column in rows[0]}
    metadata = {"tensorflow": tf.__version__}
    save_file({"pool": pool, **columns}, FOLDER / f"{name}.safetensors", metadata)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    codes = random.integers(0, 256, 12_000, np.uint8)
    hard = [large_offsets, wrapping, overflowing, ties, single_values, negative_epsilon]
    kinds = [realistic] * 4 + hard
    save("batch_norm", codes, [batch_norm_case(codes, kind) for kind in kinds * 100])

    # Multiples of 1/256 make ties in the range [-64, 63.5], and their neighbours just miss them.
    exact = (random.integers(-300, 300, 300) / 256).astype(np.float32)
    near = np.nextafter(exact[exact != 0], np.float32(0))
    floats = np.concatenate([exact, near, random.normal(0, 0.6, 400).astype(np.float32)])
    random.shuffle(floats)
    save("quantize", floats, [quantize_case(floats, case) for case in range(300)])
    codes = codes[:2000]
    save("dequantize", codes, [dequantize_case(codes, case) for case in range(300)])


if __name__ == "__main__":
    main()
