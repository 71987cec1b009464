"""The clients of this checkout, as the tests use them. Import `kiln_client` from here."""

import asyncio
import fcntl
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROJECT = ROOT / "client/python"

# A part of the client is generated. The lock keeps one process from importing what another writes.
with (PROJECT / "generate.py").open() as _script:
    fcntl.flock(_script, fcntl.LOCK_EX)
    subprocess.run([sys.executable, _script.name], check=True)
    import kiln_client as kiln_client


class Awaiting:
    """An AsyncClient that is called like a Client."""

    def __init__(self, runner: asyncio.Runner, client: kiln_client.AsyncClient) -> None:
        self._runner, self._client = runner, client

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **options: self._runner.run(
            getattr(self._client, name)(*args, **options)
        )


def repository_of_checkout(folder: Path) -> str:
    """Makes a git repository of what the clients need, committed or not, and returns its URL."""
    for name in ("client", "protos"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("CMakeLists.txt", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", str(folder), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ("init -q -b main", "add .", "commit -q --no-gpg-sign -m Kiln"):
        subprocess.run([*git, *command.split()], check=True)
    return folder.as_uri()
