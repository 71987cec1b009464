"""The server computes what real Burn did, from the records that real Burn wrote."""

import shutil

import numpy as np
import pytest
from kiln_testing.programs import EXAMPLES, Server, kiln, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close, read_safetensors

DATA = ROOT / "tests/data/burn"

# The zoo's modules, as tests/oracles/burn/src/zoo.rs configures them: the op, its attributes, and
# the position of its first tensor in a record without names.
MODULES = {
    "layer_norm": ("layer_norm", "", 0),
    "rms_norm": ("rms_norm", "", 2),
    "group_norm": ("group_norm", "num_groups: 3", 3),
    "instance_norm": ("instance_norm", "", 5),
    "batch_norm": ("batch_norm", "", 7),
    "conv_transpose1d": (
        "conv_transpose1d",
        "stride: 3 padding: 2 padding_out: 1 dilation: 2 groups: 2",
        11,
    ),
    "layers.0": ("conv_transpose1d", "bias: false", 15),
    "layers.1": ("conv_transpose1d", "stride: 2 padding: 1", 16),
    "present": ("layer_norm", "epsilon: 0.01", 18),
    "pair.1": ("rms_norm", "epsilon: 0.01", 21),
    "choice.Norm": ("layer_norm", "", 22),
    "plain": ("group_norm", "num_groups: 2 affine: false", None),
}
# Weights of 11 or 8 bits are that much further from those that Burn computed with.
TOLERANCES = {"half": 2e-3, "mixed": 2e-3, "bf16": 2e-2}

RECORDS = sorted(DATA.glob("v*/zoo*"))


def model_name(record):
    return f"{record.parent.name}_{record.name}".replace(".", "_")


def burn_outputs(version):
    return read_safetensors(DATA / version / "outputs.safetensors")


@pytest.fixture(scope="module")
def zoos(tmp_path_factory):
    """A server of every zoo that Burn saved."""
    repository = tmp_path_factory.mktemp("zoos")
    for record in RECORDS:
        folder = repository / model_name(record) / "1"
        folder.mkdir(parents=True)
        shutil.copy(record, folder)
    server = Server("--models", repository)
    try:
        yield server.connect()
    finally:
        server.stop()


@pytest.mark.parametrize("record", RECORDS, ids=model_name)
def test_each_module_gives_what_burn_gave(zoos, record):
    version = record.parent.name
    expected = burn_outputs(version)
    tolerance = TOLERANCES.get(record.name.partition(".")[0].removeprefix("zoo_"), 1e-5)
    for module, (op, attributes, position) in MODULES.items():
        # A call without hosted weights names no record.
        if position is None and version in ("v0.13", "v0.16"):
            attributes += " epsilon_outside_sqrt: true"
        path = module
        if ".bin" in record.suffixes:
            path = position
        elif (version, op) == ("v0.13", "instance_norm"):
            path += ".group_norm"
        weights = "" if position is None else f"{model_name(record)}:{path}"
        y = zoos.execute(f"{op} {{ {attributes} }}", {"x": expected["x"]}, weights)["y"]
        assert_close(y, expected[module], tolerance)


@pytest.mark.parametrize(
    ("version", "module"),
    [("v0.13", "layer_norm"), ("v0.13", "group_norm"), ("v0.16", "instance_norm")],
)
def test_an_old_record_has_its_own_formula_unless_the_op_says_otherwise(zoos, version, module):
    op, attributes, _ = MODULES[module]
    then, now = burn_outputs(version), burn_outputs("v0.22")
    assert np.abs(then[module] - now[module]).max() > 0.1
    weights = f"{model_name(DATA / version / 'zoo_full.mpk')}:{module}"
    # In turn, since the server keeps each module that it has bound.
    for stated, expected in [("", then), ("epsilon_outside_sqrt: false", now), ("", then)]:
        y = zoos.execute(f"{op} {{ {attributes} {stated} }}", {"x": then["x"]}, weights)["y"]
        assert_close(y, expected[module])


@pytest.mark.parametrize("name", ["model.mpk", "model.json", "model.bpk", "model.safetensors"])
def test_a_converted_record_keeps_its_formula_in_a_graph(serve, tmp_path, name):
    folder, expected = tmp_path / "m/1", burn_outputs("v0.13")
    folder.mkdir(parents=True)
    succeeded(kiln("convert", DATA / "v0.13/zoo_full.mpk", folder / name))
    (folder / "model.pbtxt").write_text(f"""
        format: 1 record: "{name}" output {{ name: "y" }}
        input {{ name: "x" dtype: FP32 shape: [-1, -1, 8] }}
        node {{ weights: "layer_norm" op {{ layer_norm {{}} }} }}""")
    y = serve("--models", tmp_path).infer("m", {"x": expected["x"]})["y"]
    assert_close(y, expected["layer_norm"])


@pytest.mark.parametrize("version", ["v0.13", "v0.16", "v0.21", "v0.22"])
def test_kiln_op_takes_burns_own_convolution_options(zoos, tmp_path, version):
    expected = burn_outputs(version)
    np.save(tmp_path / "x.npy", expected["x"])
    op = f"conv_transpose1d {(DATA / version / 'conv_options.json').read_text()}"
    arguments = ["--weights", "v0_22_zoo_bpk:conv_transpose1d", f"x={tmp_path / 'x.npy'}"]
    succeeded(zoos.kiln("op", op, *arguments, "--out", tmp_path))
    assert_close(np.load(tmp_path / "y.npy"), expected["conv_transpose1d"])


@pytest.mark.parametrize("name", ["zoo_full.mpk", "zoo_full.bpk", "zoo_full.safetensors"])
def test_overwriting_or_truncating_a_loaded_record_changes_nothing(serve, tmp_path, name):
    file = tmp_path / name
    shutil.copy(DATA / "v0.21" / name, file)
    server, expected = serve("--models", file), burn_outputs("v0.21")
    # Each module is first bound after the damage.
    for module, content in (("layer_norm", bytes(file.stat().st_size)), ("rms_norm", b"")):
        file.write_bytes(content)
        y = server.execute(f"{module} {{}}", {"x": expected["x"]}, f"zoo_full:{module}")["y"]
        assert_close(y, expected[module])


def test_the_layer_norm_example_gives_what_burn_gave(server):
    expected = burn_outputs("v0.21")
    y = server.infer("layer_norm", {"x": expected["x"].reshape(-1, 8)})["y"]
    assert_close(y, expected["layer_norm"].reshape(-1, 8))


def test_the_zoo_example_is_a_bare_record_that_offers_its_modules(server):
    assert [file.name for file in (EXAMPLES / "zoo/1").iterdir()] == ["model.mpk"]
    expected = burn_outputs("v0.21")
    y = server.execute("rms_norm {}", {"x": expected["x"]}, "zoo:rms_norm")["y"]
    assert_close(y, expected["rms_norm"])


def test_the_quantized_example_is_near_burns_float_batch_norm(server):
    expected = burn_outputs("v0.21")
    x, wanted = (expected[name].transpose(0, 2, 1)[:, None] for name in ("x", "batch_norm"))
    # Rounding x to 8 bits moves it by up to 1/64, and the largest scale is about 3.
    y = server.infer("quantized_batch_norm", {"x": np.ascontiguousarray(x)})["y"]
    np.testing.assert_allclose(y, wanted, rtol=0, atol=0.06)
