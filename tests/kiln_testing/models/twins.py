"""Burn's models in PyTorch, on the same weights, for the peers that cannot read a record."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import functional

from kiln_testing.models.burn_models import BurnModel

# The lint environment has no PyTorch.
Tensor = Any
Forward = Callable[..., Tensor]


class Weights(dict[str, Tensor]):
    """By Burn's paths, and in its layouts."""

    def linear(self, path: str, x: Tensor) -> Tensor:
        return functional.linear(x, self[f"{path}.weight"].T, self.get(f"{path}.bias"))

    def layer_norm(self, path: str, x: Tensor) -> Tensor:
        gamma, beta = self[f"{path}.gamma"], self[f"{path}.beta"]
        return functional.layer_norm(x, [len(gamma)], gamma, beta)

    def batch_norm(self, path: str, x: Tensor) -> Tensor:
        names = ("running_mean", "running_var", "gamma", "beta")
        return functional.batch_norm(x, *(self[f"{path}.{name}"] for name in names))

    def apply(self, function: Forward, path: str, x: Tensor, **options: int) -> Tensor:
        return function(x, self[f"{path}.weight"], self[f"{path}.bias"], **options)


def topics(weights: Weights, encoder: dict[str, Any], **_: int) -> Forward:
    assert encoder["norm_first"] and not encoder["quiet_softmax"]

    def attend(path: str, x: Tensor, keep: Tensor) -> Tensor:
        split = (encoder["n_heads"], encoder["d_model"] // encoder["n_heads"])
        heads = [
            weights.linear(f"{path}.{part}", x).reshape(*x.shape[:2], *split).transpose(1, 2)
            for part in ("query", "key", "value")
        ]
        y = functional.scaled_dot_product_attention(*heads, keep)
        return weights.linear(f"{path}.output", y.transpose(1, 2).flatten(2))

    def forward(tokens: Tensor, mask_pad: Tensor) -> Tensor:
        words = functional.embedding(tokens, weights["embedding_token.weight"])
        x = (words + weights["embedding_pos.weight"][: tokens.shape[1]]) / 2
        keep = ~mask_pad[:, None, None]
        for index in range(encoder["n_layers"]):
            path = f"transformer.layers.{index}"
            x = x + attend(f"{path}.mha", weights.layer_norm(f"{path}.norm_2", x), keep)
            y = weights.linear(f"{path}.pwff.linear_inner", weights.layer_norm(f"{path}.norm_1", x))
            x = x + weights.linear(f"{path}.pwff.linear_outer", functional.gelu(y))
        return weights.linear("output", x[:, 0]).softmax(1)

    return forward


def tagger(weights: Weights, d_model: int, d_hidden: int, **_: int) -> Forward:
    def gates(direction: str, transform: str, name: str) -> Tensor:
        paths = [f"lstm.{direction}.{gate}_gate" for gate in ("input", "forget", "cell", "output")]
        return torch.cat([weights[f"{path}.{transform}_transform.{name}"].t() for path in paths])

    lstm = torch.nn.LSTM(d_model, d_hidden, batch_first=True, bidirectional=True)
    lstm.requires_grad_(False).eval().load_state_dict(
        {
            f"{name}_{transform[0]}h_l0{suffix}": gates(direction, transform, name)
            for direction, suffix in (("forward", ""), ("reverse", "_reverse"))
            for transform in ("input", "hidden")
            for name in ("weight", "bias")
        }
    )

    def forward(tokens: Tensor) -> Tensor:
        y, _ = lstm(functional.embedding(tokens, weights["embedding.weight"]))
        return weights.linear("output", y).log_softmax(2)

    return forward


def vocoder(
    weights: Weights, rates: list[int], kernels: list[int], dilations: list[int], **_: int
) -> Forward:
    def conv(path: str, x: Tensor, kernel: int, dilation: int = 1) -> Tensor:
        padding = dilation * (kernel - 1) // 2
        return weights.apply(functional.conv1d, path, x, dilation=dilation, padding=padding)

    def branch(path: str, x: Tensor, kernel: int) -> Tensor:
        for index, dilation in enumerate(dilations):
            y = conv(f"{path}.{index}.dilated", functional.leaky_relu(x, 0.1), kernel, dilation)
            x = conv(f"{path}.{index}.plain", functional.leaky_relu(y, 0.1), kernel) + x
        return x

    def forward(mel: Tensor) -> Tensor:
        x = conv("pre", mel, 7)
        for stage, rate in enumerate(rates):
            path, up = f"stages.{stage}", functional.conv_transpose1d
            x = functional.leaky_relu(x, 0.1)
            x = weights.apply(up, f"{path}.up", x, stride=rate, padding=rate // 2)
            first, *rest = (branch(f"{path}.branches.{i}", x, k) for i, k in enumerate(kernels))
            x = sum(rest, first) / len(kernels)
        return conv("post", functional.leaky_relu(x), 7).tanh()

    return forward


def mnist(weights: Weights, channels: list[int], widths: list[int], pooled: bool) -> Forward:
    def forward(image: Tensor) -> Tensor:
        x = image
        for block in range(len(channels) - 1):
            x = weights.apply(functional.conv2d, f"blocks.{block}.conv", x)
            x = weights.batch_norm(f"blocks.{block}.norm", x)
            x = functional.max_pool2d(x.relu(), 2) if pooled else functional.gelu(x)
        x = weights.linear("layers.0", x.flatten(1))
        for layer in range(1, len(widths) - 1):
            x = weights.linear(f"layers.{layer}", functional.gelu(x))
        return x

    return forward


def twin(model: BurnModel, folder: Path) -> Forward:
    """The forward function of what `model.write(folder)` saved."""
    makers: dict[str, Any] = {f.__name__: f for f in (topics, tagger, vocoder, mnist)}
    weights = Weights(load_file(folder / "model.safetensors"))
    forward: Forward = makers[model.kind](weights, **model.sizes)
    return forward
