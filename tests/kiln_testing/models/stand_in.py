"""Random weights and images for the tiny models."""

from typing import Any

import numpy as np
import torch


def stir(model: Any) -> Any:
    """Stands in for training, so that every weight and statistic shows in the output."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim > 1:
            tensor.normal_(0, 1.2 * tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(-0.3, 0.3).add_(name.endswith(("weight", "running_var")))
    return model


def pixels() -> dict[str, Any]:
    """Of odd sizes, so that strides and pools leave partial windows."""
    values = np.random.default_rng(0).integers(-4, 5, (2, 3, 37, 44)) / 2
    return {"pixel_values": values.astype(np.float32)}
