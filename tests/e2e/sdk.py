"""The clients of this checkout, as the tests use them: `from sdk import kiln_client`."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = ROOT / "client/python"

subprocess.run([sys.executable, PROJECT / "generate.py"], check=True)
sys.path.insert(0, str(PROJECT))

import kiln_client as kiln_client  # noqa: E402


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
