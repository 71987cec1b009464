"""PyTorch's attention and LSTMs, on seeded inputs.

pytorch.safetensors holds each module's state_dict under its name, the inputs under `in.`, and what
each module made of them under `out.NAME.`.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[1] / "data/dense"


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    modules = torch.nn.ModuleDict(
        {
            "attention": torch.nn.MultiheadAttention(12, 3, batch_first=True),
            "lstm": torch.nn.LSTM(12, 5, batch_first=True),
            "bi_lstm": torch.nn.LSTM(12, 5, batch_first=True, bidirectional=True),
        }
    )
    # Attention's biases start as zeros, which would hide a mix-up.
    for parameter in modules.parameters():
        parameter.normal_(0, 0.4)
    x, memory = torch.randn(2, 6, 12), torch.randn(2, 4, 12)
    cell, hidden = torch.randn(2, 2, 5), torch.randn(2, 2, 5)
    padding = torch.arange(6) >= torch.tensor([[6], [3]])
    future = torch.ones(6, 6, dtype=torch.bool).triu(1)

    inputs = {"x": x, "memory": memory, "cell": cell, "hidden": hidden, "padding": padding.byte()}
    attention = modules["attention"]
    outputs = {
        "self.y": attention(x, x, x, key_padding_mask=padding, attn_mask=future)[0],
        "cross.y": attention(x, memory, -memory)[0],
    }
    for name, state in {"lstm": None, "bi_lstm": (hidden, cell)}.items():
        y, (last_hidden, last_cell) = modules[name](x, state)
        outputs[f"{name}.y"] = y
        outputs[f"{name}.hidden"] = last_hidden.squeeze(0)
        outputs[f"{name}.cell"] = last_cell.squeeze(0)

    tensors = dict(modules.state_dict())
    tensors |= {f"in.{name}": value for name, value in inputs.items()}
    tensors |= {f"out.{name}": value for name, value in outputs.items()}
    FOLDER.mkdir(exist_ok=True)
    save_file({k: v.contiguous() for k, v in tensors.items()}, FOLDER / "pytorch.safetensors")


if __name__ == "__main__":
    main()
