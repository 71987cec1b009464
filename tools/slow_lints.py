"""Runs clang-tidy and Clippy, but not on what has passed before. tools/lint.sh calls it.

A check is known by a digest of all that decides its verdict: its command, the linter's settings,
and every file of the checkout that it reads, through headers too. The digests that passed are kept
in build/lint, and in .ci/linted for a machine that has not linted yet. Nothing depends on git's
history, so no choice of a base commit can let a change through.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build/lint"
RECORD = ROOT / ".ci/linted"
# Each version of Burn takes minutes to check, so these are left out unless their files are named.
# 0.21 compiles all the files that the versions share.
SLOW_PACKAGES = {Path("tests/oracles/burn", version) for version in ("v0_13", "v0_16", "v0_22")}
CRATE = Path("client/rust")
TOKENIZER = Path("core/text/rust")
# The folders whose files each package compiles.
FOLDERS = {CRATE: (CRATE, Path("tests/burn")), TOKENIZER: (TOKENIZER,)}
ORACLE_FOLDERS = (Path("tests/oracles"),)


@dataclass(frozen=True)
class Check:
    subject: str
    command: tuple[str, ...]
    digest: str


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sources(*patterns: str) -> set[Path]:
    """The files that git knows or would add, and that match one of the pathspecs."""
    listed = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", "--", *patterns)
    return {path for path in map(Path, listed.split("\0")) if path.is_file()}


@cache
def content_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


def digest_of(settings: str, files: Iterable[Path]) -> str:
    """It is the same wherever the checkout is."""
    lines = sorted(f"{path} {content_digest(path)}" for path in {*files, own_path(__file__)})
    text = "\n".join([settings.replace(str(ROOT), ""), *lines])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def own_path(path: str) -> Path:
    """Relative to the checkout, if it is in it."""
    normal = Path(os.path.normpath(path))
    return normal.relative_to(ROOT) if normal.is_relative_to(ROOT) else normal


def write_compile_commands() -> dict[Path, str]:
    """Returns each unit's command. A folder's sources are one unit (see kiln_unite)."""
    entries = json.loads((ROOT / "build/release/compile_commands.json").read_text())
    generated = r"\.pb\.cc$|/cmake_pch\."
    entries = [entry for entry in entries if not re.search(generated, entry["file"])]
    for entry in entries:
        # Clang cannot read GCC's precompiled headers, and they would hide a missing #include.
        pch = r' (-fpch-preprocess|-include ("[^"]*cmake_pch\.hxx"|\S*cmake_pch\.hxx))'
        entry["command"] = re.sub(pch, "", entry["command"])
    (WORK / "compile_commands.json").write_text(json.dumps(entries))
    return {own_path(entry["file"]): entry["command"] for entry in entries}


def files_read() -> Iterator[tuple[Path, set[Path]]]:
    """Each unit, and what it reads but for the libraries, which environment.yml stands for."""
    database = f"--compilation-database={WORK}/compile_commands.json"
    scan = json.loads(output_of("clang-scan-deps", database, "--format=experimental-full"))
    for unit in scan["translation-units"]:
        for command in unit["commands"]:
            paths = map(own_path, command["file-deps"])
            own = {path for path in paths if not path.is_absolute() and path.parts[0] != ".deps"}
            yield own_path(command["input-file"]), own


def tidy_checks(chosen: set[Path]) -> Iterator[Check]:
    wanted = {path for path in chosen if path.suffix in (".cc", ".h")}
    if not wanted:
        return
    commands = write_compile_commands()
    settings = sources("environment.yml", "*.clang-tidy")
    unread = set(wanted)
    for unit, files in files_read():
        if files & wanted:
            unread -= files
            command = ("clang-tidy", "-p", str(WORK), "--quiet", str(unit))
            yield Check(str(unit), command, digest_of(commands[unit], files | settings))
    if unread:
        sys.exit(f"lint: no target compiles {', '.join(sorted(map(str, unread)))}")


def clippy_checks(chosen: set[Path], named: bool) -> Iterator[Check]:
    rust = sources("*.rs", "*Cargo.toml", "*Cargo.lock")
    settings = sources("*clippy.toml", "environment-rust.yml")
    for manifest in sorted(sources("*Cargo.toml")):
        package = manifest.parent
        folders = FOLDERS.get(package, ORACLE_FOLDERS)
        files = settings | {path for path in rust if any(map(path.is_relative_to, folders))}
        is_due = package not in SLOW_PACKAGES or (
            named and any(package in p.parents for p in chosen)
        )
        if is_due and files & chosen:
            flags = ""
            if package == CRATE:
                flags = "--all-features --all-targets"
                files |= sources("protos/kiln/*.proto")
            elif package == TOKENIZER:
                # It then shares the build's macros and Oniguruma.
                flags = "--release"
            command = f"cargo clippy --quiet --manifest-path {manifest} {flags} -- --deny warnings"
            yield Check(str(manifest), tuple(command.split()), digest_of(command, files))


def has_passed(check: Check) -> bool:
    recorded = RECORD.exists() and check.digest in RECORD.read_text().split()
    return recorded or (WORK / check.digest).exists()


def run(check: Check) -> bool:
    (WORK / check.digest).unlink(missing_ok=True)
    finished = subprocess.run(check.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if finished.returncode == 0:
        (WORK / check.digest).touch()
    else:
        print(f"lint: {check.subject} failed:\n{finished.stdout.decode()}", flush=True)
    return finished.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("--all", action="store_true", help="also check what has passed before")
    parser.add_argument("--record", action="store_true", help="if all passes, write .ci/linted")
    parser.add_argument("paths", nargs="*", metavar="FILE")
    arguments = parser.parse_args()
    if arguments.record and arguments.paths:
        parser.error("--record is for the whole checkout, and takes no files")

    os.chdir(ROOT)
    WORK.mkdir(parents=True, exist_ok=True)
    chosen = sources(*arguments.paths)
    checks = [*clippy_checks(chosen, named=bool(arguments.paths)), *tidy_checks(chosen)]
    due = [check for check in checks if arguments.all or not has_passed(check)]
    unchanged = len(checks) - len(due)
    print(f"lint: clang-tidy and Clippy ({len(due)} units, {unchanged} unchanged)", flush=True)
    with ThreadPoolExecutor(int(os.environ["CMAKE_BUILD_PARALLEL_LEVEL"])) as pool:
        if not all(list(pool.map(run, due))):
            return 1
    if arguments.record:
        checks.sort(key=lambda check: check.subject)
        RECORD.write_text("".join(f"{check.digest} {check.subject}\n" for check in checks))
    return 0


if __name__ == "__main__":
    sys.exit(main())
