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
from kiln_testing.programs import assert_failed, run, succeeded
from kiln_testing.protocol import ROOT

# Makes the environment's folder, with its history and two programs, and notes who was called and
# how. Its CMake notes each time that it configures.
INSTALLER = b"""#!/bin/sh
call="${0##*/} $*"
echo "$call" >>"$CALLS"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" "$2/conda-meta"
printf '==> today <==\\n# cmd: %s\\n+a-package\\n' "$call" >"$2/conda-meta/history"
printf '#!/bin/sh\\necho installed\\n' >"$2/bin/tool"
cat >"$2/bin/cmake" <<'END'
#!/bin/sh
[ "$1" = --preset ] || exit 0
echo "cmake $1 $2" >>"$CALLS"
mkdir -p "build/$2"
printf 'A=1\\nCMAKE_HOME_DIRECTORY:INTERNAL=%s\\nZ=1\\n' "$PWD" >"build/$2/CMakeCache.txt"
: >"build/$2/build.ninja"
END
chmod +x "$2/bin/tool" "$2/bin/cmake"
"""
# All that a fresh machine must have.
PROGRAMS = "bash cat chmod cp curl dirname mkdir mv nproc realpath rm sed sha256sum uname".split()  # noqa: SIM905


@dataclass
class Machine:
    checkout: Path
    path: Path
    download: Path
    mirror: str

    def dev(self, *arguments):
        env = {"PATH": self.path, "MICROMAMBA_MIRROR": self.mirror, "CALLS": self.path / "calls"}
        return run(self.checkout / "dev", *arguments or ("run", "tool"), env=env, cwd=self.path)

    def calls(self):
        log = self.path / "calls"
        return log.read_text().splitlines() if log.exists() else []

    def programs_called(self):
        return [call.split()[0] for call in self.calls()]

    def move(self, name):
        self.checkout = self.checkout.rename(self.checkout.with_name(name))

    def trust(self, content):
        """Pins the checksum of `content` in place of the real micromamba's."""
        script = self.checkout / "dev"
        pin = f"MICROMAMBA_SHA256={hashlib.sha256(content).hexdigest()}"
        text, count = re.subn("MICROMAMBA_SHA256=[0-9a-f]{64}", pin, script.read_text())
        assert count == 1
        script.write_text(text)


@pytest.fixture
def machine(tmp_path):
    checkout, path, site = tmp_path / "dépôt", tmp_path / "bin", tmp_path / "site"
    release = re.search(r"MICROMAMBA_RELEASE=(\S+)", (ROOT / "dev").read_text())[1]
    for folder in (checkout, path, site / release):
        folder.mkdir(parents=True)
    for name in ("dev", "environment.yml", "environment-rust.yml"):
        shutil.copy(ROOT / name, checkout)
    for name in PROGRAMS:
        (path / name).symlink_to(shutil.which(name))
    # So that only one environment is installed, unless a test takes Rust away.
    rust = re.search(r"rust=(\S+)", (ROOT / "environment-rust.yml").read_text())[1]
    for name in ("cargo", "rustfmt", "cc"):
        (path / name).write_text(f"#!/bin/sh\necho clippy 0.{rust} \\(stand-in\\)\n")
        (path / name).chmod(0o755)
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


@pytest.mark.parametrize("missing", ["cargo", "cc"])
def test_rust_is_installed_unless_the_machine_can_build_with_its_own(machine, missing):
    machine.trust(INSTALLER)
    (machine.path / missing).unlink()
    for _ in range(2):
        path = succeeded(machine.dev("run", "bash", "-c", "echo $PATH")).split(":")
    assert path[1:3] == [f"{machine.checkout}/.deps/{name}/bin" for name in ("build", "rust")]
    assert [call.split("/")[-1] for call in machine.calls()] == [
        "environment.yml",
        "environment-rust.yml",
    ]


def test_a_changed_environment_is_installed_without_another_download(machine):
    machine.trust(INSTALLER)
    succeeded(machine.dev())
    machine.download.unlink()
    with (machine.checkout / "environment.yml").open("a") as environment:
        environment.write("  - jq\n")
    succeeded(machine.dev())
    assert len(machine.calls()) == 2


def test_a_changed_comment_installs_nothing(machine):
    machine.trust(INSTALLER)
    succeeded(machine.dev())
    with (machine.checkout / "environment.yml").open("a") as environment:
        environment.write("  # - jq\n")
    succeeded(machine.dev())
    assert len(machine.calls()) == 1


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
    assert machine.programs_called() == [name]


def test_an_installation_that_failed_halfway_is_done_again(machine):
    installer = machine.path / "conda"
    installer.write_bytes(INSTALLER + b"exit 1\n")
    installer.chmod(0o755)
    finished = machine.dev()
    assert (finished.returncode, "cannot install" in finished.stderr) == (1, True)
    installer.write_bytes(INSTALLER)
    assert succeeded(machine.dev()) == "installed\n"
    assert len(machine.calls()) == 2


@pytest.mark.parametrize("character", ' \t\n"#$%*,:;<=>?[\\]^`{|}')
def test_a_path_that_the_toolchain_cannot_take_is_refused_at_once(machine, character):
    machine.trust(INSTALLER)
    machine.move(f"my{character}kiln")
    shown = {"\t": r"\t", "\n": r"\n"}.get(character, character)
    assert_failed(machine.dev("build"), "cannot build in", f"'{shown}', and ", "Move the checkout")
    assert not (machine.checkout / ".deps").exists()
    assert "usage" in succeeded(machine.dev("help"))


def test_a_link_does_not_hide_such_a_path(machine):
    link = machine.checkout
    machine.move("my kiln")
    link.symlink_to(machine.checkout)
    machine.checkout = link
    assert_failed(machine.dev(), "my kiln")


def test_other_punctuation_is_taken(machine):
    machine.trust(INSTALLER)
    machine.move("kiln-0.1_(é)+&!'@~")
    for _ in range(2):
        succeeded(machine.dev("build"))
    assert machine.programs_called() == ["micromamba", "cmake"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_at_a_new_path_it_installs_and_configures_once_more(machine, relocate):
    machine.trust(INSTALLER)
    succeeded(machine.dev("build"))
    (machine.checkout / "build/package").mkdir()
    machine.checkout = relocate(machine.checkout, machine.checkout.with_name("elsewhere"))
    assert "another path" in machine.dev("build").stderr
    succeeded(machine.dev("build"))
    assert machine.programs_called() == ["micromamba", "cmake"] * 2
    assert f"--prefix {machine.checkout}/.deps/build" in machine.calls()[2]
    assert (machine.checkout / "build/package").exists()


def test_what_was_installed_under_a_path_with_a_space_is_replaced_after_a_move(machine):
    machine.trust(INSTALLER)
    succeeded(machine.dev("build"))
    former = machine.checkout.with_name("my kiln")
    former.symlink_to(machine.checkout)
    for name in (".deps/build/conda-meta/history", "build/release/CMakeCache.txt"):
        file = machine.checkout / name
        file.write_text(file.read_text().replace(str(machine.checkout), str(former)))
    succeeded(machine.dev("build"))
    assert machine.programs_called() == ["micromamba", "cmake"] * 2


def test_another_way_to_the_same_checkout_changes_nothing(machine):
    machine.trust(INSTALLER)
    succeeded(machine.dev("build"))
    link = machine.checkout.with_name("link")
    link.symlink_to(machine.checkout)
    machine.checkout = link
    succeeded(machine.dev("build"))
    assert machine.programs_called() == ["micromamba", "cmake"]


def test_serve_adds_http_and_the_examples_unless_it_is_given_an_id(machine):
    machine.trust(INSTALLER)
    server = machine.path / "kiln-server"
    server.write_text('#!/bin/sh\necho "[$KILN_MODELS] [$KILN_HTTP_ADDRESS]"\n')
    server.chmod(0o755)

    def serve(*flags):
        return succeeded(machine.dev("serve", "--admin-token-file=x", *flags))

    assert serve().endswith(f"[{machine.checkout}/deploy/models] [127.0.0.1:8080]\n")
    printed = serve("--model-id", "pottery/glaze")
    assert "kiln embed" in printed and printed.endswith("[] [127.0.0.1:8080]\n")
