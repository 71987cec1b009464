"""The release workflow's rules that actionlint does not know."""

import re

import yaml
from kiln_testing.protocol import ROOT

TEXT = (ROOT / ".github/workflows/release.yml").read_text()
WORKFLOW = yaml.safe_load(TEXT)
BUILDS = {name: WORKFLOW["jobs"][name] for name in ("package", "image")}
PUBLISHES = {name: job for name, job in WORKFLOW["jobs"].items() if name not in BUILDS}


def test_no_text_is_pasted_into_a_script_and_every_action_is_pinned():
    for job in WORKFLOW["jobs"].values():
        for step in job["steps"]:
            assert "${{" not in step.get("run", "")
            assert "run" in step or re.fullmatch(r"actions/[\w-]+@[0-9a-f]{40}", step["uses"])


def test_a_job_that_runs_the_checkouts_code_has_no_secret_and_cannot_write():
    assert WORKFLOW["permissions"] == {}
    for job in BUILDS.values():
        assert job["permissions"] == {"contents": "read"}
        assert "secrets." not in str(job)
    assert "actions/checkout" not in str(PUBLISHES)


def test_a_destination_needs_its_variable_and_every_build():
    assert len(PUBLISHES) == 4
    for job in PUBLISHES.values():
        assert job["if"].startswith("vars.")
        assert set(job["needs"]) == BUILDS.keys()


def test_the_manual_lists_each_variable_and_secret():
    used = set(re.findall(r"\b(?:vars|secrets)\.(\w+)", TEXT))
    assert used == set(re.findall(r"`([A-Z]+_[A-Z_]+)`", (ROOT / "docs/releasing.md").read_text()))
