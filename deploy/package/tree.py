"""The folder that the archive, the wheel and the image are made from."""

import re
import shutil
import sys
from pathlib import Path

import licenses
from checkout import PREFIX, PROGRAMS, ROOT, output

# Where the image has Kiln. deploy/Dockerfile and the chart name it too.
IMAGE_HOME = Path("/opt/kiln")
# Mozilla's authorities, as conda-forge packs them. The builder's own may include private ones.
CA_BUNDLE = PREFIX / "ssl/cacert.pem"
GLIBC = re.compile(r"ld-linux-x86-64\.so\.2|lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so\.\d")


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


def set_search_path(file: Path, search_path: str) -> None:
    # An RPATH, unlike a RUNPATH, wins over the user's LD_LIBRARY_PATH.
    output("patchelf", "--force-rpath", "--set-rpath", search_path, file)


def relocate(source: Path, target: Path, search_path: str) -> None:
    """Copies a program or library without its symbols, or any tie to where it was built."""
    output("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", target, source)
    set_search_path(target, search_path)
    # OpenSSL reads its settings and modules from under its prefix, a path that on another machine
    # may be anyone's to write. Leading slashes keep every offset in the file as it is.
    content = target.read_bytes()
    for prefix in {bytes(PREFIX), bytes(PREFIX.resolve())}:
        content = content.replace(prefix, b"/usr".rjust(len(prefix), b"/"))
    target.write_bytes(content)


def assemble(home: Path, for_image: bool = False) -> None:
    """For the image it has glibc too, and so runs on any base or none, but only at IMAGE_HOME."""
    (home / "bin").mkdir(parents=True)
    (home / "lib").mkdir()
    libraries = find_libraries()
    own = [path for path in libraries if not GLIBC.fullmatch(path.name)]
    for program in PROGRAMS:
        relocate(program, home / "bin" / program.name, "$ORIGIN/../lib")
    for library in own:
        relocate(library, home / "lib" / library.name, "$ORIGIN")
    if for_image:
        for library in set(libraries) - set(own):
            shutil.copyfile(library, home / "lib" / library.name)
        loader = IMAGE_HOME / "lib/ld-linux-x86-64.so.2"
        for program in PROGRAMS:
            output("patchelf", "--set-interpreter", loader, home / "bin" / program.name)
    shutil.copytree(ROOT / "deploy/models", home / "models")
    shutil.copyfile(ROOT / "LICENSE", home / "LICENSE")
    licenses.collect([*own, CA_BUNDLE] if for_image else own, for_image, home / "licenses")
    for path in [home, *home.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or path.parent in (home / "bin", home / "lib") else 0o644)


def assemble_image(root: Path) -> None:
    assemble(root / IMAGE_HOME.relative_to("/"), for_image=True)
    # Downloads read cert.pem, and gRPC every file in certs/. Both prefer the bundle of a base
    # image, which these names leave in place.
    (root / "etc/ssl/certs").mkdir(parents=True)
    shutil.copyfile(CA_BUNDLE, root / "etc/ssl/certs/cacert.pem")
    (root / "etc/ssl/cert.pem").symlink_to("certs/cacert.pem")
    # A new volume takes this mode, so the cache works under any --user.
    (root / "cache").mkdir()
    (root / "cache").chmod(0o1777)


def oldest_glibc(home: Path) -> str:
    files = [*(home / "bin").iterdir(), *(home / "lib").iterdir()]
    headers = output("x86_64-conda-linux-gnu-objdump", "-p", *files)
    return f"2.{max(map(int, re.findall(r'GLIBC_2[.]([0-9]+)', headers)))}"
