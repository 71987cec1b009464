"""The Python client as pip installs it, beside tritonclient and its older protobuf."""

import shutil
import sys
import zipfile

import pytest
from kiln_testing.programs import kiln, run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.sdk import PROJECT, repository_of_checkout

TRITONS_PYTHON = ROOT / ".deps/clients/bin/python"
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
USE = """
import sys
import numpy as np
import tritonclient.grpc as triton
import kiln_client

address, folder = sys.argv[1:]
assert kiln_client.__file__.startswith(folder)
x = np.arange(8, dtype=np.float32).reshape(1, 8)
inputs = [triton.InferInput("x", [1, 8], "FP32").set_data_from_numpy(x)]
theirs = triton.InferenceServerClient(address).infer("layer_norm", inputs).as_numpy("y")
with kiln_client.Client(address) as client:
    assert np.array_equal(client.infer("layer_norm", x=x)["y"], theirs)
    assert client.rms_norm([[2, 2]], epsilon=0).tolist() == [[1, 1]]
"""


@pytest.fixture
def install_and_use(server, tmp_path):
    def check(requirement):
        site = tmp_path / "site"
        succeeded(run(TRITONS_PYTHON, "-m", "pip", "install", *OFFLINE, "-t", site, requirement))
        env = {"PYTHONPATH": site}
        succeeded(run(TRITONS_PYTHON, "-c", USE, server.address, site, env=env, cwd=tmp_path))

    return check


def test_a_wheel(install_and_use, tmp_path):
    """This environment builds it, with protoc and the newest protobuf."""
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    source = shutil.copytree(PROJECT, tmp_path / "client/python")
    succeeded(run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", tmp_path, source))
    (wheel,) = tmp_path.glob("kiln_client-*-py3-none-any.whl")
    assert wheel.name.split("-")[1] == succeeded(kiln("--version")).split()[1]
    names = zipfile.ZipFile(wheel).namelist()
    assert "kiln_client/py.typed" in names and any(name.endswith("LICENSE") for name in names)
    install_and_use(wheel)


def test_a_git_url(install_and_use, tmp_path):
    """Triton's environment builds it, with grpcio-tools, as pip's own would."""
    url = repository_of_checkout(tmp_path / "kiln")
    install_and_use(f"git+{url}#subdirectory=client/python")
