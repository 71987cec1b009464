"""The licences of what is shipped with Kiln, from the packages that it was built with."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import crates
from checkout import PREFIX

Package = dict[str, Any]

# Compiled into the programs, so no library's file leads to them.
HEADERS_ONLY = ("cli11", "cpp-httplib", "libboost-headers", "msgpack-cxx", "nlohmann_json")
GCC_RUNTIME = ("libgcc", "libgomp", "libstdcxx")
# Code inside a package's library whose notice the package leaves out.
BUNDLED = {"libprotobuf": "utf8_range.txt", "prometheus-cpp": "civetweb.txt"}
# As Debian has them, and as Fedora does.
GLIBC_TEXTS = (
    "usr/share/doc/libc6/copyright",
    "usr/share/common-licenses/LGPL-2.1",
    "usr/share/licenses/glibc/*",
)


def cached_texts(package: Package) -> Path:
    """A package's licences stay in the installer's cache, and are not installed with it."""
    folder = Path(package["extracted_package_dir"], "info/licenses")
    if not folder.is_dir():
        sys.exit(
            f"package: the licence of {package['name']} is not in {folder}. "
            "If the installer's cache was cleaned, remove .deps/build and try again."
        )
    return folder


def copy_texts(name: str, packages: dict[str, Package], folder: Path) -> None:
    if name in GCC_RUNTIME:
        # These come with the exception alone, and not with the GPL that it amends.
        shutil.copytree(PREFIX / "share/licenses/gcc", folder)
        shutil.copy(cached_texts(packages["binutils_impl_linux-64"]) / "COPYING3", folder)
    else:
        shutil.copytree(cached_texts(packages[name]), folder)
    if name == "libjpeg-turbo":
        # Its licence only refers to the Independent JPEG Group's.
        shutil.copy(PREFIX / "share/doc/libjpeg-turbo/README.ijg", folder)
    if name in BUNDLED:
        shutil.copy(Path(__file__).parent / "notices" / BUNDLED[name], folder)


def copy_glibc_texts(folder: Path) -> None:
    texts = [path for pattern in GLIBC_TEXTS for path in Path("/").glob(pattern)]
    if not texts:
        sys.exit(f"package: glibc's licence is in none of /{', /'.join(GLIBC_TEXTS)}")
    folder.mkdir()
    for text in texts:
        shutil.copy(text, folder)


def collect(shipped: Iterable[Path], with_glibc: bool, folder: Path) -> None:
    """Fills `folder` with an index, and a folder for each package behind the files `shipped` or
    compiled into the programs."""
    records = (json.loads(file.read_bytes()) for file in PREFIX.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    owners = {file: name for name, record in packages.items() for file in record["files"]}
    used = {owners[str(path.resolve().relative_to(PREFIX.resolve()))] for path in shipped}

    index = ["Kiln is under the Apache-2.0 licence. It ships with these, from conda-forge:", ""]
    for name in sorted(used.union(HEADERS_ONLY)):
        copy_texts(name, packages, folder / name)
        index.append(f"{name} {packages[name]['version']}: {packages[name]['license']}")
    index += ["", "This software is based in part on the work of the Independent JPEG Group."]
    index += ["", "With these, under rust/, from Rust and its crates:", ""]
    index += crates.collect(folder / "rust")
    if with_glibc:
        copy_glibc_texts(folder / "glibc")
        glibc = os.confstr("CS_GNU_LIBC_VERSION")
        index += ["", "And from the builder's system:", "", f"{glibc}: LGPL-2.1-or-later"]
    (folder / "INDEX.txt").write_text("\n".join(index) + "\n")
