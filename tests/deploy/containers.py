"""Kiln's image, built by buildah from deploy/Dockerfile, and containers of it under podman."""

import itertools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kiln_testing.programs import Finished, Server, run, succeeded
from kiln_testing.protocol import ROOT, inference_pb2_grpc

IMAGE = "localhost/kiln:trial"
# It has a shell and the core utilities.
BUILDER = "localhost/builder:trial"
# What ./dev needs of a machine, and what the init containers of the trials run.
PROGRAMS = "bash cat cmp cp curl dirname env ldd mkdir nproc realpath sed sh true uname"
# A range that is kept for examples. Each link takes four of its addresses.
NETWORK = "192.0.2"
# Of another such range, on the trials' own loopback interface.
HUB_HOST, HUB_NAME = "198.51.100.1", "hub.example"
_links = itertools.count()


def require(*programs: str) -> None:
    missing = [name for name in programs if not shutil.which(name)]
    assert not missing, f"the trial needs {', '.join(missing)} on PATH"


def write_builder(root: Path) -> None:
    """A small system out of this machine's files, since the trials can pull no image."""
    programs = [Path(shutil.which(name, path="/usr/bin:/bin") or name) for name in PROGRAMS.split()]
    listing = "".join(run("ldd", program).stdout for program in programs)
    files = {*programs, *map(Path, re.findall(r"(/\S+) \(0x", listing))}
    libc = next(file for file in files if file.name == "libc.so.6")
    for name in ("dl", "m", "pthread", "resolv", "rt", "util"):
        files.update(libc.parent.glob(f"lib{name}.so.[0-9]"))
    for pattern in ("doc/libc6/copyright", "common-licenses/LGPL-2.1", "licenses/glibc/*"):
        files.update(Path("/usr/share").glob(pattern))
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for file in files:
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    (root / "tmp").mkdir()
    (root / "src").mkdir()
    (root / "src/.deps").symlink_to((ROOT / ".deps").resolve())


class Storage:
    """Images and containers in a folder of their own."""

    def __init__(self, folder: Path) -> None:
        require("buildah", "podman", "runc", "ip", "nsenter")
        self.folder = folder
        self._cache = succeeded(run("ccache", "--get-config", "cache_dir")).strip()
        driver = os.environ.get("STORAGE_DRIVER", "overlay")
        self._flags = ["--root", folder / "root", "--runroot", folder / "run"]
        self._flags += ["--storage-driver", driver]

    def buildah(self, *arguments: object, **options: Any) -> str:
        return succeeded(run("buildah", *self._flags, *arguments, **options)).strip()

    def podman_command(self, *arguments: object) -> list[str]:
        engine = ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
        own = ["--tmpdir", self.folder / "tmp", "--network-config-dir", self.folder / "networks"]
        return list(map(str, ["podman", *self._flags, *engine, *own, *arguments]))

    def podman(self, *arguments: object) -> Finished:
        return run(*self.podman_command(*arguments))

    def make_builder(self) -> None:
        write_builder(self.folder / "builder")
        working = self.buildah("from", "scratch")
        self.buildah("copy", working, self.folder / "builder", "/")
        # The locale is part of ccache's keys, so without it everything would be compiled again.
        locale = [f"{k}={v}" for k, v in os.environ.items() if k == "LANG" or k.startswith("LC_")]
        variables = ["PATH=/usr/bin", f"CCACHE_DIR={self._cache}", *locale]
        variables += ["CARGO_HOME=/cargo", "CARGO_NET_OFFLINE=true"]
        self.buildah("config", *(f"--env={variable}" for variable in variables), working)
        self.buildah("commit", "--rm", working, BUILDER)

    def build(self, tag: str = IMAGE, *flags: str) -> None:
        """The builder borrows this checkout's toolchain, the crates, and the compiler's cache."""
        record = json.loads(next(ROOT.glob(".deps/build/conda-meta/onednn-*.json")).read_text())
        packages = Path(record["extracted_package_dir"]).parent
        # micromamba keeps a folder for each platform.
        packages = packages.parent if packages.name == "linux-64" else packages
        volumes = [f"{path}:{path}:ro" for path in ((ROOT / ".deps").resolve(), packages)]
        cargo = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
        volumes.append(f"{cargo}/registry:/cargo/registry:ro")
        self.buildah(
            *("bud", "--layers", "--isolation=chroot", "--pull-never", "--file=deploy/Dockerfile"),
            *(f"--volume={volume}" for volume in [*volumes, f"{self._cache}:{self._cache}"]),
            *(f"--build-arg=BUILDER_IMAGE={BUILDER}", f"--tag={tag}", *flags, "."),
            cwd=ROOT,
            timeout=7200,
        )

    def clear(self) -> None:
        """Leaves nothing running or mounted, so that the folder can be removed."""
        self.podman("rm", "--all", "--force", "--time=0")
        mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
        for mount in reversed(mounts):
            if Path(mount).is_relative_to(self.folder):
                run("umount", mount)

    @contextmanager
    def link(self) -> Iterator["Link"]:
        """A network namespace, joined to this one."""
        number = next(_links)
        link = Link(self.folder / f"net{number}", number)
        link.path.touch()
        succeeded(run("unshare", f"--net={link.path}", "true"))
        try:
            link.connect()
            yield link
        finally:
            succeeded(run("umount", link.path))

    def create(self, *arguments: object) -> "Container":
        limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
        plain = ["--pull=never", "--http-proxy=false", "--log-driver=k8s-file"]
        created = self.podman("create", *limits, *plain, *arguments)
        return Container(self, succeeded(created).strip())


class Link:
    def __init__(self, path: Path, number: int) -> None:
        self.path, self._number = path, number
        self.host = f"{NETWORK}.{4 * number + 2}"
        self.host6 = f"[2001:db8:{number}::2]"
        self.flag = f"--network=ns:{path}"

    def connect(self) -> None:
        name = f"pod{self._number}"
        inside = ["nsenter", f"--net={self.path}"]
        pair = ["type", "veth", "peer", "name", name, "netns", os.getpid()]
        succeeded(run(*inside, "ip", "link", "add", "name", "pod", *pair))
        for prefix, device, end in (([], name, 1), (inside, "pod", 2)):
            script = (
                f"address add {NETWORK}.{4 * self._number + end}/30 dev {device}\n"
                f"address add 2001:db8:{self._number}::{end}/64 dev {device} nodad\n"
                f"link set {device} up\nlink set lo up\n"
            )
            succeeded(run(*prefix, "ip", "-batch", "-", input=script))
        gateway = f"{NETWORK}.{4 * self._number + 1}"
        succeeded(run(*inside, "ip", "route", "add", "default", "via", gateway))


class Container:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self.name = storage, name

    def podman(self, command: str, *flags: object) -> str:
        return succeeded(self._storage.podman(command, *flags, self.name)).strip()

    def start(self) -> "Container":
        self.podman("start")
        return self

    def state(self) -> Any:
        return json.loads(self.podman("inspect"))[0]["State"]

    def execute(self, *command: object) -> Finished:
        return self._storage.podman("exec", self.name, *command)

    def log(self) -> str:
        command = self._storage.podman_command("logs", self.name)
        return run(*command, stderr=subprocess.STDOUT).stdout

    def wait(self) -> int:
        """Its exit status."""
        return int(self.podman("wait"))

    def remove(self) -> None:
        self.podman("rm", "--force", "--volumes", "--time=0")


class Remote(Server):
    """The server in a container, at the image's ports, for calls and scrapes."""

    def __init__(self, host: str) -> None:
        self.address, self.metrics_address = f"{host}:9000", f"{host}:9464"

    @property
    def inference(self) -> Any:
        return inference_pb2_grpc.InferenceStub(self.open_channel())


def worker_seconds(pid: int) -> list[float]:
    """The CPU time of each of a server's workers. OpenMP's threads inherit their name."""
    stats = [run("cat", file).stdout.split() for file in Path(f"/proc/{pid}").glob("task/*/stat")]
    ticks = [int(each[13]) + int(each[14]) for each in stats if "(kiln-worker)" in each]
    return [count / os.sysconf("SC_CLK_TCK") for count in ticks]


def compute_threads(pid: int) -> int:
    """Some workers do other jobs. There are as many of those in a server with --threads 1."""
    single = Server("--threads=1").connect()
    try:
        return len(worker_seconds(pid)) - len(worker_seconds(single.process.pid)) + 1
    finally:
        single.stop()
