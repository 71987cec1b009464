"""clang-tidy passes over a unit only while nothing that decides its verdict has changed."""

import json
import shutil
import sys

import pytest
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT

FILES = {
    ".gitignore": "/build/\n",
    ".clang-tidy": "{Checks: modernize-use-nullptr, WarningsAsErrors: '*', HeaderFilterRegex: .}",
    "inner.h": "#ifdef OLD\ninline int* Old() { return 0; }\n#endif\n",
    "outer.h": '#include "inner.h"\n',
    "a.cc": '#include "outer.h"\n',
    "b.cc": "typedef int Number;\n",
}
FAULT = "inline int* Nothing() { return 0; }\n"


def configure(checkout, flags=""):
    units = [checkout / "a.cc", checkout / "b.cc"]
    entries = [
        {"directory": str(checkout), "file": str(unit), "command": f"c++ {flags} -c {unit}"}
        for unit in units
    ]
    (checkout / "build/release").mkdir(parents=True, exist_ok=True)
    (checkout / "build/release/compile_commands.json").write_text(json.dumps(entries))


def lint(checkout, *arguments):
    return run(sys.executable, checkout / "tools/slow_lints.py", *arguments)


@pytest.fixture
def checkout(tmp_path):
    """A checkout that passed and was recorded at another path, and has not been linted at this."""
    first = tmp_path / "first"
    for folder in ("tools", ".ci"):
        (first / folder).mkdir(parents=True)
    shutil.copy(ROOT / "tools/slow_lints.py", first / "tools")
    for name, text in FILES.items():
        (first / name).write_text(text)
    succeeded(run("git", "init", "-q", first))
    configure(first)
    assert "2 units, 0 unchanged" in succeeded(lint(first, "--record"))
    shutil.rmtree(first / "build")
    second = first.rename(tmp_path / "second")
    configure(second)
    return second


def test_only_the_units_that_a_change_reaches_are_checked(checkout):
    assert "0 units, 2 unchanged" in succeeded(lint(checkout))
    assert "2 units, 0 unchanged" in succeeded(lint(checkout, "--all"))
    (checkout / "inner.h").write_text("\n")
    assert "1 units, 1 unchanged" in succeeded(lint(checkout))
    assert "0 units, 2 unchanged" in succeeded(lint(checkout))


@pytest.mark.parametrize("name", ["b.cc", "inner.h"])
def test_a_fault_fails_each_time_and_is_never_recorded(checkout, name):
    recorded = (checkout / ".ci/linted").read_text()
    (checkout / name).write_text(FAULT)
    for flags in (["--record"], [], [name]):
        finished = lint(checkout, *flags)
        assert (finished.returncode, "use nullptr" in finished.stdout) == (1, True)
    assert (checkout / ".ci/linted").read_text() == recorded


def test_new_settings_apply_to_old_code(checkout):
    (checkout / ".clang-tidy").write_text(FILES[".clang-tidy"].replace("nullptr", "using"))
    assert "instead of 'typedef'" in lint(checkout).stdout


def test_new_flags_apply_to_old_code(checkout):
    configure(checkout, "-DOLD")
    assert "use nullptr" in lint(checkout).stdout


@pytest.mark.parametrize("name", ["c.cc", "c.h"])
def test_a_file_that_nothing_compiles_does_not_escape(checkout, name):
    (checkout / name).write_text(FAULT)
    finished = lint(checkout)
    assert (finished.returncode, finished.stderr) == (1, f"lint: no target compiles {name}\n")
