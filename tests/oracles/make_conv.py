"""conv_transpose1d's fixed cases, from PyTorch.

Each line of cases.txt is a name, the op's attributes, and then x, weight, bias (which may be empty)
and y, separated by semicolons. A tensor is its shape, a colon and its values. The inputs are small
integers, so every type holds them and their results exactly.
"""

from pathlib import Path

import torch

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


def integers(*shape: int) -> torch.Tensor:
    return torch.randint(-3, 4, shape).double()


def format_tensor(tensor: torch.Tensor | None) -> str:
    if tensor is None:
        return ""
    return " ".join(map(str, [*tensor.shape, ":", *tensor.long().flatten().tolist()]))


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


if __name__ == "__main__":
    main()
