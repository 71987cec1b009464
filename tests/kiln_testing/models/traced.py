"""The program of tests/burn/cases, which exports models from real Burn with kiln-burn."""

import os
import subprocess
from functools import cache
from pathlib import Path

from kiln_testing.models.cache import ROOT
from kiln_testing.programs import Finished, run

# Seconds. Burn is built without optimization.
EXPORT_PATIENCE = 600


def target_folder() -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "build/cargo"))


@cache
def program() -> Path:
    # With the features of `cargo test` in ./dev, so that Burn is compiled once.
    build = ["cargo", "build", "--quiet", "--all-features", "--example", "burn-cases"]
    subprocess.run([*build, "--target-dir", target_folder()], cwd=ROOT / "client/rust", check=True)
    return target_folder() / "debug/examples/burn-cases"


def burn_cases(*arguments: object) -> Finished:
    return run(program(), *arguments, timeout=EXPORT_PATIENCE)
