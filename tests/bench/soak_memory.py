"""Whether the server's memory stays level under mixed ops, random shapes and reloads."""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import MIB, Array, Case, Figure, duration, normal, resident_bytes
from kiln_testing import protocol, reference
from kiln_testing.programs import PATIENCE
from operated import call_shift, calling, operate

CALLERS = 4
PAUSE_SECONDS = 0.05
# The run is cut into this many windows. The first two are the warm-up.
WINDOWS, WARM_UP = 10, 2
NOISE = normal(MIB)

# An op, its inputs, its hosted weights, and the shape of its first output.
Work = tuple[str, dict[str, Any], str, tuple[int, ...]]


def cases() -> Iterator[Case]:
    yield Case("soak: mixed ops, random shapes and reloads", soak)


def soak() -> Iterator[Figure]:
    requests = itertools.count()

    def call(stub: Any, rng: Any) -> bool:
        if rng.random() < 0.2:
            version, match = call_shift(stub, noise(size(rng, 4096), 4))
            if not match:
                raise AssertionError(f"an answer is not that of version {version}")
        else:
            op, inputs, weights, shape = rng.choice(KINDS)(rng)
            request = protocol.execute_request(op, inputs, weights)
            if rng.random() < 0.2:
                messages = [protocol.inference_pb2.StreamRequest(execute=request)]
                (response,) = (each.execute for each in stub.Stream(iter(messages), PATIENCE))
            else:
                response = stub.Execute(request, PATIENCE)
            if tuple(response.outputs[0].shape) != shape:
                raise AssertionError(f"{op} gave {response.outputs[0].shape}, not {shape}")
        next(requests)
        time.sleep(PAUSE_SECONDS)
        return True

    resident, cached = [], []
    with TemporaryDirectory() as folder:
        write_record(Path(folder))
        with operate(Path(folder)) as kiln, calling(kiln.server, CALLERS, call):
            end = time.monotonic() + duration(600)
            while time.monotonic() < end:
                time.sleep(1)
                resident.append(resident_bytes(kiln.server.process.pid) / MIB)
                cached.append(kiln.server.metric("kiln_cache_bytes") / MIB)
                write_record(Path(folder))
                kiln.start_load("record").result()
                if not kiln.publish(len(resident) + 1):
                    raise AssertionError("a sound version did not load")

    yield Figure("requests", next(requests), "", detail=f"and {2 * len(resident)} reloads")
    yield spread("resident memory", resident, at_most=5)
    yield spread("the caches in it", cached)


def spread(name: str, samples: list[float], at_most: float | None = None) -> Figure:
    """How far the highest window's median is above the lowest's, after the warm-up."""
    levels = [float(np.median(window)) for window in np.array_split(samples, WINDOWS)]
    percent = 100 * (max(levels[WARM_UP:]) / min(levels[WARM_UP:]) - 1)
    detail = f"MiB, by window: {' '.join(f'{level:.1f}' for level in levels)}"
    return Figure(f"spread of {name}", percent, "%", at_most=at_most, detail=detail)


def write_record(models: Path) -> None:
    """Weights for Execute, which the server packs when they are first used."""
    weights = {"norm.gamma": noise(768), "norm.beta": noise(768), "up.weight": noise(128, 64, 8)}
    reference.write_safetensors(models / "record/1/model.safetensors", weights)


def size(rng: Any, most: int) -> int:
    """From 1 to `most`, with each order of magnitude as likely as any other."""
    return round(float(most ** rng.random()))


def noise(*shape: int) -> Array:
    return NOISE[: math.prod(shape)].reshape(shape)


def last_axis_norm(rng: Any) -> Work:
    x = noise(size(rng, 256), size(rng, 4096))
    inputs = {"x": x, "gamma": noise(x.shape[1])}
    kind = rng.choice(["FORWARD_INFERENCE", "FORWARD_TRAINING"])
    if rng.random() < 0.5:
        return f"rms_norm {{ prop_kind: {kind} }}", inputs, "", x.shape
    return f"layer_norm {{ prop_kind: {kind} }}", inputs | {"beta": inputs["gamma"]}, "", x.shape


def hosted_layer_norm(rng: Any) -> Work:
    x = noise(size(rng, 1024), 768)
    return "layer_norm {}", {"x": x}, "record:norm", x.shape


def channel_norm(rng: Any) -> Work:
    x = noise(size(rng, 4), 4 * size(rng, 32), size(rng, 2048))
    inputs = {"x": x} | dict.fromkeys(("gamma", "beta"), noise(x.shape[1]))
    op = rng.choice(["group_norm { num_groups: 4 }", "instance_norm {}", "batch_norm {}"])
    if op.startswith("batch_norm"):
        inputs |= dict.fromkeys(("running_mean", "running_var"), abs(noise(x.shape[1])))
    return op, inputs, "", x.shape


def quantized_batch_norm(rng: Any) -> Work:
    shape = (1, size(rng, 56), size(rng, 56), size(rng, 256))
    inputs = reference.quantized("t", rng.integers(0, 256, shape, np.uint8), -4, 4)
    mode = rng.choice(["ACCURATE", "TENSORFLOW"])
    op = f"variance_epsilon: 0.001 scale_after_normalization: true mode: {mode}"
    weights = reference.quantized_weights(rng, shape[3])
    return f"quantized_batch_norm {{ {op} }}", inputs | weights, "", shape


def conv_transpose1d(rng: Any) -> Work:
    stride, frames, hosted = size(rng, 4), size(rng, 256), rng.random() < 0.5
    weight = noise(128, 64, 8) if hosted else noise(size(rng, 64), size(rng, 64), size(rng, 8))
    channels, outputs, taps = weight.shape
    inputs = {"x": noise(1, channels, frames)} | ({} if hosted else {"weight": weight})
    shape = (1, outputs, (frames - 1) * stride + taps)
    return f"conv_transpose1d {{ stride: {stride} }}", inputs, "record:up" if hosted else "", shape


KINDS = [last_axis_norm, hosted_layer_norm, channel_norm, quantized_batch_norm, conv_transpose1d]
