"""The frameworks, each imported on first use and set up for its best speed on one thread."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness import Array


@functools.cache
def pytorch() -> Any:
    """The `torch` module, with gradients off."""
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    return torch


@functools.cache
def tensorflow() -> Any:
    """The `tensorflow` module. Make its tensors before timing, not in the timed call."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


def onnx_runtime(
    op_type: str,
    inputs: Mapping[str, Array],
    weights: Mapping[str, Array],
    outputs: Sequence[str] = ("y",),
    opset: int = 23,
    **attributes: object,
) -> Callable[[], list[Array]]:
    """A call that runs one node, which reads `inputs` and then `weights`, each in order.

    The session is fully optimized, its shapes are fixed, its weights are constants that it may
    pack, and its inputs and outputs are bound once, so that a call neither copies nor allocates.
    """
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node(op_type, [*inputs, *weights], outputs, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    results: list[Array] = session.run(None, dict(inputs))
    binding = session.io_binding()
    # The binding holds only addresses, so `call` must keep these alive.
    values = {
        name: ort.OrtValue.ortvalue_from_numpy(array)
        for name, array in [*inputs.items(), *zip(outputs, results, strict=True)]
    }
    for name in inputs:
        binding.bind_ortvalue_input(name, values[name])
    for name in outputs:
        binding.bind_ortvalue_output(name, values[name])

    def call(_alive: object = values) -> list[Array]:
        session.run_with_iobinding(binding)
        return results

    return call
