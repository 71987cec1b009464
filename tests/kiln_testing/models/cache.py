"""Where exported and generated models are kept. MODEL_CACHE lets checkouts share the folder."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("MODEL_CACHE", ROOT / "build/models"))
# What references.py writes.
REFERENCES = CACHE / "references"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The folder `name`, which `make` fills unless an earlier run has."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE, prefix="."))
        try:
            make(partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
