"""Fixed cases of the convolutions and pools, from PyTorch.

Each line of cases.txt is a name, conv_transpose1d's attributes, and then x, weight, bias (which may
be empty) and y, separated by semicolons. Each line of windows.txt is a whole op, and then the same
tensors. A tensor is its shape, a colon and its values. The inputs are small integers, so every type
holds them exactly.
"""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

FOLDER = Path(__file__).resolve().parents[1] / "data/conv"

# The shapes of x and of the weight, and the attributes.
CASES: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, int]]] = {
    "defaults": ((2, 3, 5), (3, 2, 3), {}),
    "no_bias": ((1, 2, 4), (2, 3, 2), {"stride": 2}),
    "square_weight": ((1, 3, 4), (3, 3, 3), {"padding": 1}),
    "hifi_gan_stride_8": ((1, 4, 19), (4, 2, 16), {"stride": 8, "padding": 4}),
    "hifi_gan_stride_2": ((1, 4, 37), (4, 2, 4), {"stride": 2, "padding": 1}),
    "odd_stride": ((1, 2, 21), (2, 2, 10), {"stride": 5, "padding": 3, "padding_out": 1}),
    "gaps_between_taps": ((1, 2, 4), (2, 2, 2), {"stride": 5}),
    "stride_and_dilation": ((1, 2, 6), (2, 3, 3), {"stride": 2, "dilation": 3, "padding": 2}),
    "groups": ((2, 6, 4), (6, 2, 3), {"stride": 2, "groups": 3}),
    "depthwise": ((1, 4, 18), (4, 1, 12), {"stride": 2, "padding": 5, "groups": 4}),
    "padding_out_beyond_padding": ((1, 2, 3), (2, 2, 3), {"stride": 4, "padding_out": 3}),
    "padding_out_beyond_stride": ((1, 2, 4), (2, 2, 3), {"dilation": 3, "padding_out": 2}),
    "padding_beyond_kernel": ((1, 2, 9), (2, 2, 2), {"stride": 2, "padding": 6}),
    "one_frame": ((2, 2, 1), (2, 2, 5), {"stride": 3, "padding": 1}),
    "one_tap": ((1, 3, 5), (3, 2, 1), {"stride": 2, "dilation": 4}),
    "empty_batch": ((0, 2, 3), (2, 3, 2), {"stride": 2}),
    "all_at_once": (
        (2, 4, 7),
        (4, 3, 4),
        {"stride": 3, "padding": 2, "padding_out": 1, "dilation": 2, "groups": 2},
    ),
}

# The op, the shapes of x and of the weight, and the same in PyTorch.
CONVOLUTIONS: list[tuple[str, tuple[int, ...], tuple[int, ...], Callable[..., torch.Tensor]]] = [
    ("conv1d {}", (2, 3, 6), (2, 3, 3), F.conv1d),
    (
        "conv1d { stride: 2 dilation: 3 padding: 4 groups: 2 }",
        (1, 4, 9),
        (6, 2, 3),
        lambda *t: F.conv1d(*t, stride=2, dilation=3, padding=4, groups=2),
    ),
    (
        "conv1d { padding: [3, 0] }",
        (1, 8, 5),
        (2, 8, 4),
        lambda x, *t: F.conv1d(F.pad(x, (3, 0)), *t),
    ),
    (
        "conv1d { padding_same: true }",
        (1, 2, 7),
        (2, 2, 4),
        lambda *t: F.conv1d(*t, padding="same"),
    ),
    ("conv2d { kernel_size: [2, 3] }", (2, 2, 4, 5), (3, 2, 2, 3), F.conv2d),
    (
        "conv2d { stride: [2, 1] dilation: [1, 2] padding: [1, 2] }",
        (1, 2, 5, 6),
        (2, 2, 3, 2),
        lambda *t: F.conv2d(*t, stride=(2, 1), dilation=(1, 2), padding=(1, 2)),
    ),
    (
        "conv2d { padding: [0, 1, 2, 3] groups: 3 }",
        (1, 3, 4, 4),
        (3, 1, 3, 3),
        lambda x, *t: F.conv2d(F.pad(x, (1, 3, 0, 2)), *t, groups=3),
    ),
    (
        "conv2d { stride: 2 padding_same: true groups: 2 }",
        (1, 2, 6, 5),
        (4, 1, 3, 3),
        lambda x, *t: F.conv2d(F.pad(x, (1, 1, 0, 1)), *t, stride=2, groups=2),
    ),
]

POOLS: list[tuple[str, tuple[int, ...], Callable[[torch.Tensor], torch.Tensor]]] = [
    ("max_pool1d { kernel_size: 3 }", (2, 2, 8), torch.nn.MaxPool1d(3)),
    (
        "max_pool1d { kernel_size: 2 stride: 3 dilation: 2 padding: 1 ceil_mode: true }",
        (1, 2, 9),
        torch.nn.MaxPool1d(2, 3, 1, 2, ceil_mode=True),
    ),
    # The window is longer than x.
    (
        "max_pool1d { kernel_size: 4 ceil_mode: true }",
        (1, 2, 3),
        torch.nn.MaxPool1d(4, ceil_mode=True),
    ),
    (
        "max_pool2d { kernel_size: 3 strides: 2 padding: 1 }",
        (1, 2, 6, 7),
        torch.nn.MaxPool2d(3, 2, 1),
    ),
    # A fourth row of windows would start in the padding.
    (
        "max_pool2d { kernel_size: [2, 3] strides: 2 padding: [1, 0] ceil_mode: true }",
        (1, 2, 5, 6),
        torch.nn.MaxPool2d((2, 3), 2, (1, 0), ceil_mode=True),
    ),
    ("avg_pool1d { kernel_size: 3 padding: 1 }", (2, 2, 8), torch.nn.AvgPool1d(3, padding=1)),
    (
        "avg_pool1d { kernel_size: 4 stride: 3 padding: 1 ceil_mode: true }",
        (1, 2, 6),
        torch.nn.AvgPool1d(4, 3, 1, ceil_mode=True),
    ),
    (
        "avg_pool2d { kernel_size: 3 strides: 2 padding: 1 ceil_mode: true }",
        (1, 2, 6, 5),
        torch.nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    ),
    (
        "avg_pool2d { kernel_size: 3 strides: 2 padding: 1 ceil_mode: true "
        "count_include_pad: false }",
        (1, 2, 6, 5),
        torch.nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    ),
    ("adaptive_avg_pool1d { output_size: 4 }", (2, 2, 11), torch.nn.AdaptiveAvgPool1d(4)),
    ("adaptive_avg_pool2d { output_size: 1 }", (2, 3, 3, 4), torch.nn.AdaptiveAvgPool2d(1)),
    (
        "adaptive_avg_pool2d { output_size: [5, 3] }",
        (1, 2, 3, 7),
        torch.nn.AdaptiveAvgPool2d((5, 3)),
    ),
]


def integers(*shape: int) -> torch.Tensor:
    return torch.randint(-3, 4, shape).double()


def format_tensor(tensor: torch.Tensor | None) -> str:
    if tensor is None:
        return ""
    values = (f"{value + 0:.9g}" for value in tensor.flatten().tolist())
    return " ".join(map(str, [*tensor.shape, ":", *values]))


def window_lines() -> list[str]:
    cases: list[tuple[str, list[torch.Tensor | None]]] = []
    for op, x_shape, weight_shape, convolve in CONVOLUTIONS:
        tensors = integers(*x_shape), integers(*weight_shape), integers(weight_shape[0])
        cases.append((op, [*tensors, convolve(*tensors)]))
    for op, x_shape, pool in POOLS:
        x = integers(*x_shape) * 10 + integers(*x_shape)
        cases.append((op, [x, None, None, pool(x)]))
    return [";".join([op, *map(format_tensor, values)]) + "\n" for op, values in cases]


def main() -> None:
    torch.manual_seed(0)
    lines = []
    for name, (x_shape, weight_shape, attributes) in CASES.items():
        x, weight = integers(*x_shape), integers(*weight_shape)
        channels = weight_shape[1] * attributes.get("groups", 1)
        bias = None if name == "no_bias" else integers(channels)
        options = {k.replace("padding_out", "output_padding"): v for k, v in attributes.items()}
        y = torch.nn.functional.conv_transpose1d(x, weight, bias, **options)
        text = " ".join(f"{key}: {value}" for key, value in attributes.items())
        lines.append(";".join([name, text, *map(format_tensor, (x, weight, bias, y))]) + "\n")
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "cases.txt").write_text("".join(lines))
    (FOLDER / "windows.txt").write_text("".join(window_lines()))


if __name__ == "__main__":
    main()
