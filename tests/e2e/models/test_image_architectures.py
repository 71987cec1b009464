"""ViT, DINOv2, ConvNeXt and CLIP, and their preprocessors, against their own libraries."""

import json
import shutil

import pytest
from kiln_testing.cases import assert_matches, read_case
from kiln_testing.folders import edit
from kiln_testing.image_cases import (
    IMAGE_DATA,
    IMAGE_MODELS,
    PHOTOS,
    TEXTS,
    place_variant,
    read_answers,
)
from kiln_testing.programs import PATIENCE, assert_failed, kiln, serving, succeeded
from kiln_testing.protocol import image_pb2, refused, text_pb2
from kiln_testing.reference import assert_close

NAMES = sorted(folder.name for folder in IMAGE_MODELS.iterdir())
BOTH_TOWERS = ["clip", "clip_old_end"]
VARIANTS = json.loads((IMAGE_DATA / "variants.json").read_text())
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"


@pytest.fixture(scope="module")
def planned():
    yield from serving("--models", IMAGE_MODELS)


@pytest.fixture(scope="module")
def as_written():
    yield from serving("--models", IMAGE_MODELS, "--no-passes")


def model_name(variant):
    return f"variant{list(VARIANTS).index(variant)}"


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    repository = tmp_path_factory.mktemp("variants")
    for name, variant in VARIANTS.items():
        place_variant(variant, repository / model_name(name))
    yield from serving("--models", repository)


def copy(name, tmp_path):
    return shutil.copytree(IMAGE_MODELS / name, tmp_path / name)


def embed(server, model):
    request = image_pb2.EmbedImagesRequest(model=model, images=[p.read_bytes() for p in PHOTOS])
    return server.image.Embed(request, timeout=PATIENCE).embeddings


def classify(server, model):
    request = image_pb2.ClassifyImagesRequest(model=model, images=[p.read_bytes() for p in PHOTOS])
    return server.image.Classify(request, timeout=PATIENCE).results


def assert_answers(server, model, answers):
    assert answers.keys() & {"embeddings", "scores", "text_embeddings"}
    if "embeddings" in answers:
        assert_close([one.values for one in embed(server, model)], answers["embeddings"], 1e-4)
    if "scores" in answers:
        for result, expected in zip(classify(server, model), answers["scores"], strict=True):
            scores = {one.label: one.score for one in result.labels}
            assert scores.keys() == expected.keys()
            assert_close([scores[label] for label in expected], list(expected.values()), 1e-4)
    if "text_embeddings" in answers:
        request = text_pb2.EmbedRequest(model=model, texts=TEXTS)
        embeddings = server.text.Embed(request, timeout=PATIENCE).embeddings
        assert_close([one.values for one in embeddings], answers["text_embeddings"], 1e-4)


@pytest.mark.parametrize("how", ["planned", "as_written"])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in BOTH_TOWERS])
def test_tensors_give_what_transformers_does(request, how, name):
    assert_matches(request.getfixturevalue(how), name, IMAGE_MODELS / name)


@pytest.mark.parametrize("how", ["planned", "as_written"])
@pytest.mark.parametrize("name", BOTH_TOWERS)
def test_each_tower_of_clip_runs_alone(request, how, name):
    server, (inputs, expected) = request.getfixturevalue(how), read_case(IMAGE_MODELS / name)
    pixels = {"pixel_values": inputs.pop("pixel_values")}
    for given, output in ((pixels, "image_features"), (inputs, "text_features")):
        outputs = server.infer(name, given)
        assert list(outputs) == [output]
        assert_close(outputs[output], expected[output], 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_photos_and_texts_give_what_transformers_does(planned, name):
    assert_answers(planned, name, read_answers(IMAGE_MODELS / name))


def test_clips_vector_of_a_text_is_that_of_its_last_token(planned):
    request = text_pb2.EmbedTokensRequest(model="clip_text", texts=TEXTS[:2])
    embeddings = planned.text.EmbedTokens(request, timeout=PATIENCE).embeddings
    expected = read_answers(IMAGE_MODELS / "clip_text")["text_embeddings"][:2]
    assert_close([one.values[-one.width :] for one in embeddings], expected, 1e-4)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_setting_does_what_it_does_in_its_own_library(variants, name):
    assert_answers(variants, model_name(name), VARIANTS[name])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "clip_classifier"])
def test_a_model_batches_and_uses_every_weight(planned, name):
    described = succeeded(planned.kiln("models", name))
    assert "never batched" not in described
    assert "no node uses" not in described


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("vit_classifier", "one position"),
        ("dinov2_embedder", "one position"),
        ("dinov2_embedder", "mul folded"),
        ("convnext_classifier", "mul folded"),
        ("clip_vision", "one position"),
        ("clip_text", "no padding"),
        ("clip_old_end", "no padding"),
    ],
)
def test_the_passes_spare_work(planned, name, note):
    assert note in succeeded(planned.kiln("models", name, "--plan"))


def test_a_vit_takes_only_the_size_of_its_positions(planned):
    inputs, _ = read_case(IMAGE_MODELS / "vit_classifier")
    with refused("INVALID_ARGUMENT", "pixel_values", "26, 32"):
        planned.infer("vit_classifier", {"pixel_values": inputs["pixel_values"].swapaxes(2, 3)})


def test_init_writes_a_folder_that_takes_photos(serve, tmp_path):
    source = IMAGE_MODELS / "vit_classifier"
    succeeded(kiln("init", source, "--out", tmp_path / "pottery/1"))
    assert_answers(serve("--models", tmp_path), "pottery", read_answers(source))


def test_the_keys_of_an_early_clip_change_nothing(tmp_path):
    folder = copy("clip", tmp_path)
    before = succeeded(kiln("init", folder, "--print"))
    config = json.loads((folder / CONFIG).read_text())
    early = {"_name_or_path": "", "add_cross_attention": False, "architectures": None}
    early |= {"dropout": 0.0, "is_decoder": False, "num_beams": 1, "pruned_heads": {}}
    towers = {key: config[key] | early for key in ("text_config", "vision_config")}
    edit(folder / CONFIG, **towers, text_config_dict=None, vision_config_dict=None)
    assert succeeded(kiln("init", folder, "--print")) == before


@pytest.mark.parametrize("backend", ["Fast", "Pil"])
def test_a_preprocessor_may_name_its_backend(tmp_path, backend):
    folder = copy("vit_classifier", tmp_path)
    before = succeeded(kiln("init", folder, "--print"))
    edit(folder / PROCESSOR, image_processor_type=f"ViTImageProcessor{backend}")
    assert succeeded(kiln("init", folder, "--print")) == before


@pytest.mark.parametrize("name", ["vit_classifier", "convnext_classifier"])
def test_the_keys_that_autotrain_saves_change_nothing(tmp_path, name):
    folder = copy(name, tmp_path)
    before = succeeded(kiln("init", folder, "--print"))
    edit(folder / CONFIG, _num_labels=5, max_length=128, padding="max_length")
    assert succeeded(kiln("init", folder, "--print")) == before


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("vit_classifier", {"architectures": ["ViTForMaskedImageModeling"]}, "MaskedImage"),
        ("vit_classifier", {"hidden_act": "mish"}, "mish"),
        ("vit_classifier", {"is_causal": True}, "is_causal"),
        ("vit_classifier", {"id2label": {}}, "id2label"),
        ("vit_classifier", {"patch_size": 0}, "patch_size"),
        ("vit_classifier", {"image_size": [1, 2, 3]}, "image_size"),
        ("vit_classifier", {"num_hidden_layers": 2**31}, "encoder.layer.2"),
        ("vit_embedder", {"pooler_act": "mish"}, "pooler_act"),
        ("vit_embedder", {"auto_map": {"AutoModel": "own.Vit"}}, "auto_map"),
        ("dinov2_embedder", {"architectures": ["Dinov2Backbone"]}, "Dinov2Backbone"),
        ("dinov2_embedder", {"num_register_tokens": 4}, "num_register_tokens"),
        ("dinov2_embedder", {"patch_size": [4, 2]}, "not square"),
        ("dinov2_embedder", {"use_swiglu_ffn": True}, "weights_in"),
        ("convnext_classifier", {"num_stages": 4}, "num_stages"),
        ("convnext_classifier", {"depths": [1e300, 1, 1]}, "stages.0.layers.2"),
        ("convnext_embedder", {"layer_scale_init_value": 0.1}, "layer_scale_parameter"),
        ("clip", {"text_config": {"is_causal": False}}, "is_causal"),
        ("clip", {"vision_config_dict": {"unheard_of": 1}}, "unheard_of"),
        ("clip", {"architectures": ["CLIPTextModel"]}, "CLIPTextModel"),
        ("clip_text", {"eos_token_id": [1, 2]}, "eos_token_id must"),
        ("clip_vision", {"attn_implementation": "own/kernel"}, "own/kernel"),
    ],
)
def test_what_kiln_would_compute_wrongly_is_refused_by_name(tmp_path, name, changes, named):
    folder = copy(name, tmp_path)
    edit(folder / CONFIG, **changes)
    assert_failed(kiln("init", folder), named)


@pytest.mark.parametrize("name", ["vit_embedder", "clip", "clip_text"])
def test_modules_after_the_model_are_refused(tmp_path, name):
    kinds = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", "Pooling")]
    modules = [{"path": "", "type": kind} for kind in kinds]
    (copy(name, tmp_path) / "modules.json").write_text(json.dumps(modules))
    assert_failed(kiln("init", tmp_path / name), "modules")


@pytest.mark.parametrize(
    ("name", "file", "changes", "named"),
    [
        ("vit_embedder", PROCESSOR, {"image_processor_type": "BeitImageProcessor"}, "Beit"),
        ("vit_embedder", PROCESSOR, {"auto_map": {"AutoImageProcessor": "own.P"}}, "auto_map"),
        ("vit_embedder", PROCESSOR, {"do_flip_channel_order": True}, "do_flip_channel_order"),
        ("vit_embedder", PROCESSOR, {"do_pad": True}, "do_pad"),
        ("vit_embedder", PROCESSOR, {"size": 20}, "16 x 16"),
        ("vit_embedder", PROCESSOR, {"size": {"shortest_edge": 16}}, "16 x 16"),
        ("vit_embedder", PROCESSOR, {"size": None}, "size must"),
        ("vit_embedder", PROCESSOR, {"resample": 6}, "resample 6"),
        ("vit_embedder", PROCESSOR, {"do_center_crop": True}, "crop_size"),
        ("vit_embedder", PROCESSOR, {"image_mean": [0.5, 0.5]}, "2 numbers"),
        ("vit_embedder", PROCESSOR, {"image_std": [1, 0, 1]}, "std of 0"),
        ("vit_grey", PROCESSOR, {"do_convert_rgb": True}, "do_convert_rgb"),
        ("dinov2_embedder", PROCESSOR, {"size": {"longest_edge": 20}}, "longest_edge"),
        ("convnext_embedder", PROCESSOR, {"size": [20, 20]}, "shortest_edge"),
        ("convnext_embedder", PROCESSOR, {"crop_pct": 0}, "crop_pct"),
        ("convnext_embedder", PROCESSOR, {"do_center_crop": True}, "do_center_crop"),
        ("vit_classifier", CONFIG, {"id2label": {"0": "vase"}}, "id2label"),
        ("vit_classifier", CONFIG, {"problem_type": "ranking"}, "ranking"),
    ],
)
def test_a_preprocessor_that_kiln_cannot_follow_costs_only_the_photos(
    tmp_path, name, file, changes, named
):
    folder = copy(name, tmp_path)
    edit(folder / file, **changes)
    assert named in succeeded(kiln("init", folder)).partition("no photos")[2]
    assert "image {" not in (folder / "model.pbtxt").read_text()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"pretrained_cfg": {"crop_mode": "border"}}, "border"),
        ({"pretrained_cfg": {"crop_pct": 1.15}}, "crop_pct"),
        ({"pretrained_cfg": {"input_size": [3, 32, 48]}}, "not square"),
        ({"pretrained_cfg": {"interpolation": "random"}}, "random"),
        ({"label_names": ["vase"]}, "label_names"),
    ],
)
def test_a_transform_of_timm_that_kiln_cannot_follow_is_named(tmp_path, changes, named):
    variant = {"model": "models/hub/timm_basic", "files": {CONFIG: changes}}
    folder = place_variant(variant, tmp_path / "timm")
    assert named in succeeded(kiln("init", folder)).partition("no photos")[2]


def test_a_call_with_photos_says_why_a_model_takes_only_tensors(serve, tmp_path):
    edit(copy("vit_embedder", tmp_path) / PROCESSOR, do_pad=True)
    (copy("dinov2_embedder", tmp_path) / PROCESSOR).unlink()
    server = serve("--models", tmp_path)
    for name, reason in (("vit_embedder", "do_pad"), ("dinov2_embedder", PROCESSOR)):
        assert_matches(server, name, IMAGE_MODELS / name)
        with refused("FAILED_PRECONDITION", reason):
            embed(server, name)
