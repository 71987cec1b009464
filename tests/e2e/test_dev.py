"""How ./dev sets itself up, with a stand-in for micromamba on a local mirror."""

import functools
import hashlib
import http.server
import re
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from programs import run, succeeded
from protocol import ROOT

# Makes the environment's folder, with one program in it, and notes who was called and how.
INSTALLER = b"""#!/bin/sh
echo "${0##*/} $*" >>"$CALLS"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin"
printf '#!/bin/sh\\necho installed\\n' >"$2/bin/tool"
chmod +x "$2/bin/tool"
"""
# All that a fresh machine must have.
PROGRAMS = "bash cat chmod cmp cp curl dirname mkdir mv nproc rm sha256sum uname".split()  # noqa: SIM905


@dataclass
class Machine:
    checkout: Path
    path: Path
    download: Path
    mirror: str

    def dev(self):
        env = {"PATH": self.path, "MICROMAMBA_MIRROR": self.mirror, "CALLS": self.path / "calls"}
        return run(self.checkout / "dev", "run", "tool", env=env, cwd=self.path)

    def calls(self):
        log = self.path / "calls"
        return log.read_text().splitlines() if log.exists() else []

    def trust(self, content):
        """Pins the checksum of `content` in place of the real micromamba's."""
        script = self.checkout / "dev"
        pin = f"MICROMAMBA_SHA256={hashlib.sha256(content).hexdigest()}"
        text, count = re.subn("MICROMAMBA_SHA256=[0-9a-f]{64}", pin, script.read_text())
        assert count == 1
        script.write_text(text)


@pytest.fixture
def machine(tmp_path):
    checkout, path, site = tmp_path / "dépôt de kiln", tmp_path / "bin", tmp_path / "site"
    release = re.search(r"MICROMAMBA_RELEASE=(\S+)", (ROOT / "dev").read_text())[1]
    for folder in (checkout, path, site / release):
        folder.mkdir(parents=True)
    for name in ("dev", "environment.yml"):
        shutil.copy(ROOT / name, checkout)
    for name in PROGRAMS:
        (path / name).symlink_to(shutil.which(name))
    download = site / release / "micromamba-linux-64"
    download.write_bytes(INSTALLER)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01], daemon=True).start()
        yield Machine(checkout, path, download, f"http://127.0.0.1:{mirror.server_port}")
        mirror.shutdown()


def test_without_an_installer_it_downloads_one_and_installs_once(machine):
    machine.trust(INSTALLER)
    assert succeeded(machine.dev()) == "installed\n"
    assert succeeded(machine.dev()) == "installed\n"
    (call,) = machine.calls()
    assert call.startswith("micromamba env create")
    assert f"--prefix {machine.checkout}/.deps/build" in call


def test_a_changed_environment_is_installed_without_another_download(machine):
    machine.trust(INSTALLER)
    succeeded(machine.dev())
    machine.download.unlink()
    with (machine.checkout / "environment.yml").open("a") as environment:
        environment.write("  - jq\n")
    succeeded(machine.dev())
    assert len(machine.calls()) == 2


def test_a_download_with_another_checksum_is_never_run(machine):
    for _ in range(2):
        finished = machine.dev()
        assert finished.returncode == 1
        assert "checksum" in finished.stderr
    assert machine.calls() == []


def test_a_failed_download_names_its_address_and_can_be_tried_again(machine):
    machine.trust(INSTALLER)
    machine.download.unlink()
    finished = machine.dev()
    assert finished.returncode == 1
    assert f"cannot download {machine.mirror}" in finished.stderr
    machine.download.write_bytes(INSTALLER)
    assert succeeded(machine.dev()) == "installed\n"


@pytest.mark.parametrize("name", ["micromamba", "mamba", "conda"])
def test_an_installer_on_the_path_is_used(machine, name):
    machine.download.rename(machine.path / name).chmod(0o755)
    assert succeeded(machine.dev()) == "installed\n"
    assert [call.split()[0] for call in machine.calls()] == [name]


def test_an_installation_that_failed_halfway_is_done_again(machine):
    installer = machine.path / "conda"
    installer.write_bytes(INSTALLER + b"exit 1\n")
    installer.chmod(0o755)
    finished = machine.dev()
    assert (finished.returncode, "cannot install" in finished.stderr) == (1, True)
    installer.write_bytes(INSTALLER)
    assert succeeded(machine.dev()) == "installed\n"
    assert len(machine.calls()) == 2
