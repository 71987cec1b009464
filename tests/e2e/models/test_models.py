"""Models on disk: their layouts, their manifests, and records that others saved."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from kiln_testing.programs import EXAMPLES, kiln, succeeded
from kiln_testing.protocol import (
    ROOT,
    execute_request,
    infer_request,
    models_pb2,
    outputs_of,
    refused,
)
from kiln_testing.reference import (
    SHIFT_MANIFEST,
    assert_close,
    conv_transpose1d,
    dequantize,
    layer_norm,
    quantized_batch_norm,
    quantized_weights,
    read_safetensors,
    write_safetensors,
    write_shift_model,
)

X = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2


def summaries(server):
    return {model.name: model for model in server.models.List(models_pb2.ListRequest()).models}


def test_every_example_loads(server):
    states = {name: model.state for name, model in summaries(server).items()}
    folders = [path.name for path in EXAMPLES.iterdir() if path.is_dir()]
    assert states == dict.fromkeys(folders, models_pb2.ModelSummary.READY)


def test_someone_elses_record_gives_the_right_layer_norm(serve, external_data, tmp_path, rng):
    name, path = "v0.17dev_lstm_layernorm_half", "stacked_lstm.layers.0.norm_x"
    record = external_data / "burn" / f"{name}.mpk"
    # The weights come through Kiln, so check them against the hashes that came with the record.
    succeeded(kiln("convert", record, tmp_path / "weights.safetensors", "--precision", "full"))
    weights = read_safetensors(tmp_path / "weights.safetensors")
    gamma, beta = weights[f"{path}.gamma"], weights[f"{path}.beta"]
    known = (external_data / "burn/expected.json").read_text()
    for weight in (gamma, beta):
        assert json.dumps(hashlib.sha256(weight.tobytes()).hexdigest()[:16]) in known

    server = serve("--models", record, command=[ROOT / "dev", "serve"])
    x = rng.standard_normal((2, 5, gamma.size), np.float32)
    np.save(tmp_path / "x.npy", x)
    command = ["op", "layer_norm {}", "--weights", f"{name}:{path}", "x=x.npy", "--out", "."]
    succeeded(server.kiln(*command, cwd=tmp_path))
    assert np.abs(np.load(tmp_path / "y.npy") - layer_norm(x, gamma, beta)).max() < 1e-5
    assert server.metric("kiln_requests_total", op="layer_norm", model=name, code="OK") == 1


@pytest.mark.parametrize("given", ["", "shift", "shift/", "shift/model.pbtxt"])
def test_models_names_a_repository_or_one_model(serve, tmp_path, given):
    write_shift_model(tmp_path / "shift", 3)
    server = serve("--models", f"{tmp_path}/{given}")
    response = server.inference.Infer(infer_request("shift", {"x": X}))
    assert response.version == 1
    assert_close(outputs_of(response)["y"], layer_norm(X) + 3)


def test_the_newest_version_answers_by_number_not_by_spelling(serve, tmp_path):
    for version in (2, 9, 10):
        write_shift_model(tmp_path / f"shift/{version}", version)
    response = serve("--models", tmp_path).inference.Infer(infer_request("shift", {"x": X}))
    assert response.version == 10
    assert_close(outputs_of(response)["y"], layer_norm(X) + 10)


def test_a_record_alone_offers_its_modules_and_no_graph(serve, tmp_path):
    write_shift_model(tmp_path, 3, manifest=None)
    server = serve("--models", tmp_path / "model.safetensors")
    response = server.inference.Execute(execute_request("layer_norm {}", {"x": X}, "model:norm"))
    assert response.version == 1
    assert_close(outputs_of(response)["y"], layer_norm(X) + 3)
    with refused("FAILED_PRECONDITION", "manifest"):
        server.infer("model", {"x": X})
    with refused("INVALID_ARGUMENT", "gamma", "both"):
        server.execute("layer_norm {}", {"x": X, "gamma": X[0]}, "model:norm")
    with refused("INVALID_ARGUMENT", "beta", "would not use"):
        server.execute("rms_norm {}", {"x": X}, "model:norm")


def test_a_manifest_hides_the_weights_unless_it_exposes_them(serve, tmp_path):
    write_shift_model(tmp_path / "closed", 3)
    write_shift_model(tmp_path / "open", 4, SHIFT_MANIFEST + "expose_modules: true")
    server = serve("--models", tmp_path)
    with refused("PERMISSION_DENIED", "expose_modules"):
        server.execute("layer_norm {}", {"x": X}, "closed:norm")
    assert_close(server.execute("layer_norm {}", {"x": X}, "open:norm")["y"], layer_norm(X) + 4)

    def weights(name):
        described = server.models.Describe(models_pb2.DescribeRequest(model=name))
        return [weight.name for weight in described.weights]

    assert (weights("closed"), weights("open")) == ([], ["norm.gamma", "norm.beta"])


def test_hosted_convolution_weights_serve_each_set_of_options(serve, tmp_path, rng):
    x = rng.standard_normal((2, 4, 9), np.float32)
    weight = rng.standard_normal((4, 3, 5), np.float32)
    record = write_safetensors(tmp_path / "vocoder.safetensors", {"up.weight": weight})
    server = serve("--models", record)
    for options in [{}, {"stride": 3, "padding": 2}, {"groups": 2, "dilation": 2}] * 2:
        attributes = " ".join(f"{name}: {value}" for name, value in options.items())
        y = server.execute(f"conv_transpose1d {{ {attributes} }}", {"x": x}, "vocoder:up")["y"]
        assert_close(y, conv_transpose1d(x, weight, **options))


def test_floats_go_through_quantized_batch_norm_and_back_in_three_nodes(serve, tmp_path, rng):
    weights = quantized_weights(rng, 5)
    write_safetensors(tmp_path / "bn/bn.safetensors", {f"bn.{k}": v for k, v in weights.items()})
    op = "quantized_batch_norm { variance_epsilon: 0.001 scale_after_normalization: true }"
    (tmp_path / "bn/model.pbtxt").write_text(f"""
        format: 1
        record: "bn.safetensors"
        input {{ name: "x" dtype: FP32 shape: [-1, -1, -1, 5] }}
        output {{ name: "y" }}
        node {{ op {{ quantize {{ min_range: -4 max_range: 6 }} }} }}
        node {{ weights: "bn" op {{ {op} }} }}
        node {{ name: "y" op {{ dequantize {{}} }} }}
    """)
    server = serve("--models", tmp_path)
    # Floats that quantizing does not change, so that only the batch norm is measured.
    codes = rng.integers(0, 256, (2, 3, 4, 5), np.uint8)
    x = dequantize({"t": codes, "t_min": -4, "t_max": 6}, "t").astype(np.float32)
    y = server.infer("bn", {"x": x})["y"]
    assert_close(y, quantized_batch_norm(x, weights, 0.001))

    def renamed(outputs, name):
        return {key.replace("result", name): value for key, value in outputs.items()}

    t = server.execute("quantize { min_range: -4 max_range: 6 }", {"x": x})
    result = server.execute(op, renamed(t, "t") | weights)
    assert_close(server.execute("dequantize {}", renamed(result, "x"))["y"], y, 0)


SAVED_MANIFESTS = {
    "crlf": SHIFT_MANIFEST.replace("\n", "\r\n"),
    "bom": "\ufeff" + SHIFT_MANIFEST,
    "notepad": "\ufeff# Modèle\r\n" + SHIFT_MANIFEST.replace("\n", " \t\r\n").rstrip(),
}


def test_manifests_saved_on_windows_load(serve, tmp_path):
    for name, text in SAVED_MANIFESTS.items():
        write_shift_model(tmp_path / name, 3, text)
    folder = write_shift_model(tmp_path / "ansi", 3)
    (folder / "model.pbtxt").write_bytes(f"# Modèle\r\n{SHIFT_MANIFEST}".encode("cp1252"))
    for stray in ("desktop.ini", "Thumbs.db", ".DS_Store", "._model.safetensors"):
        (tmp_path / stray).write_bytes(b"\0")
        (folder / stray).write_bytes(b"\0")
    server = serve("--models", tmp_path)
    for name in [*SAVED_MANIFESTS, "ansi"]:
        assert_close(server.infer(name, {"x": X})["y"], layer_norm(X) + 3)


def test_paths_may_have_spaces_and_accents(serve, tmp_path):
    home = tmp_path / "Mes modèles (été)"
    manifest = SHIFT_MANIFEST.replace("model.safetensors", "poids réglés.safetensors")
    folder = write_shift_model(home / "modèle à 3/1", 3, manifest + "expose_modules: true")
    (folder / "model.safetensors").rename(folder / "poids réglés.safetensors")
    np.save(home / "entrée 1.npy", X)
    server = serve("--models", home)
    for command in (
        ["infer", "modèle à 3"],
        ["op", "layer_norm {}", "--weights", "modèle à 3:norm"],
    ):
        out = tmp_path / f"résultats d'{command[0]}"
        succeeded(server.kiln(*command, f"x={home}/entrée 1.npy", "--out", out))
        assert_close(np.load(out / "y.npy"), layer_norm(X) + 3)
    assert server.metric("kiln_requests_total", model="modèle à 3", code="OK") == 2


def truncate_burn_record(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    content = (EXAMPLES / "layer_norm/1/model.mpk").read_bytes()
    (folder / "model.mpk").write_bytes(content[: len(content) * 3 // 4])


def edit_manifest(old, new, encoding="utf-8"):
    text = SHIFT_MANIFEST.replace(old, new)
    return lambda folder: (folder / "model.pbtxt").write_bytes(text.encode(encoding))


def add_second_record(folder):
    (folder / "model.pbtxt").unlink()
    shutil.copy(folder / "model.safetensors", folder / "older.safetensors")


BROKEN_MODELS = {
    "truncated": (truncate_burn_record, ["model.mpk", "truncated"]),
    "empty record": (
        lambda f: (f / "model.safetensors").write_bytes(b""),
        ["safetensors", "empty"],
    ),
    "no record": (lambda f: (f / "model.safetensors").unlink(), ["safetensors", "No such file"]),
    "two records": (add_second_record, ["model.safetensors", "older.safetensors"]),
    "typo": (edit_manifest("layer_norm", "layernorm"), ["model.pbtxt", "line 6", "layernorm"]),
    "unknown path": (edit_manifest('"norm"', '"nrom"'), ['"nrom"', "norm"]),
    "wrong width": (edit_manifest("[-1, 4]", "[-1, 5]"), ["gamma", "4", "5"]),
    "record elsewhere": (edit_manifest('"model.s', '"../good/model.s'), ["beside the manifest"]),
    "newer format": (edit_manifest("format: 1", "format: 2"), ["format 2"]),
    "UTF-16": (edit_manifest("", "", "utf-16"), ["UTF-16", "UTF-8"]),
}


@pytest.mark.parametrize(("damage", "parts"), BROKEN_MODELS.values(), ids=BROKEN_MODELS)
def test_a_broken_model_says_why_and_the_others_serve(serve, tmp_path, damage, parts):
    write_shift_model(tmp_path / "good", 3)
    damage(write_shift_model(tmp_path / "broken", 3))
    server = serve("--models", tmp_path)
    error = summaries(server)["broken"].error.replace(str(tmp_path), "")
    for part in parts:
        assert part in error
        assert part in server.log
    with refused("FAILED_PRECONDITION", *parts):
        server.infer("broken", {"x": X})
    assert_close(server.infer("good", {"x": X})["y"], layer_norm(X) + 3)
    assert (server.health(), server.health("liveness")) == ("NOT_SERVING", "SERVING")
