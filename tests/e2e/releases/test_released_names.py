"""No name that a release has is gone: in the protos, the commands, the variables or the metrics."""

import re
import shutil

import pytest
from kiln_testing import released
from kiln_testing.programs import BIN, kiln, run, succeeded
from kiln_testing.protocol import ROOT

pytestmark = pytest.mark.parametrize("release", released.releases(), ids=str)


def buf_breaking(protos, release):
    return run("buf", "breaking", protos, "--against", release.folder / "protos.binpb")


def test_the_protos_do_not_break(release):
    finished = buf_breaking(ROOT / "protos", release)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("name", ["expose_modules", "PYTORCH"])
def test_the_rules_protect_the_names_that_manifests_store(release, tmp_path, name):
    """The wire would not notice these."""
    protos = shutil.copytree(ROOT / "protos", tmp_path / "protos")
    for file in protos.rglob("*.proto"):
        file.write_text(file.read_text().replace(f" {name} = ", f" {name}_2 = "))
    finished = buf_breaking(protos, release)
    assert (finished.returncode, f'"{name}"' in finished.stdout) == (100, True), finished


def test_every_command_has_its_flags_and_they_their_choices(release):
    today = released.commands(BIN, "kiln") | released.commands(BIN, "kiln-server")
    gone = []
    for command, flags in release.facts("commands").items():
        for flag, choices in flags.items():
            if (entry := today.get(command, {}).get(flag)) is None:
                gone.append(f"{command} {flag}")
            else:
                words = re.findall(r"[\w-]+", entry.lower())
                gone += [f"{command} {flag} {choice}" for choice in choices if choice not in words]
    assert gone == []


def test_every_variable_is_known(release):
    for program, names in release.facts("variables").items():
        assert set(names) - set(released.variables(BIN / program)) == set(), program


def test_the_command_reads_its_variables(release, tmp_path):
    """Its help only speaks of them, whereas the server's help comes from what reads them."""
    with release.serving(BIN, tmp_path) as server:
        env = {"KILN_ADDRESS": server.address, "KILN_TOKEN_FILE": tmp_path / "admin.token"}
        succeeded(kiln("load", "uploaded", env=env))
        assert server.metric("kiln_requests_total", method="Load", code="OK") == 1


def test_every_metric_has_its_type_and_its_labels(release, tmp_path):
    def flat(metrics):
        for name, metric in metrics.items():
            yield f"{metric['type']} {name}"
            for label, values in metric["labels"].items():
                yield f"{name}{{{label}}}"
                yield from (f'{name}{{{label}="{value}"}}' for value in values)

    with release.serving(BIN, tmp_path) as server:
        today = released.metrics(release.import_client(), server)
    assert set(flat(release.facts("metrics"))) - set(flat(today)) == set()
