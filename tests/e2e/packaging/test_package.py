"""What ./dev package makes, installed elsewhere and run with nothing of the checkout."""

import base64
import csv
import hashlib
import re
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.deployment import helm
from kiln_testing.programs import assert_failed, kiln, run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close, layer_norm

PACKAGE = sys.executable, ROOT / "deploy/package/main.py"
IMAGE_REPOSITORY = "registry.example:5000/shop/kiln"
FREE_PORTS = ["--address", "127.0.0.1:0", "--metrics-address", "", "--shutdown-delay", "0s"]
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir"]


@pytest.fixture(scope="module")
def version():
    return succeeded(kiln("--version")).split()[-1]


@pytest.fixture(scope="module")
def archive(tmp_path_factory, version):
    """The release's other files are beside it."""
    flags = ["--level=0", f"--tag=v{version}", f"--image-repository={IMAGE_REPOSITORY}"]
    folder = tmp_path_factory.mktemp("package") / "sortie à part"
    return Path(succeeded(run(*PACKAGE, "--out", folder, *flags)).strip())


@pytest.fixture(scope="module")
def home(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked") / "dépôt de kiln"
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def wheel(archive):
    (path,) = archive.parent.glob("kiln_server-*.whl")
    return path


def assert_loads_only_glibc_outside(folder, server):
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    outside = [path for path in re.findall(r" (/.*\.so.*)", maps) if str(folder) not in path]
    assert outside
    for path in outside:
        assert re.match(r"ld-|lib(c|dl|m|pthread|resolv|rt)[-.]", Path(path).name)


def test_a_release_is_four_files_and_their_checksums(archive, wheel, version):
    names = {archive.name, wheel.name, f"kiln-{version}.tgz"}
    names.add(f"kiln_client-{version}-py3-none-any.whl")
    assert {path.name for path in archive.parent.iterdir()} == {*names, "SHA256SUMS"}
    checked = succeeded(run("sha256sum", "--check", "SHA256SUMS", cwd=archive.parent))
    assert {line.split(":")[0] for line in checked.splitlines()} == names


def test_a_tag_of_another_version_makes_nothing(tmp_path, version):
    assert_failed(run(*PACKAGE, "--out", tmp_path, "--tag=v9.9.9"), "v9.9.9", f"v{version}")
    assert not list(tmp_path.iterdir())


def test_the_chart_names_the_releases_image(archive, version):
    rendered = succeeded(helm("template", archive.with_name(f"kiln-{version}.tgz")))
    assert set(re.findall('image: "(.*)"', rendered)) == {f"{IMAGE_REPOSITORY}:{version}"}


def test_pip_install_is_enough_to_embed_a_text(wheel, serve, tmp_path):
    venv = tmp_path / "mon venv"
    succeeded(run(sys.executable, "-m", "venv", "--without-pip", venv))
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    client = next(wheel.parent.glob("kiln_client-*.whl"))
    succeeded(run(*pip, "install", *OFFLINE, wheel, client))
    alone = "env", "-i", f"PATH={venv}/bin"
    flags = ["--model-id", TEXT_MODELS / "embedder", "--models", venv / "share/kiln/models"]
    server = serve(*flags, *FREE_PORTS, command=[*alone, "kiln-server"], cwd=tmp_path)

    call = "--address", server.address, "embed", "embedder", "A kiln fires clay."
    assert succeeded(run(*alone, "kiln", *call)) == succeeded(kiln(*call))
    assert_loads_only_glibc_outside(venv, server)
    # No launcher stands between a signal and the server.
    assert Path(f"/proc/{server.process.pid}/exe").samefile(venv / "bin/kiln-server")
    server.stop()

    succeeded(run(*pip, "uninstall", "--yes", "kiln-server", "kiln-client"))
    assert not [
        path for path in venv.rglob("*") if "kiln" in str(path.relative_to(venv)) and path.is_file()
    ]


def test_the_programs_find_their_libraries_after_pip_install_target(wheel, tmp_path, version):
    succeeded(run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", tmp_path, wheel))
    assert version in succeeded(run("env", "-i", tmp_path / "bin/kiln-server", "--version"))


def test_the_wheel_records_each_file_and_declares_each_licence(wheel, version):
    info = f"kiln_server-{version}.dist-info"
    with zipfile.ZipFile(wheel) as opened:
        files = {name: opened.read(name) for name in opened.namelist()}
    rows = list(csv.reader(files.pop(f"{info}/RECORD").decode().splitlines()))
    assert rows.pop() == [f"{info}/RECORD", "", ""]
    for name, digest, size in rows:
        recorded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert (recorded, int(size)) == (hashlib.sha256(files[name]).digest(), len(files[name]))
    assert [row[0] for row in rows] == list(files)
    declared = re.findall("^License-File: (.*)", files[f"{info}/METADATA"].decode(), re.MULTILINE)
    assert {"LICENSE", "INDEX.txt"} < set(declared)
    packed = {name for name in files if name.startswith(f"{info}/licenses/")}
    assert {f"{info}/licenses/{name}" for name in declared} == packed


def test_the_wheels_tag_is_the_newest_glibc_that_it_needs(wheel, home):
    files = [*(home / "bin").iterdir(), *(home / "lib").iterdir()]
    listing = succeeded(run("x86_64-conda-linux-gnu-readelf", "--version-info", *files))
    needed = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", listing)))
    assert wheel.name.endswith(f"-py3-none-manylinux_2_{needed}_x86_64.whl")


def test_the_archive_does_the_main_job_with_an_empty_environment(home, serve, server, tmp_path):
    command = ["env", "-i", home / "bin/kiln-server"]
    moved = serve("--models", home / "models", *FREE_PORTS, command=command, cwd=tmp_path)
    (tmp_path / "kiln").symlink_to(home / "bin/kiln")
    linked = ["env", "-i", tmp_path / "kiln", "--address", moved.address]
    x = [[1, 2, 3, 4, 5, 6, 7, 9]]

    succeeded(run(*linked, "op", "layer_norm {}", f"x={x}", "--out", tmp_path))
    assert_close(np.load(tmp_path / "y.npy"), layer_norm(x))
    succeeded(run(*linked, "infer", "layer_norm", f"x={x}", "--out", tmp_path))
    assert_close(np.load(tmp_path / "y.npy"), server.infer("layer_norm", {"x": x})["y"])
    assert_loads_only_glibc_outside(home, moved)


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
        "cpp-httplib": "yhirose",
        "libboost-headers": "Boost Software License",
        "simdjson": "Apache License",
        "libjpeg-turbo": "Thomas G. Lane",
        "libpng": "PNG Reference Library License",
        "libstdcxx": "RUNTIME LIBRARY EXCEPTION",
        "libgomp": "GNU GENERAL PUBLIC LICENSE",
    }
    for name, phrase in phrases.items():
        assert f"\n{name} " in index
        assert any(phrase in text.read_text() for text in (home / "licenses" / name).iterdir())


def test_it_has_the_licences_of_the_rust_that_is_linked_and_of_no_other(home):
    rust = home / "licenses/rust"
    assert "K.Kosako" in (rust / "oniguruma/COPYING").read_text()
    assert "Rust Project" in (rust / "std/COPYRIGHT-library.html").read_text()
    listed = {path.name for path in rust.iterdir() if any(path.iterdir())}
    # A crate's messages of panic name its folder.
    content = (home / "bin/kiln-server").read_bytes().decode("latin-1")
    named = set(re.findall(r"/registry/src/[^/]+/([\w-]+-\d[\w.+-]*)/src/", content))
    assert any(name.startswith("tokenizers-") for name in named)
    assert named <= listed
    assert not [name for name in listed if re.match(r"(cc|syn|serde_derive)-\d", name)]
