"""Copies of the tiny Hugging Face folders, and changes to them."""

import json
import shutil
from pathlib import Path
from typing import Any

from kiln_testing.cases import MODELS
from kiln_testing.programs import PATIENCE, Server
from kiln_testing.protocol import models_pb2


def copy_model(name: str, target: Path) -> Path:
    """`name` is under tests/data/models."""
    return shutil.copytree(MODELS / name, target)


def edit(file: Path, **changes: Any) -> None:
    """Sets members of a JSON file's object."""
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def describe(server: Server, model: str) -> Any:
    return server.models.Describe(models_pb2.DescribeRequest(model=model), timeout=PATIENCE)
