"""Generates the part of the package that follows from the protos, and then builds it."""

import runpy
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent

# A source distribution comes with that part instead of the protos.
if not (HERE / "PKG-INFO").exists():
    runpy.run_path(str(HERE / "generate.py"), run_name="__main__")
setup()
