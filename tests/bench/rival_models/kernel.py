"""oneDNN's layer norm for a model written in Python, from the files in its server's folder."""

import ctypes
from typing import Any

import numpy as np

_run = ctypes.CDLL("./layer_norm.so").RunLayerNorm
_run.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_void_p] * 3
_run.restype = None
_weights = np.fromfile("weights", np.float32)
_weights_address = _weights.ctypes.data


def layer_norm(x: Any) -> Any:
    y = np.empty_like(x)
    _run(x.size // x.shape[-1], x.shape[-1], x.ctypes.data, _weights_address, y.ctypes.data)
    return y
