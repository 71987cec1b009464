"""The short way from an older Burn: convert the record, and export with the old formulas."""

import numpy as np
import pytest
from kiln_testing.models.traced import burn_cases
from kiln_testing.programs import BIN, assert_failed, kiln, run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import read_safetensors, write_safetensors

DATA = ROOT / "tests/data/burn"


def check(folder):
    return run(BIN / "kiln-server", "--check", "--models", folder)


def export_zoo(saved_by, named, folder):
    folder.mkdir()
    old = DATA / f"v{saved_by}"
    succeeded(kiln("convert", old / "zoo_full.mpk", folder / "zoo.bpk", "--precision", "full"))
    example = old / "outputs.safetensors"
    succeeded(burn_cases("older", "zoo", named, folder / "zoo.bpk", example, folder / "zoo/1"))
    return folder / "zoo"


@pytest.mark.parametrize("version", ["0.13", "0.16", "0.21"])
def test_it_gives_the_numbers_of_the_old_burn(version, serve, tmp_path):
    model = export_zoo(version, version, tmp_path / "old")
    expected = read_safetensors(DATA / f"v{version}/outputs.safetensors")
    # The second sample is the one whose variance is near epsilon.
    outputs = serve("--models", model).infer("zoo", {"x": expected["x"][1:]})
    assert len(outputs) == 9
    for name, output in outputs.items():
        np.testing.assert_allclose(output, expected[name][1:], atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("saved_by", "named"), [("0.13", "0.14"), ("0.16", "0.17"), ("0.21", "0.16")]
)
def test_the_old_example_exposes_a_wrong_version(saved_by, named, tmp_path):
    finished = check(export_zoo(saved_by, named, tmp_path / "old"))
    assert finished.returncode == 1
    assert "example" in finished.stdout + finished.stderr


@pytest.mark.parametrize(("version", "status"), [("0.19", 0), ("0.20", 1)])
def test_quiet_softmax_was_shifted_before_0_20(version, status, tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 6, 8))
    powers = np.exp(x - x.max(2, keepdims=True))
    y = powers / (1 + powers.sum(2, keepdims=True))
    example = write_safetensors(tmp_path / "example.safetensors", {"x": x, "y": y})
    succeeded(burn_cases("older", "quiet_softmax", version, "", example, tmp_path / "quiet/1"))
    assert check(tmp_path / "quiet").returncode == status


def test_an_example_that_lacks_an_output_is_refused(tmp_path):
    example = write_safetensors(tmp_path / "example.safetensors", {"x": np.zeros((1, 6, 8))})
    finished = burn_cases("older", "quiet_softmax", "0.19", "", example, tmp_path / "quiet/1")
    assert_failed(finished, 'no tensor "y"')
