"""The archive of ./dev package, unpacked elsewhere and run with nothing of the checkout."""

import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close, layer_norm


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package") / "dépôt de kiln"
    made = run(sys.executable, ROOT / "deploy/package/main.py", "--out", folder, "--level=0")
    path = Path(succeeded(made).strip())
    assert list(folder.iterdir()) == [path]
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return folder / path.name.removesuffix(".tar.gz")


def test_it_does_the_main_job_with_an_empty_environment(home, serve, server, tmp_path):
    addresses = ["--address", "127.0.0.1:0", "--metrics-address", "", "--shutdown-delay", "0s"]
    command = ["env", "-i", home / "bin/kiln-server"]
    moved = serve("--models", home / "models", *addresses, command=command, cwd=tmp_path)
    (tmp_path / "kiln").symlink_to(home / "bin/kiln")
    kiln = ["env", "-i", tmp_path / "kiln", "--address", moved.address]
    x = [[1, 2, 3, 4, 5, 6, 7, 9]]

    succeeded(run(*kiln, "op", "layer_norm {}", f"x={x}", "--out", tmp_path))
    assert_close(np.load(tmp_path / "y.npy"), layer_norm(x))
    succeeded(run(*kiln, "infer", "layer_norm", f"x={x}", "--out", tmp_path))
    assert_close(np.load(tmp_path / "y.npy"), server.infer("layer_norm", {"x": x})["y"])

    maps = Path(f"/proc/{moved.process.pid}/maps").read_text()
    outside = [path for path in re.findall(r" (/.*\.so.*)", maps) if str(home) not in path]
    assert outside
    for path in outside:
        assert re.match(r"ld-|lib(c|dl|m|pthread|resolv|rt)[-.]", Path(path).name)


def test_no_file_names_the_place_where_it_was_built(home):
    places = {bytes(ROOT / ".deps"), bytes((ROOT / ".deps").resolve()), bytes(ROOT / "build")}
    for path in filter(Path.is_file, home.rglob("*")):
        content = path.read_bytes()
        assert not any(place in content for place in places), path


def test_it_has_kilns_licence_and_those_of_its_libraries(home):
    assert "Apache License" in (home / "LICENSE").read_text()
    index = (home / "licenses/INDEX.txt").read_text()
    phrases = {
        "onednn": "Apache License",
        "libgrpc": "Apache License",
        "libabseil": "Apache License",
        "openssl": "Apache License",
        "libprotobuf": "Yibo Cai",
        "prometheus-cpp": "CivetWeb",
        "nlohmann_json": "Niels Lohmann",
        "libstdcxx": "RUNTIME LIBRARY EXCEPTION",
        "libgomp": "GNU GENERAL PUBLIC LICENSE",
    }
    for name, phrase in phrases.items():
        assert f"\n{name} " in index
        assert any(phrase in text.read_text() for text in (home / "licenses" / name).iterdir())
