"""Models as ONNX files, in each form that ONNX Runtime might be quickest on."""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from kiln_testing.models import hub
from kiln_testing.models.cache import cached

Arrays = Mapping[str, NDArray[Any]]


def export(forward: Any, inputs: Arrays, file: Path, axes: dict[int, str] | None = None) -> None:
    """`axes` are those of every input that may vary. The rest are fixed, which suits the peers."""
    import torch

    module = forward
    if not isinstance(forward, torch.nn.Module):
        module = torch.nn.Module()
        module.forward = forward
        module.weights = torch.nn.ParameterList(getattr(forward, "weights", ()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            file,
            input_names=list(inputs),
            output_names=["y"],
            dynamic_axes=dict.fromkeys(inputs, axes) if axes else None,
            opset_version=17,
            dynamo=False,
        )


class ClassicMiniLM:
    """MiniLM in the steps that ONNX Runtime's optimizer looks for.

    It finds no attention in what transformers 5 exports.
    """

    def __init__(self) -> None:
        import torch
        from safetensors.torch import load_file

        saved = load_file(hub.download(hub.MINILM) / "model.safetensors")
        self._at = {name: torch.nn.Parameter(tensor, False) for name, tensor in saved.items()}
        self.weights = list(self._at.values())

    def __call__(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        from torch.nn.functional import embedding, gelu, layer_norm, linear, normalize

        def dense(path: str, x: Any) -> Any:
            return linear(x, self._at[f"{path}.weight"], self._at[f"{path}.bias"])

        def norm(path: str, x: Any) -> Any:
            gamma, beta = (self._at[f"{path}.LayerNorm.{name}"] for name in ("weight", "bias"))
            return layer_norm(x, [384], gamma, beta, 1e-12)

        def look_up(table: str, ids: Any) -> Any:
            return embedding(ids, self._at[f"embeddings.{table}_embeddings.weight"])

        def heads(path: str, x: Any) -> Any:
            y = dense(path, x)
            return y.view(y.size(0), y.size(1), 12, 32).permute(0, 2, 1, 3)

        positions = self._at["embeddings.position_ids"][:, : input_ids.size(1)]
        x = look_up("word", input_ids) + look_up("token_type", token_type_ids)
        x = norm("embeddings", x + look_up("position", positions))
        hidden = (1.0 - attention_mask[:, None, None].float()) * -10000.0
        for layer in (f"encoder.layer.{index}" for index in range(6)):
            q, k, v = (heads(f"{layer}.attention.self.{p}", x) for p in ("query", "key", "value"))
            y = ((q @ k.transpose(-1, -2) / 32**0.5 + hidden).softmax(-1) @ v).permute(0, 2, 1, 3)
            y = y.reshape(y.size(0), y.size(1), 384)
            x = norm(f"{layer}.attention.output", dense(f"{layer}.attention.output.dense", y) + x)
            y = gelu(dense(f"{layer}.intermediate.dense", x))
            x = norm(f"{layer}.output", dense(f"{layer}.output.dense", y) + x)
        mask = attention_mask.unsqueeze(-1).float()
        return normalize((x * mask).sum(1) / mask.sum(1), dim=1)


def fuse_transformer(
    folder: Path, heads: int, width: int, source: str = "plain.onnx"
) -> dict[str, int]:
    """Writes fused.onnx with ONNX Runtime's optimizer of transformers, and counts its fusions."""
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(folder / source), "bert", heads, width, opt_level=0)
    model.save_model_to_file(str(folder / "fused.onnx"))
    return dict(model.get_fused_operator_statistics())


def exported(name: str, forward: Callable[[], Any], inputs: Arrays) -> Path:
    """A folder with plain.onnx, for inputs of these very shapes."""
    return cached(f"{name}.onnx", lambda folder: export(forward(), inputs, folder / "plain.onnx"))


def minilm() -> Path:
    """A folder with plain.onnx and fused.onnx, for any batch and length."""

    def make(folder: Path) -> None:
        inputs = hub.tokenize(hub.MINILM, hub.sentences()[:2])
        axes = {0: "batch", 1: "length"}
        export(ClassicMiniLM(), inputs, folder / "plain.onnx", axes)
        fusions = fuse_transformer(folder, heads=12, width=384)
        assert fusions["Attention"] == 6, f"ONNX Runtime is not at its best: {fusions}"

    return cached("minilm.onnx", make)


def minilm_int8() -> Path:
    """A folder of ONNX Runtime's dynamic quantizations of MiniLM's linear layers."""

    def make(folder: Path) -> None:
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic

        logging.disable(logging.WARNING)  # Its advice is for models that were not optimized.
        # Seven bits keep the sums from saturating on a CPU without VNNI.
        for name, source, per_channel, reduce_range in (
            ("plain", "plain", False, False),
            ("fused", "fused", False, False),
            ("fused per channel", "fused", True, False),
            ("fused per channel in 7 bits", "fused", True, True),
        ):
            quantize_dynamic(
                minilm() / f"{source}.onnx",
                folder / f"{name}.onnx",
                ["MatMul", "Attention"],
                per_channel=per_channel,
                reduce_range=reduce_range,
                extra_options={"DefaultTensorType": TensorProto.FLOAT},
            )
        logging.disable(logging.NOTSET)

    return cached("minilm-int8.onnx", make)


def session(file: Path, threads: int = 1, sizes: Mapping[str, int] | None = None) -> Any:
    """`sizes` fixes axes by their names, so that what depends only on them is computed once."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    for axis, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(axis, size)
    return ort.InferenceSession(file, options, ["CPUExecutionProvider"])
