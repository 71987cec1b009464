"""Where ./dev has put things, and a way to run its tools."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The toolchain and the libraries.
PREFIX = ROOT / ".deps/build"
HELM = ROOT / ".deps/helm/bin/helm"
PROGRAMS = [ROOT / "build/release/bin" / name for name in ("kiln-server", "kiln")]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
