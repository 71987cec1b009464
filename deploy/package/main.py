"""Makes a relocatable archive of the programs, their libraries, the licences and the examples."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import licenses

ROOT = Path(__file__).resolve().parents[2]
# Where ./dev installed the libraries.
PREFIX = ROOT / ".deps/build"
PROGRAMS = [ROOT / "build/release/bin" / name for name in ("kiln-server", "kiln")]
# Where the image has Kiln. deploy/Dockerfile and the chart name it too.
IMAGE_HOME = Path("/opt/kiln")
GLIBC = re.compile(r"ld-linux-x86-64\.so\.2|lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so\.\d")


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_libraries() -> list[Path]:
    """Everything that the programs load, each under the name that they ask for."""
    listing = "".join(output("ldd", program) for program in PROGRAMS)
    if missing := re.findall(r"(\S+) => not found", listing):
        sys.exit(f"package: the programs need {', '.join(missing)}, which cannot be found")
    found = {Path(path) for path in re.findall(r"^\t(?:\S+ => )?(/.*) \(0x", listing, re.MULTILINE)}
    for path in found:
        if not GLIBC.fullmatch(path.name) and not path.resolve().is_relative_to(PREFIX.resolve()):
            sys.exit(f"package: {path} is not from {PREFIX}, so its licence is unknown")
    return sorted({path.name: path for path in found}.values())


def relocate(source: Path, target: Path, search_path: str) -> None:
    """Copies a program or library without its symbols, or any tie to where it was built."""
    output("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", target, source)
    # An RPATH, unlike a RUNPATH, wins over the user's LD_LIBRARY_PATH.
    output("patchelf", "--force-rpath", "--set-rpath", search_path, target)
    # OpenSSL reads its settings and modules from under its prefix, a path that on another machine
    # may be anyone's to write. Leading slashes keep every offset in the file as it is.
    content = target.read_bytes()
    for prefix in {bytes(PREFIX), bytes(PREFIX.resolve())}:
        content = content.replace(prefix, b"/usr".rjust(len(prefix), b"/"))
    target.write_bytes(content)


def assemble(home: Path, with_glibc: bool) -> None:
    """With glibc, the folder runs on any base image or on none, but only at IMAGE_HOME."""
    (home / "bin").mkdir(parents=True)
    (home / "lib").mkdir()
    libraries = find_libraries()
    own = [path for path in libraries if not GLIBC.fullmatch(path.name)]
    for program in PROGRAMS:
        relocate(program, home / "bin" / program.name, "$ORIGIN/../lib")
    for library in own:
        relocate(library, home / "lib" / library.name, "$ORIGIN")
    if with_glibc:
        for library in set(libraries) - set(own):
            shutil.copyfile(library, home / "lib" / library.name)
        loader = IMAGE_HOME / "lib/ld-linux-x86-64.so.2"
        for program in PROGRAMS:
            output("patchelf", "--set-interpreter", loader, home / "bin" / program.name)
    shutil.copytree(ROOT / "deploy/models", home / "models")
    shutil.copyfile(ROOT / "LICENSE", home / "LICENSE")
    licenses.collect(PREFIX, own, with_glibc, home / "licenses")
    for path in [home, *home.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or path.parent in (home / "bin", home / "lib") else 0o644)


def oldest_glibc(home: Path) -> str:
    files = [*(home / "bin").iterdir(), *(home / "lib").iterdir()]
    headers = output("x86_64-conda-linux-gnu-objdump", "-p", *files)
    return f"2.{max(map(int, re.findall(r'GLIBC_2[.]([0-9]+)', headers)))}"


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_archive(folder: Path, level: int) -> None:
    version = output(PROGRAMS[0], "--version").split()[-1]
    name = f"kiln-{version}-linux-x86_64"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        home, partial = Path(staging, name), Path(staging, f"{name}.tar.gz")
        assemble(home, with_glibc=False)
        with tarfile.open(partial, "w:gz", compresslevel=level) as archive:
            archive.add(home, name, filter=anonymous)
        finished = partial.replace(folder / partial.name)
        size = finished.stat().st_size / 1e6
        print(f"package: {size:.1f} MB, for glibc {oldest_glibc(home)} or later", file=sys.stderr)
    print(finished)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--out",
        type=Path,
        default=ROOT / "build/package",
        metavar="DIR",
        help="the folder for the archive; default: build/package",
    )
    choice.add_argument(
        "--image-root",
        type=Path,
        metavar="DIR",
        help="make no archive, but the image's files in DIR, with this machine's glibc",
    )
    parser.add_argument(
        "--level", type=int, choices=range(10), default=6, metavar="N", help="gzip's; default: 6"
    )
    arguments = parser.parse_args()
    os.umask(0o022)
    try:
        if arguments.image_root:
            assemble(arguments.image_root / IMAGE_HOME.relative_to("/"), with_glibc=True)
        else:
            write_archive(arguments.out, arguments.level)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"package: {error}")


if __name__ == "__main__":
    main()
