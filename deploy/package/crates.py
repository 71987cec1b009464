"""The licences of the Rust in the programs: the tokenizer's crates, and the standard library."""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from checkout import ROOT, output

MANIFEST = ROOT / "core/text/rust/Cargo.toml"
TARGET = "x86_64-unknown-linux-gnu"
NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# C and C++ that a crate compiles in: its name, its licence, and the file in the crate that has it.
BUNDLED = {"onig_sys": ("oniguruma", "BSD-2-Clause", "oniguruma/COPYING")}


def linked_crates() -> list[dict[str, Any]]:
    """Those whose code is in the library, and so neither macros nor what only builds it."""
    cargo: list[str | Path] = ["--locked", "--quiet", "--manifest-path", MANIFEST]
    # The graph of `cargo metadata` also has optional dependencies that no feature turns on.
    edges = ["--edges=normal,no-proc-macro", f"--target={TARGET}", "--prefix=none"]
    linked = set(re.findall(r"^(\S+) v(\S+)", output("cargo", "tree", *cargo, *edges), re.M))
    flags = ["--format-version=1", f"--filter-platform={TARGET}"]
    packages = json.loads(output("cargo", "metadata", *cargo, *flags))["packages"]
    # Kiln's own crate has no source.
    return [
        each for each in packages if each["source"] and (each["name"], each["version"]) in linked
    ]


def copy_texts(texts: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for text in texts:
        (shutil.copytree if text.is_dir() else shutil.copyfile)(text, folder / text.name)


def collect(folder: Path) -> list[str]:
    """Fills `folder` with a folder for each, and returns their lines of the index."""
    docs = Path(output("rustc", "--print=sysroot").strip(), "share/doc/rust")
    copy_texts([docs / "COPYRIGHT-library.html", docs / "licenses"], folder / "std")
    index = [f"std {output('rustc', '--version').split()[1]}: MIT OR Apache-2.0"]
    for crate in linked_crates():
        name, version, source = crate["name"], crate["version"], Path(crate["manifest_path"]).parent
        texts = [path for path in source.iterdir() if NOTICE.match(path.name)]
        if not texts:
            sys.exit(f"package: the crate {name} has no licence in {source}")
        copy_texts(texts, folder / f"{name}-{version}")
        index.append(f"{name} {version}: {crate['license']}")
        if name in BUNDLED:
            library, license_name, file = BUNDLED[name]
            copy_texts([source / file], folder / library)
            index.append(f"{library} in {name}: {license_name}")
    return index
