"""Published encoders as modules of PyTorch, and as ONNX files.

ONNX Runtime's optimizer finds no attention in what transformers 5 exports, and knows neither a
relative bias nor a window. So for fused.onnx, each attention is exported as the operators that ONNX
Runtime has for it, and the optimizer fuses the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from kiln_testing.models import exports, hub
from kiln_testing.models.cache import cached

HEADS, WIDTH = 12, 768


class Fused(torch.autograd.Function):
    """An operator of ONNX Runtime whose output has its first input's shape. It only exports."""

    @staticmethod
    def forward(_context: Any, _name: str, _attributes: Any, *inputs: Any) -> Any:
        return inputs[0].clone()

    @staticmethod
    def symbolic(graph: Any, name: str, attributes: Any, *inputs: Any) -> Any:
        from torch.onnx.symbolic_opset9 import unused

        given = (unused(graph) if each is None else each for each in inputs)
        return graph.op(f"com.microsoft::{name}", *given, **attributes).setType(inputs[0].type())


def attend(query: Any, key: Any, value: Any, bias: Any = None) -> Any:
    heads = {"num_heads_i": HEADS}
    return Fused.apply("MultiHeadAttention", heads, query, key, value, None, None, bias)


def mpnet_attention(layer: Any, x: Any, mask: Any, relative_bias: Any, **_: Any) -> Any:
    parts = layer.q, layer.k, layer.v
    weight, bias = torch.cat([p.weight for p in parts]).T, torch.cat([p.bias for p in parts])
    inputs = x, weight, bias, None, None, relative_bias + mask
    return (layer.o(Fused.apply("Attention", {"num_heads_i": HEADS}, *inputs)),)


def modernbert_attention(layer: Any, x: Any, position_embeddings: Any, attention_mask: Any) -> Any:
    query, key, value = layer.Wqkv(x).chunk(3, -1)
    cos, sin = (table[0, :, : layer.head_dim // 2] for table in position_embeddings)
    start = torch.zeros(1, dtype=torch.int64)
    query, key = (Fused.apply("RotaryEmbedding", {}, y, start, cos, sin) for y in (query, key))
    return layer.Wo(attend(query, key, value, attention_mask)), None


def vit_attention(layer: Any, x: Any, *_: Any, **__: Any) -> Any:
    return layer.o_proj(attend(layer.q_proj(x), layer.k_proj(x), layer.v_proj(x))), None


def sentence_embedding(model: Any, input_ids: Any, attention_mask: Any) -> Any:
    tokens = model(input_ids, attention_mask).last_hidden_state
    mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
    return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=1)


@dataclass(frozen=True)
class Encoder:
    load: Callable[..., Any]
    # Computes what Kiln gives by default, from the model and the inputs.
    output: Callable[..., Any]
    # The class of its attention layers, and their forward function in fused operators.
    attention: str
    fused: Callable[..., Any]


ENCODERS = {
    hub.MPNET: Encoder(
        partial(transformers.AutoModel.from_pretrained, add_pooling_layer=False),
        sentence_embedding,
        "MPNetSelfAttention",
        mpnet_attention,
    ),
    hub.MODERNBERT: Encoder(
        transformers.AutoModel.from_pretrained,
        lambda model, *inputs: model(*inputs).last_hidden_state,
        "ModernBertAttention",
        modernbert_attention,
    ),
    hub.VIT: Encoder(
        transformers.AutoModelForImageClassification.from_pretrained,
        lambda model, pixel_values: model(pixel_values).logits,
        "ViTAttention",
        vit_attention,
    ),
}


class Forward(torch.nn.Module):
    """The model `name` on transformers, as a function of tensors."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.encoder = ENCODERS[name]
        self.model = self.encoder.load(hub.download(name), **options).requires_grad_(False)

    def forward(self, *inputs: Any) -> Any:
        return self.encoder.output(self.model, *inputs)


def exported(name: str, inputs: exports.Arrays, axes: dict[int, str] | None = None) -> Path:
    """A folder with plain.onnx and fused.onnx."""

    def make(folder: Path) -> None:
        # An export of scaled_dot_product_attention guards against NaN, which slows ONNX Runtime.
        forward = Forward(name, attn_implementation="eager")
        exports.export(forward, inputs, folder / "plain.onnx", axes)
        for layer in forward.modules():
            if type(layer).__name__ == forward.encoder.attention:
                layer.forward = partial(forward.encoder.fused, layer)
        exports.export(forward, inputs, folder / "fused.onnx", axes)
        fusions = exports.fuse_transformer(folder, HEADS, WIDTH, source="fused.onnx")
        fused = fusions["Attention"] + fusions["MultiHeadAttention"]
        layers = forward.model.config.num_hidden_layers
        assert fused == layers, f"ONNX Runtime is not at its best: {fusions}"

    return cached(f"{Path(name).name}.onnx", make)
