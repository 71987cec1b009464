"""quantized_batch_norm beside TensorFlow's, which has only one kernel: quint8 to qint32."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import peers
from harness import Array, Case, Figure, race, require_close, timed
from runner import Kiln

EPSILON = 1e-3
RANGES = {"t": (-6, 6), "m": (-1, 1), "v": (0.5, 2), "beta": (-1, 1), "gamma": (0.5, 1.5)}
VARIANTS = {
    "TENSORFLOW": "mode: TENSORFLOW",
    "ACCURATE qint32": "out_type: QINT32",
    "ACCURATE quint8": "out_type: QUINT8",
    "ACCURATE qint8": "out_type: QINT8",
}
SHAPES = [(1, 56, 56, 64), (8, 56, 56, 256)]


def cases() -> Iterator[Case]:
    for shape in SHAPES:
        name = f"quantized_batch_norm {list(shape)}"
        yield Case(name, partial(batch_norm, shape, {}))
        avx2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
        yield Case(f"{name} without AVX-512", partial(batch_norm, shape, avx2))
    yield Case("quantized_batch_norm new shapes", new_shapes)


def decode(outputs: dict[str, Array]) -> Array:
    codes = np.iinfo(outputs["result"].dtype)
    return np.interp(
        outputs["result"], (codes.min, codes.max), (outputs["result_min"], outputs["result_max"])
    )


def inputs_and_weights(shape: tuple[int, ...]) -> tuple[dict[str, Array], dict[str, Array]]:
    random = np.random.default_rng(0)
    inputs: dict[str, Array] = {}
    weights: dict[str, Array] = {}
    for name, (low, high) in RANGES.items():
        tensors, size = (inputs, shape) if name == "t" else (weights, shape[-1:])
        tensors[name] = random.integers(0, 256, size, np.uint8)
        tensors[f"{name}_min"] = np.array(low, np.float32)
        tensors[f"{name}_max"] = np.array(high, np.float32)
    return inputs, weights


def op(variant: str) -> str:
    required = f"variance_epsilon: {EPSILON} scale_after_normalization: true"
    return f"quantized_batch_norm {{ {required} {VARIANTS[variant]} }}"


def batch_norm(shape: tuple[int, ...], environment: dict[str, str]) -> Iterator[Figure]:
    inputs, weights = inputs_and_weights(shape)
    tf = peers.tensorflow()
    tensorflow = partial(
        tf.raw_ops.QuantizedBatchNormWithGlobalNormalization,
        out_type=tf.qint32,
        variance_epsilon=EPSILON,
        scale_after_normalization=True,
        **{
            name: tf.bitcast(array, tf.quint8) if name in RANGES else tf.constant(array)
            for name, array in (inputs | weights).items()
        },
    )
    expected = tf.bitcast(tensorflow().result, tf.int32).numpy()

    with ExitStack() as stack:
        contenders = {
            "TensorFlow": timed(tensorflow),
            # What the memory allows any kernel, by the width of its result.
            "32-bit memset": timed(partial(np.empty(expected.nbytes, np.uint8).fill, 1)),
            "8-bit memcpy": timed(partial(np.copyto, np.empty_like(inputs["t"]), inputs["t"])),
        }
        for variant in VARIANTS:
            kiln = stack.enter_context(Kiln(op(variant), inputs, weights, environment=environment))
            if variant == "TENSORFLOW":
                require_close("TensorFlow", expected, kiln.outputs()["result"], tolerance=0)
            else:
                require_close("TensorFlow", expected / 2048, decode(kiln.outputs()), tolerance=0.01)
            contenders[variant] = kiln.run
        times = race(contenders)
    for variant in VARIANTS:
        speedup = times["TensorFlow"] / times[variant]
        detail = times.describe(variant, "TensorFlow")
        yield Figure(f"{variant} speed / TF", speedup, at_least=10, detail=detail)
    for variant in ("TENSORFLOW", "ACCURATE qint32"):
        cost = times[variant] / times["32-bit memset"]
        detail = times.describe(variant, "32-bit memset")
        yield Figure(f"{variant} time / memset", cost, at_most=2.5, detail=detail)
    for limit in ("32-bit memset", "8-bit memcpy"):
        speedup = times["TensorFlow"] / times[limit]
        yield Figure(f"{limit} speed / TF", speedup, detail=times.describe(limit))


def new_shapes() -> Iterator[Figure]:
    batches = np.random.default_rng(0).permutation(160) + 1
    for variant in ("TENSORFLOW", "ACCURATE qint32"):
        with Kiln(op(variant), *inputs_and_weights((160, 7, 7, 64))) as kiln:
            times = kiln.new_and_repeated([{"t": (n, 7, 7, 64)} for n in batches])
        ratio = times["new"] / times["repeated"]
        yield Figure(
            f"{variant}, new / repeated", ratio, at_most=1.25, detail=times.describe(*times)
        )
