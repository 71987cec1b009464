"""kiln inspect, convert and quantize-batch-norm, on records that real Burn wrote."""

import gzip
import json
import re

import numpy as np
import pytest
from kiln_testing.programs import assert_failed, kiln, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import (
    dequantize,
    quantized_batch_norm,
    read_safetensors,
    write_safetensors,
)

DATA = ROOT / "tests/data/burn"
ZOO = DATA / "v0.21/zoo_full.mpk"
NEWEST = DATA / "v0.22/zoo.bpk"
WITH_RECORDERS = ("v0.13", "v0.16", "v0.21")
ANY_NORM = "LayerNorm, GroupNorm or InstanceNorm"


def inspect(file, *flags):
    return json.loads(succeeded(kiln("inspect", file, "--json", *flags)))


def guesses(file):
    return {module["path"]: module["probably"] for module in inspect(file)["modules"]}


def column(file, *keys):
    return [tuple(tensor[key] for key in keys) for tensor in inspect(file, "--stats")["tensors"]]


@pytest.mark.parametrize(
    ("file", "summary"),
    [
        ("v0.13/zoo_half.bin.gz", ("bincode", True, "0.13.2", "half")),
        ("v0.16/zoo_double.json.gz", ("JSON", True, "0.16.1", "double")),
        ("v0.21/zoo_bf16.mpk", ("named MessagePack", False, "0.21.0", "bf16")),
        ("v0.21/zoo_mixed.bpk", ("burnpack", False, "0.21.0", "mixed")),
        ("v0.22/zoo.bpk", ("burnpack", False, None, "full")),
        ("v0.22/zoo_full.safetensors", ("safetensors", False, "0.22.1", "full")),
    ],
)
def test_inspect_tells_format_version_and_precision(file, summary):
    found = inspect(DATA / file)
    assert tuple(found[k] for k in ("format", "gzipped", "burn_version", "precision")) == summary
    assert len(found["tensors"]) == 24


def test_inspect_lists_tensors_in_file_order_with_burns_ids():
    file = DATA / "v0.21/buffers_full.json"
    item = json.loads(file.read_text())["item"]
    assert column(file, "path", "dtype", "shape", "bytes", "id") == [
        ("scale", "FP32", [2], 8, item["scale"]["id"]),
        ("counts", "INT32", [2, 2], 16, item["counts"]["id"]),
        ("mask", "BOOL", [3], 3, item["mask"]["id"]),
    ]


def test_inspect_prints_the_tree():
    text = succeeded(kiln("inspect", ZOO))
    for line in (
        r"format +named MessagePack",
        r"Burn version +0\.21\.0",
        r"precision +full \(FP32\)",
        r"  layer_norm +64 B +LayerNorm \(nil: epsilon\)",
        r"    layers\.1 +200 B +ConvTranspose1d \(nil: stride, .*\)",
        r"      weight +192 B +FP32 \[6, 2, 4\] +[0-9a-v]{13}",
        r"\. +.* \(nil: absent, activation\)",
    ):
        assert re.search(f"^{line}$", text, re.MULTILINE), line


@pytest.mark.parametrize("version", WITH_RECORDERS)
def test_the_names_of_constants_tell_each_module_apart(version):
    assert (
        guesses(DATA / version / "zoo_full.mpk").items()
        >= {
            ".": None,
            "layer_norm": "LayerNorm",
            "rms_norm": "RmsNorm",
            "group_norm": "GroupNorm",
            "instance_norm": "InstanceNorm",
            "batch_norm": "BatchNorm",
            "conv_transpose1d": "ConvTranspose1d",
            "linear": "Linear",
            "pair.0": "Linear",
            "choice.Norm": "LayerNorm",
            "plain": "GroupNorm",
        }.items()
    )


def test_without_constants_a_guess_names_every_candidate():
    found = guesses(NEWEST)
    assert found["layer_norm"] == found["group_norm"] == ANY_NORM
    assert found["conv_transpose1d"] == "ConvTranspose1d"
    assert found["layers.0"] == "Conv1d or ConvTranspose1d"
    assert found["pair.0"] == "Linear or Embedding"


def test_bincode_is_grouped_into_modules_by_shapes_and_values():
    found = guesses(DATA / "v0.21/zoo_full.bin")
    assert list(found)[:8] == ["0", "2", "3", "5", "7", "11", "13", "15"]
    assert (found["5"], found["7"], found["13"]) == (ANY_NORM, "BatchNorm", "Linear")


def test_inspect_knows_other_peoples_modules(external_data):
    found = guesses(external_data / "burn/v0.17dev_lstm_layernorm_half.mpk")
    assert found["stacked_lstm.layers.0.norm_x"] == "LayerNorm"
    found = guesses(external_data / "burn/v0.21_mnist_bn.bin")
    assert [path for path, kind in found.items() if kind == "BatchNorm"] == ["2", "8"]


@pytest.mark.parametrize("file", ["v0.16/adagrad.mpk", "v0.22/adagrad.bpk"])
def test_inspect_shows_an_optimizers_scalars(file):
    scalars = inspect(DATA / file)["scalars"]
    assert [s["value"] for s in scalars if s["path"].endswith("lr_decay.time")] == [2, 2]
    text = succeeded(kiln("inspect", DATA / file))
    assert re.search(r"time += 2\n", text) and "AdaGrad" in text


def test_stats_are_of_the_finite_values_and_count_the_rest(tmp_path):
    tensors = {
        "some": np.float16([1, np.nan, -3, np.inf, 8]),
        "none": np.float32([np.nan]),
        "empty": np.float32([]),
        "huge": np.float64([1e308, 1e308]),
    }
    file = write_safetensors(tmp_path / "a.safetensors", tensors)
    assert sorted(column(file, "path", "min", "max", "mean", "not_finite")) == [
        ("empty", None, None, None, 0),
        ("huge", 1e308, 1e308, 1e308, 0),
        ("none", None, None, None, 1),
        ("some", -3, 8, 2, 2),
    ]
    assert re.search(r"some .* -3 +8 +2 +2\n", succeeded(kiln("inspect", file, "--stats")))


def test_inspect_escapes_names_and_opens_any_path(tmp_path):
    file = write_safetensors(tmp_path / "mon modèle", {"a\x1b[2J\n.é": np.float32([1])})
    assert "\x1b" not in succeeded(kiln("inspect", file))
    assert inspect(file)["tensors"][0]["path"] == "a\x1b[2J\n.é"


def test_inspect_refuses_in_one_line(tmp_path):
    assert_failed(kiln("inspect", tmp_path / "absent.mpk"), "absent.mpk")
    assert_failed(kiln("inspect", tmp_path), str(tmp_path))
    (tmp_path / "cut.mpk").write_bytes(ZOO.read_bytes()[:1000])
    assert_failed(kiln("inspect", tmp_path / "cut.mpk"), "cut.mpk")
    assert_failed(kiln("inspect", ZOO, "--max-record-tensors", 5), "--max-record-tensors is 5")
    assert_failed(kiln("inspect", ZOO, "--max-rank", -1), "--max-rank")


@pytest.mark.parametrize("version", WITH_RECORDERS)
@pytest.mark.parametrize(
    ("source", "flags", "burns"),
    [
        ("zoo_full.mpk", [], "zoo_full.mpk"),
        ("zoo_full.mpk", ["--precision=half"], "zoo_half.mpk"),
        ("zoo_full.mpk", ["--precision=double"], "zoo_double.mpk"),
        ("zoo_full.json", [], "zoo_full.mpk"),
        ("zoo_full.mpk", [], "zoo_full.json.gz"),
        ("buffers_double.mpk", ["--precision=half"], "buffers_half.mpk"),
    ],
)
def test_convert_writes_what_burn_would(tmp_path, version, source, flags, burns):
    finished = kiln("convert", DATA / version / source, tmp_path / burns, *flags)
    assert (succeeded(finished), finished.stderr) == ("", "")
    ours, theirs = ((folder / burns).read_bytes() for folder in (tmp_path, DATA / version))
    if burns.endswith(".json.gz"):
        ours, theirs = (json.loads(gzip.decompress(zipped)) for zipped in (ours, theirs))
    assert ours == theirs


@pytest.mark.parametrize("version", WITH_RECORDERS)
def test_a_rescued_record_has_the_tensors_of_the_newest_burn(tmp_path, version):
    old, new = DATA / version / "zoo_full.mpk", tmp_path / "new.bpk"
    succeeded(kiln("convert", old, new))
    keys = ("path", "dtype", "shape", "min", "max", "mean")
    assert column(new, *keys) == column(NEWEST, *keys)
    assert len(set(column(new, "id"))) == 24
    if version != "v0.13":  # Whose ids are UUIDs, which burnpack cannot hold.
        assert column(new, "id") == column(old, "id")


def test_a_rescue_says_what_the_newer_burn_computes_differently(tmp_path):
    notes = {
        version: kiln(
            "convert", DATA / version / "zoo_full.mpk", tmp_path / f"{version}.bpk"
        ).stderr
        for version in WITH_RECORDERS
    }
    assert re.search(r"0\.14 moved LayerNorm.*layer_norm, present, choice\.Norm", notes["v0.13"])
    assert "GroupNorm" in notes["v0.16"] and "LayerNorm" not in notes["v0.16"]
    assert notes["v0.21"] == ""


@pytest.mark.parametrize("version", WITH_RECORDERS)
def test_like_names_the_tensors_of_bincode(tmp_path, version):
    # The pattern's own values are coarser, so they would show in the result.
    pattern, new = DATA / "v0.22/zoo_half.bpk", tmp_path / "new.bpk"
    source = DATA / version / "zoo_full.bin"
    succeeded(kiln("convert", source, new, "--like", pattern, "--precision=full"))
    assert new.read_bytes() == (DATA / "v0.22/zoo_full.bpk").read_bytes()


@pytest.mark.parametrize("version", WITH_RECORDERS)
def test_like_takes_a_burnpack_back_to_an_older_burn(tmp_path, version):
    pattern, old = DATA / version / "zoo_half.mpk", tmp_path / "old.mpk"
    succeeded(kiln("convert", NEWEST, old, "--like", pattern, "--precision=full"))
    assert old.read_bytes() == (DATA / version / "zoo_full.mpk").read_bytes()
    succeeded(kiln("convert", NEWEST, old, "--like", pattern, "--force"))
    assert old.read_bytes() == pattern.read_bytes()


@pytest.mark.parametrize(
    ("source", "out", "like", "message"),
    [
        ("v0.22/zoo.bpk", "a.txt", None, ".safetensors"),
        ("v0.22/zoo.bpk", "a.mpk", None, "--like"),
        ("v0.22/zoo.bpk", "a.mpk", "v0.13/zoo_bf16.mpk", "--precision"),
        ("v0.21/zoo_full.bin", "a.bpk", None, "names"),
        ("v0.21/zoo_full.bin", "a.bpk", "v0.22/buffers.bpk", "3 tensors"),
        ("v0.21/zoo_full.bin", "a.bpk", "v0.22/zoo_full.safetensors", "order"),
        ("v0.22/zoo.bpk", "a.mpk", "v0.21/zoo_full.bin", "no names"),
        ("v0.22/zoo.bpk", "a.mpk", "v0.21/buffers_full.mpk", '"scale"'),
        ("v0.13/adagrad.bin", "a.bpk", "v0.22/adagrad.bpk", "step counts"),
        ("v0.21/adagrad.json", "a.mpk", "v0.21/adagrad.mpk", "step counts"),
    ],
)
def test_convert_writes_nothing_that_it_cannot_write_whole(tmp_path, source, out, like, message):
    flags = ["--like", DATA / like] if like else []
    assert_failed(kiln("convert", DATA / source, tmp_path / out, *flags), message)
    assert not list(tmp_path.iterdir())


def test_like_refuses_a_tensor_too_many_or_of_another_shape(tmp_path):
    def convert(**tensors):
        source = write_safetensors(tmp_path / "in.safetensors", tensors)
        return kiln("convert", source, tmp_path / "a.mpk", "--like", DATA / "v0.21/layer_norm.mpk")

    ones = np.ones(8, np.float32)
    assert_failed(convert(gamma=ones, beta=ones, extra=ones), "no place for extra")
    assert_failed(convert(gamma=ones, beta=ones[:4]), '"beta"', "[8]", "[4]")
    assert_failed(convert(gamma=ones, beta=ones.astype(np.uint8)), '"beta"', "UINT8")
    succeeded(convert(gamma=ones, beta=ones))


def test_convert_replaces_a_file_only_by_force_and_only_if_it_succeeds(tmp_path):
    out = tmp_path / "out.bpk"
    out.write_text("mine")
    assert_failed(kiln("convert", ZOO, out), "--force")
    large = write_safetensors(tmp_path / "large.safetensors", {"w": np.float32([7e4])})
    assert_failed(kiln("convert", large, out, "--force", "--precision=half"), '"w"')
    assert out.read_text() == "mine"
    succeeded(kiln("convert", ZOO, out, "--force"))
    succeeded(kiln("convert", out, out, "--force", "--precision=half"))
    assert inspect(out)["precision"] == "half"


def batch_norm_weights(rng, variance):
    count = len(variance)
    return {
        "weight": rng.uniform(0.5, 1.5, count).astype(np.float32),
        "bias": rng.normal(0, 0.5, count).astype(np.float32),
        "running_mean": rng.normal(0, 1, count).astype(np.float32),
        "running_var": np.float32(variance),
    }


def quantize(folder, weights, *flags):
    source = write_safetensors(folder / "float.safetensors", weights)
    return kiln("quantize-batch-norm", source, folder / "quantized.safetensors", *flags)


@pytest.mark.parametrize(
    ("variance", "bound"),
    [
        (np.linspace(0.5, 2, 64), 0.02),
        # Rounding each tensor by itself is off by more than 100 on the next two.
        (np.geomspace(1e-4, 10, 64), 0.2),
        ([0, 1e-3, 5], 0.1),
        ([3], 0.001),
    ],
)
def test_quantized_weights_are_as_near_as_the_command_says(tmp_path, rng, variance, bound):
    weights = batch_norm_weights(rng, variance)
    stated = float(re.search(r"at most (\S+)", succeeded(quantize(tmp_path, weights)))[1])
    gamma, beta, mean, variance = (np.float64(tensor) for tensor in weights.values())
    x = mean + np.sqrt(variance) * [[-3], [3]]
    y = quantized_batch_norm(x, read_safetensors(tmp_path / "quantized.safetensors"), 1e-5)
    error = np.abs(y - ((x - mean) / np.sqrt(variance + 1e-5) * gamma + beta)).max()
    assert error == pytest.approx(stated, rel=0.01)
    assert error < bound


@pytest.mark.parametrize(
    ("source", "flags", "path", "dtype"),
    [
        ("v0.13/zoo_half.mpk", [], "batch_norm", np.uint8),
        ("v0.22/zoo.bpk", ["--type=qint8", "--module=batch_norm"], "batch_norm", np.int8),
        ("v0.16/zoo_full.bin", ["--module=7"], "7", np.uint8),
    ],
)
def test_the_server_runs_quantized_weights_as_printed(tmp_path, serve, source, flags, path, dtype):
    out = tmp_path / "quantized.bpk"
    printed = succeeded(kiln("quantize-batch-norm", DATA / source, out, *flags))
    burn = read_safetensors(DATA / "v0.22/outputs.safetensors")
    x, expected = (burn[name].transpose(0, 2, 1)[:, None] for name in ("x", "batch_norm"))
    codes = np.round(x * 32) + 128 + np.iinfo(dtype).min
    inputs = {"t": codes.astype(dtype), "t_min": np.float32(-4), "t_max": np.float32(127 / 32)}
    op = printed.rpartition("op: ")[2]
    outputs = serve("--models", out).execute(op, inputs, f"quantized:{path}")
    # Half a step of t, times the largest scale, and the error of the weights.
    np.testing.assert_allclose(dequantize(outputs, "result"), expected, rtol=0, atol=0.06)


def test_quantize_takes_every_batch_norm_with_or_without_gamma(tmp_path, rng):
    weights = {f"a.{k}": v for k, v in batch_norm_weights(rng, [1, 2]).items()}
    weights |= {"b.running_mean": np.float32([0, 1]), "b.running_var": np.float32([4, 4])}
    assert "variance_epsilon: 0.001 " in succeeded(quantize(tmp_path, weights, "--epsilon=1e-3"))
    found = read_safetensors(tmp_path / "quantized.safetensors")
    assert len(found) == 24
    np.testing.assert_allclose(dequantize(found, "b.gamma"), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"running_var": np.float32([1, -1])}, [], "running_var is -1 in channel 1"),
        ({"bias": np.float32([np.nan, 0])}, [], "beta is nan in channel 0"),
        ({"bias": np.float32([0, 0, 0])}, [], "beta is FP32 [3]"),
        ({"running_var": np.float32([[1, 1]])}, [], "must be a vector"),
        ({"running_mean": np.float64([-1e308, 1e308])}, [], "FP32"),
        ({"running_mean": np.float32([-3e38, 3e38])}, [], "FP32"),
        ({"scale": np.float32([1, 1])}, [], "also holds scale"),
        ({}, ["--module=norm"], "BatchNorm modules are ."),
        ({}, ["--epsilon=0"], "--epsilon"),
    ],
)
def test_quantize_refuses_what_is_no_batch_norm(tmp_path, rng, change, flags, message):
    assert_failed(quantize(tmp_path, batch_norm_weights(rng, [1, 2]) | change, *flags), message)
    assert not (tmp_path / "quantized.safetensors").exists()


def test_quantize_needs_to_be_shown_a_batch_norm(tmp_path):
    out = tmp_path / "out.bpk"
    assert_failed(kiln("quantize-batch-norm", DATA / "v0.21/layer_norm.mpk", out), "running_var")
    assert_failed(kiln("quantize-batch-norm", DATA / "v0.21/zoo_full.bin", out), "--module")
    assert_failed(
        kiln("quantize-batch-norm", DATA / "v0.21/zoo_full.bin", out, "--module=22"), "24"
    )
