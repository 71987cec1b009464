"""Makes the files of a release, and prints the archive's path.

They are a relocatable archive of the programs, their libraries, the licences and the examples; a
wheel of the same; the Python client's wheel; the Helm chart; and SHA256SUMS.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

import server_wheel
import tree
from checkout import HELM, PROGRAMS, ROOT, output

CHART = ROOT / "deploy/helm/kiln"


def agreed_version(tag: str | None) -> str:
    version = output(PROGRAMS[0], "--version").split()[-1]
    client = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())["project"]
    chart = dict(re.findall(r"^(\w+): (.*)", (CHART / "Chart.yaml").read_text(), re.MULTILINE))
    others = {
        "the Python client's version": (client["version"], version),
        "the chart's version": (chart["version"], version),
        "the chart's appVersion": (chart["appVersion"], version),
    }
    if tag is not None:
        others["the tag"] = (tag, f"v{version}")
    for what, (found, expected) in others.items():
        if found != expected:
            sys.exit(f"package: {what} is {found!r}, but Kiln {version} needs {expected!r}")
    return version


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_archive(home: Path, level: int) -> Path:
    path = home.with_name(f"{home.name}.tar.gz")
    with tarfile.open(path, "w:gz", compresslevel=level) as archive:
        archive.add(home, home.name, filter=anonymous)
    return path


def write_client_wheel(staging: Path) -> Path:
    """From a copy, since setuptools would pack what an earlier build left in the checkout."""
    stale = shutil.ignore_patterns("build", "dist", "*.egg-info")
    for name in ("protos", "client/python"):
        shutil.copytree(ROOT / name, staging / name, ignore=stale)
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    output(sys.executable, "-m", "pip", "wheel", *offline, "-w", staging, staging / "client/python")
    (path,) = staging.glob("kiln_client-*.whl")
    return path


def write_chart(image_repository: str, staging: Path) -> Path:
    chart = shutil.copytree(CHART, staging / "chart")
    if image_repository:
        before, after = (chart / "values.yaml").read_text().split("repository: kiln\n")
        named = f"repository: {json.dumps(image_repository)}\n"
        (chart / "values.yaml").write_text(before + named + after)
    output(HELM, "package", chart, "--destination", staging)
    (path,) = staging.glob("*.tgz")
    return path


def write_checksums(files: list[Path], staging: Path) -> Path:
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    (staging / "SHA256SUMS").write_text("".join(lines))
    return staging / "SHA256SUMS"


def write_release(folder: Path, version: str, level: int, image_repository: str) -> None:
    """No file appears in `folder` until all are whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as name:
        staging = Path(name)
        home = staging / f"kiln-{version}-linux-x86_64"
        tree.assemble(home)
        files = [
            write_archive(home, level),
            server_wheel.write(home, version, level, staging),
            write_client_wheel(staging),
            write_chart(image_repository, staging),
        ]
        for file in [*files, write_checksums(files, staging)]:
            print(f"package: {file.name}, {file.stat().st_size / 1e6:.1f} MB", file=sys.stderr)
            file.replace(folder / file.name)
        print(f"package: for glibc {tree.oldest_glibc(home)} or later", file=sys.stderr)
    print(folder / files[0].name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--out",
        type=Path,
        default=ROOT / "build/package",
        metavar="DIR",
        help="the folder for the files; default: build/package",
    )
    choice.add_argument(
        "--image-root",
        type=Path,
        metavar="DIR",
        help="make only the image's files, in DIR, with this machine's glibc",
    )
    parser.add_argument(
        "--level", type=int, choices=range(10), default=6, metavar="N", help="gzip's; default: 6"
    )
    parser.add_argument("--tag", help="fail unless this is the version, with a v before it")
    parser.add_argument(
        "--image-repository", default="", metavar="NAME", help="the chart's default image"
    )
    arguments = parser.parse_args()
    os.umask(0o022)
    try:
        if arguments.image_root:
            tree.assemble_image(arguments.image_root)
        else:
            version = agreed_version(arguments.tag)
            write_release(arguments.out, version, arguments.level, arguments.image_repository)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"package: {error}")


if __name__ == "__main__":
    main()
