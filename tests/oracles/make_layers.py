"""PyTorch's recurrent layers, 3-D and transposed convolutions, interpolations and activations.

pytorch.safetensors holds each module's state_dict under its name, and what a case read and gave
under `in.NAME.` and `out.NAME.`. The activations all read `in.edges`.
"""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).resolve().parents[1] / "data/layers"
ACTIVATIONS = {
    "elu": partial(functional.elu, alpha=0.7),
    "celu": partial(functional.celu, alpha=0.7),
    "selu": functional.selu,
    "mish": functional.mish,
    "softplus": partial(functional.softplus, beta=2, threshold=4),
    "softsign": functional.softsign,
    "log_sigmoid": functional.logsigmoid,
    "hard_sigmoid": functional.hardsigmoid,
    "hard_swish": functional.hardswish,
    "relu6": functional.relu6,
    "hardtanh": partial(functional.hardtanh, min_val=-2.0, max_val=0.5),
    "tanhshrink": functional.tanhshrink,
    "hard_shrink": functional.hardshrink,
    "soft_shrink": partial(functional.softshrink, lambd=1.5),
    "threshold": partial(functional.threshold, threshold=0.5, value=-3.0),
    "sign": torch.sign,
}
# By the names of Kiln's modes.
MODES = {"NEAREST": "nearest", "NEAREST_EXACT": "nearest-exact", "LINEAR": "bilinear"}
MODES["CUBIC"] = "bicubic"


def recurrent() -> dict[str, nn.Module]:
    return {
        "lstm": nn.LSTM(6, 5, num_layers=2, batch_first=True),
        "bi_lstm": nn.LSTM(6, 5, num_layers=3, bidirectional=True),
        "gru": nn.GRU(6, 5, batch_first=True),
        "bi_gru": nn.GRU(6, 5, num_layers=2, batch_first=True, bidirectional=True, bias=False),
        "rnn": nn.RNN(6, 5, num_layers=2, nonlinearity="relu"),
        "bi_rnn": nn.RNN(6, 5, batch_first=True, bidirectional=True),
    }


def others() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    """Each with the shape of its input."""
    spread = {"stride": (3, 2), "padding": (2, 1), "output_padding": (2, 0), "dilation": (1, 2)}
    return {
        "conv3d": (nn.Conv3d(4, 6, (2, 3, 2), (1, 2, 1), (1, 0, 2), (2, 1, 1), 2), (2, 4, 4, 6, 3)),
        "conv_transpose2d": (nn.ConvTranspose2d(4, 6, (4, 3), groups=2, **spread), (2, 4, 3, 5)),
        "conv_transpose3d": (nn.ConvTranspose3d(3, 2, 3, 2, 1, 1, bias=False), (2, 3, 2, 3, 4)),
        "prelu": (nn.PReLU(4), (2, 4, 3)),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    tensors = {}

    def keep(prefix: str, values: dict[str, torch.Tensor]) -> None:
        tensors.update({f"{prefix}.{name}": value.clone() for name, value in values.items()})

    for name, module in recurrent().items():
        x = torch.randn(3, 4, 6)
        states = module.num_layers * (2 if module.bidirectional else 1)
        hidden, cell = torch.randn(2, states, 3 if module.batch_first else 4, 5)
        given, made = {"hidden": hidden}, {}
        if isinstance(module, nn.LSTM):
            given["cell"] = cell
            y, (made["hidden"], made["cell"]) = module(x, (hidden, cell))
        else:
            y, made["hidden"] = module(x, hidden)
        keep(name, module.state_dict())
        keep(f"in.{name}", {"x": x} | {key: state.squeeze(0) for key, state in given.items()})
        keep(f"out.{name}", {"y": y} | {key: state.squeeze(0) for key, state in made.items()})
    for name, (module, shape) in others().items():
        for parameter in module.parameters():
            parameter.normal_(0, 0.4)
        x = torch.randn(shape)
        keep(name, module.state_dict())
        keep(f"in.{name}", {"x": x})
        keep(f"out.{name}", {"y": module(x)})

    image = tensors["in.image"] = torch.randn(2, 3, 5, 8)
    for mode, theirs in MODES.items():
        for aligned in (False, True):
            corners = None if "NEAREST" in mode else aligned
            resized = functional.interpolate(image, (13, 3), mode=theirs, align_corners=corners)
            tensors[f"out.image.{mode}.{aligned}"] = resized

    sizes = torch.tensor([0, 1e-6, 0.5, 1.5, 2, 3, 6, 30, 100, 1e30, torch.inf, torch.nan])
    edges = tensors["in.edges"] = torch.cat([sizes, -sizes, torch.linspace(-7, 7, 40)])
    keep("out.edges", {name: apply(edges.double()) for name, apply in ACTIVATIONS.items()})
    FOLDER.mkdir(exist_ok=True)
    save_file({k: v.contiguous() for k, v in tensors.items()}, FOLDER / "pytorch.safetensors")


if __name__ == "__main__":
    main()
