"""The examples in the README and in docs/."""

import re
import shutil
from pathlib import Path

import pytest

from kiln_testing.cases import TEXT_MODELS
from kiln_testing.image_cases import IMAGE_MODELS, PHOTOS, read_answers
from kiln_testing.programs import EXAMPLES, Server, run, succeeded
from kiln_testing.protocol import ROOT


def blocks(page: str, language: str) -> list[str]:
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language}"
    return found


def models_of_pages(folder: Path) -> Path:
    """A repository of the examples, and of tiny models by the names of the pages' models.

    Their photo.jpg goes beside it.
    """
    shutil.copytree(EXAMPLES, folder)
    stand_ins = {
        "all-MiniLM-L6-v2": TEXT_MODELS / "embedder",
        "ms-marco-MiniLM-L6-v2": TEXT_MODELS / "reranker",
        "vit-base-patch16-224": IMAGE_MODELS / "vit_classifier",
        "dinov2-small": IMAGE_MODELS / "dinov2_embedder",
    }
    for name, tiny in stand_ins.items():
        shutil.copytree(tiny, folder / name)
    shutil.copy(PHOTOS[0], folder.parent / "photo.jpg")
    return folder


def configure_cpp_example(folder: Path, marker: str, *flags: str) -> Path:
    """Writes the C++ page's program, with the CMake that has `marker`. Returns its build folder."""
    program, *steps = blocks("docs/cpp.md", "cpp")
    end = "  return absl::OkStatus();\n"
    (lines,) = [block for block in blocks("docs/cpp.md", "cmake") if marker in block]
    folder.mkdir()
    (folder / "app.cc").write_text(program.replace(end, "".join(steps) + end))
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(app CXX)\n"
        f"set(CMAKE_CXX_SCAN_FOR_MODULES OFF)\nadd_executable(app app.cc)\n{lines}"
    )
    absent = ("dnnl", "prometheus-cpp", "hwy", "CLI11", "GTest")
    flags += tuple(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in absent)
    succeeded(run("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *flags))
    return folder / "build"


def check_cpp_example(build: Path) -> None:
    succeeded(run("cmake", "--build", build, timeout=1200))
    server = Server("--models", models_of_pages(build / "models")).connect()
    try:
        first, _, label, status = succeeded(
            run(build / "app", server.address, cwd=build)
        ).splitlines()
        assert server.metric("kiln_requests_total", method="Stream", code="OK") == 100
        x = {"x": [[1, 2, 3, 4, 5, 6, 7, 8]]}
        y = server.execute("layer_norm { epsilon: 1e-6 }", x, "zoo:layer_norm")["y"]
    finally:
        server.stop()
    assert (float(first), status) == (pytest.approx(y[0, 0], rel=1e-4), "OK")
    scores = read_answers(IMAGE_MODELS / "vit_classifier")["scores"][0]
    assert label == max(scores, key=scores.get)
