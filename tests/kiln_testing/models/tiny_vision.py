"""Tiny models of images, as transformers saves them, and the settings of their preprocessors."""

from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any

import transformers

Settings = dict[str, Any]

PIECES = [*ascii_lowercase, *".,"]
MERGES = [("t", "h"), ("th", "e</w>"), ("o", "t</w>"), ("p", "ot</w>"), ("c", "a")]
WORDS = ["!", *PIECES, *(f"{piece}</w>" for piece in PIECES), *map("".join, MERGES)]
START, END = len(WORDS), len(WORDS) + 1


def clip_tokenizer() -> Any:
    """A character that it lacks becomes the token that ends a text."""
    words = [*WORDS, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {word: index for index, word in enumerate(words)}
    return transformers.CLIPTokenizer(vocabulary, MERGES, model_max_length=32)


@dataclass
class Tiny:
    kind: str
    config: Settings
    # The class of its preprocessor, without "ImageProcessorPil", and that one's settings.
    processor: str = ""
    processing: Settings = field(default_factory=dict)
    # Of the tensors that it is tested on.
    pixels: tuple[int, int, int] | None = None
    # For the model's constructor.
    arguments: Settings = field(default_factory=dict)
    # Whether its tensors have the names that transformers 5 uses in memory.
    new_names: bool = False
    half: bool = False
    # Keys of config.json that transformers reads but does not save.
    unsaved: Settings = field(default_factory=dict)


LAYERS = {"hidden_size": 12, "num_attention_heads": 3, "num_hidden_layers": 2}
LABELS = {"id2label": dict(enumerate(["vase", "bowl", 'a "mug", or cup', "tile", "théière"]))}
STATISTICS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
CROP = {"size": {"shortest_edge": 21}, "crop_size": 16}

VIT = LAYERS | {"intermediate_size": 20, "image_size": 16, "patch_size": 4}
DINOV2 = LAYERS | {"mlp_ratio": 2, "image_size": 20, "patch_size": 4}
CONVNEXT = {"hidden_sizes": [6, 8, 10], "depths": [2, 1, 1], "num_stages": 3}
TEXT = LAYERS | {
    "intermediate_size": 20,
    "vocab_size": END + 1,
    "max_position_embeddings": 32,
    "bos_token_id": START,
    "eos_token_id": END,
}
VISION = VIT | {"hidden_size": 8, "num_attention_heads": 2, "layer_norm_eps": 0.01}
TOWERS = {"text_config": TEXT, "vision_config": VISION, "projection_dim": 6}

MODELS = {
    "vit_classifier": Tiny(
        "ViTForImageClassification",
        VIT | LABELS | {"image_size": [26, 32], "patch_size": [8, 4], "layer_norm_eps": 0.01},
        "ViT",
        STATISTICS | {"size": {"height": 26, "width": 32}},
        (3, 26, 32),
    ),
    "vit_embedder": Tiny(
        "ViTModel",
        VIT | {"qkv_bias": False, "head_dim": 6, "pooler_act": "silu", "pooler_output_size": 10},
        "ViT",
        {"size": 16},
        (3, 16, 16),
        new_names=True,
    ),
    "vit_without_pooler": Tiny(
        "ViTModel",
        VIT | {"hidden_act": "gelu_new"},
        "DeiT",
        {"size": 19, "crop_size": 16},
        (3, 16, 16),
        arguments={"add_pooling_layer": False},
        half=True,
    ),
    "vit_grey": Tiny(
        "ViTForImageClassification",
        VIT | {"num_channels": 1, "num_labels": 3, "problem_type": "multi_label_classification"},
        "ViT",
        {"size": 16, "image_mean": 0.4, "image_std": [0.3]},
        (1, 16, 16),
    ),
    "dinov2_embedder": Tiny(
        "Dinov2Model",
        DINOV2 | {"hidden_act": "relu", "layer_norm_eps": 0.01, "apply_layernorm": False},
        "Bit",
        STATISTICS | CROP,
        (3, 14, 33),
    ),
    "dinov2_classifier": Tiny(
        "Dinov2ForImageClassification",
        DINOV2 | LABELS | {"use_swiglu_ffn": True, "qkv_bias": False},
        "Bit",
        {"size": {"shortest_edge": 18}, "do_center_crop": False},
        (3, 20, 20),
        half=True,
    ),
    "dinov2_new_names": Tiny(
        "Dinov2Model",
        DINOV2 | {"use_swiglu_ffn": True, "use_mask_token": False},
        "Bit",
        CROP,
        (3, 4, 8),
        new_names=True,
    ),
    "convnext_classifier": Tiny(
        "ConvNextForImageClassification",
        CONVNEXT | LABELS | {"layer_norm_eps": 0.01},
        "ConvNext",
        STATISTICS | {"size": {"shortest_edge": 32}, "crop_pct": 0.9},
        (3, 37, 44),
    ),
    "convnext_embedder": Tiny(
        "ConvNextModel",
        CONVNEXT
        | {"num_stages": 2, "patch_size": [3, 2], "layer_scale_init_value": 0.0}
        | {"hidden_sizes": [6, 8, 8], "hidden_act": "silu"},
        "ConvNext",
        {"size": {"shortest_edge": 24}},
        (3, 19, 22),
    ),
    "clip": Tiny("CLIPModel", TOWERS, "CLIP", CROP, (3, 16, 16)),
    "clip_old_end": Tiny(
        "CLIPModel",
        TOWERS | {"text_config": TEXT | {"eos_token_id": 2, "hidden_act": "gelu"}},
        "CLIP",
        CROP,
        (3, 16, 16),
        half=True,
        unsaved={"attn_implementation": "eager"},
    ),
    "clip_classifier": Tiny(
        "CLIPForImageClassification", TOWERS | {"num_labels": 1}, "CLIP", CROP, (3, 16, 16)
    ),
    "clip_text": Tiny("CLIPTextModel", TEXT | {"layer_norm_eps": 0.01}),
    "clip_text_projected": Tiny("CLIPTextModelWithProjection", TEXT | {"projection_dim": 6}),
    "clip_vision": Tiny("CLIPVisionModel", VISION, "CLIP", CROP, (3, 16, 16)),
    "clip_vision_projected": Tiny(
        "CLIPVisionModelWithProjection", VISION | {"projection_dim": 6}, "CLIP", CROP, (3, 16, 16)
    ),
}


def variant(model: str, file: str = "preprocessor_config.json", **keys: Any) -> Settings:
    return {"model": model, "files": {file: keys}}


def processed(kind: str, **keys: Any) -> Settings:
    """The model takes any size, so that each class can keep its defaults."""
    return variant("image_models/models/convnext_embedder", image_processor_type=kind, **keys)


def extracted(kind: str, **keys: Any) -> Settings:
    return variant("image_models/models/convnext_embedder", feature_extractor_type=kind, **keys)


FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
NESTED = {"image_processor_type": "CLIPImageProcessor"} | CROP

# A model under tests/data with other settings, as image_cases.place_variant() makes it.
VARIANTS: dict[str, Settings] = {
    **{
        f"defaults of {kind}": processed(f"{kind}ImageProcessor")
        for kind in ("ViT", "DeiT", "Bit", "CLIP", "ConvNext")
    },
    **{
        f"old {kind}": extracted(f"{kind}FeatureExtractor", size=30, crop_size=25)
        for kind in ("ViT", "DeiT", "CLIP", "ConvNext")
    },
    **{
        name: processed("ViTImageProcessor", size=[23, 40], resample=number)
        for number, name in enumerate(FILTERS)
    },
    "the class of a ConvNeXt": variant("image_models/models/convnext_embedder", size=20),
    "the class of a DINOv2": variant("image_models/models/dinov2_embedder", size=20, crop_size=17),
    "the class of a ViT": variant("image_models/models/vit_embedder", size=16),
    "the class of a ResNet": variant("models/hub/resnet_bottleneck", size=33),
    "a bare ResNet": variant("models/hub/resnet_basic", size=40, crop_pct=1.0),
    "just under 384": processed("ConvNextImageProcessor", size=383, crop_pct=0.95),
    "384 and a crop": processed(
        "ConvNextImageProcessor", size=384, do_center_crop=True, crop_size=[40, 31]
    ),
    "a crop_pct above 1": processed("ConvNextImageProcessor", size=32, crop_pct=1.1),
    "a crop that pads": processed("BitImageProcessor", do_resize=False, crop_size=[50, 41]),
    "its own size": processed("ViTImageProcessor", do_resize=False),
    "bytes": processed("ViTImageProcessor", size=20, do_rescale=False, do_normalize=False),
    "another factor": processed("ViTImageProcessor", size=20, rescale_factor=0.01, image_std=2),
    "not square": processed("ViTImageProcessor", size=20, default_to_square=False),
    "square": processed("CLIPImageProcessor", size=20, default_to_square=True, crop_size=18),
    "use_square_size": processed("CLIPImageProcessor", size=20, use_square_size=True),
    "null is off": processed("BitImageProcessor", size=20, do_center_crop=None, do_normalize=None),
    "saved by a fast class": processed(
        "ViTImageProcessorFast",
        size={"height": 20, "width": 24},
        crop_size=None,
        data_format="channels_first",
        default_to_square=True,
        device=None,
        disable_grouping=None,
        do_center_crop=None,
        do_convert_rgb=None,
        do_pad=None,
        input_data_format=None,
        return_tensors=None,
    ),
    "processor_config.json wins": {
        "model": "image_models/models/clip_vision",
        "files": {
            "preprocessor_config.json": NESTED | {"resample": 0},
            "processor_config.json": {"image_processor": NESTED},
        },
    },
    "regression": {
        "model": "image_models/models/convnext_classifier",
        "files": {
            "preprocessor_config.json": {"size": 32},
            "config.json": {"problem_type": "regression"},
        },
    },
    # Every key that text_config_dict lacks has its default, whatever text_config says.
    "text_config_dict wins": {
        "model": "image_models/models/clip_old_end",
        "files": {
            "preprocessor_config.json": NESTED,
            "config.json": {
                "text_config_dict": TEXT,
                "vision_config_dict": VISION | {"num_attention_heads": 4},
            },
        },
    },
}

# As sentence-transformers' published models of CLIP are laid out.
EARLY_SENTENCE_CLIP = {
    "model": "image_models/models/clip",
    "subfolder": "0_CLIPModel",
    "files": {
        "0_CLIPModel/preprocessor_config.json": NESTED,
        "modules.json": [
            {
                "idx": 0,
                "name": "0",
                "path": "0_CLIPModel",
                "type": "sentence_transformers.models.CLIPModel",
            }
        ],
    },
}


def in_timm(labels: Any = None, **pretrained: Any) -> Settings:
    names = {} if labels is None else {"label_names": labels}
    return variant("models/hub/timm_basic", "config.json", pretrained_cfg=pretrained, **names)


# Pillow 12 and 13 resize the photos alike to these sizes.
TIMM_VARIANTS: dict[str, Settings] = {
    "defaults of timm": in_timm(),
    "timm's crop": in_timm(
        list(LABELS["id2label"].values()), input_size=[3, 40, 40], crop_pct=0.93, mean=[0.5]
    ),
    "timm's squash": in_timm(
        LABELS["id2label"],
        input_size=[3, 60, 36],
        crop_pct=0.92,
        crop_mode="squash",
        interpolation="bilinear",
        std=[0.2, 0.3, 0.4],
    ),
}
