"""The C++ client from another project. tests/deploy has the whole build with FetchContent."""

import shutil

from kiln_testing.pages import check_cpp_example, configure_cpp_example
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.sdk import repository_of_checkout


def test_the_pages_examples_run_after_an_install(tmp_path):
    succeeded(run("cmake", "--install", ROOT / "build/release", "--prefix", tmp_path / "first"))
    prefix = shutil.move(tmp_path / "first", tmp_path / "moved")
    build = configure_cpp_example(tmp_path / "app", "find_package", f"-DCMAKE_PREFIX_PATH={prefix}")
    commands = succeeded(run("ninja", "-C", build, "-t", "commands"))
    for absent in ("dnnl", "prometheus", f"{ROOT}/client", f"{ROOT}/build"):
        assert absent not in commands
    check_cpp_example(build)


def test_fetching_it_adds_only_the_client(tmp_path):
    url = repository_of_checkout(tmp_path / "kiln")
    build = configure_cpp_example(tmp_path / "app", "FetchContent", f"-DKILN_URL={url}")
    commands = succeeded(run("ninja", "-C", build, "-t", "commands"))
    assert "libkiln_client.a" in commands and "op.pb.cc" in commands
    for absent in ("dnnl", "prometheus", "open_inference", "kiln_tensor"):
        assert absent not in commands


def test_its_folder_configures_alone(tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("dnnl", "CLI11", "GTest")]
    succeeded(run("cmake", "-G", "Ninja", "-S", ROOT / "client/cpp", "-B", tmp_path, *absent))
    commands = succeeded(run("ninja", "-C", tmp_path, "-t", "commands", "kiln_client"))
    assert "libkiln_client.a" in commands
    assert f"{ROOT}/core" not in commands
