"""docs/ops.md leads to a page for every op, and their examples print what they show."""

import os
import re

import pytest
from kiln_testing.programs import BIN, run, succeeded
from kiln_testing.protocol import ROOT, op_pb2

INDEX = (ROOT / "docs/ops.md").read_text()
SESSIONS = {
    f"{page.stem}-{number}": session
    for page in sorted((ROOT / "docs/ops").glob("*.md"))
    for number, session in enumerate(re.findall(r"(?ms)^```console\n(.*?)^```", page.read_text()))
}
NUMBER = re.compile(r"(?<!\w)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@pytest.mark.parametrize("op", list(op_pb2.Op.DESCRIPTOR.fields), ids=lambda op: op.name)
def test_an_op_has_a_section_an_example_and_all_its_attributes(op):
    """Related ops may share a section and its example."""
    (path,) = re.findall(rf"(?m)^\| \[.*\]\((.*)\) \|.*`{op.name}`", INDEX)
    page = (ROOT / "docs" / path).read_text()
    naming = re.compile(rf"\A.*\b{op.name}\b|`{op.name}`")
    assert any(naming.search(part) and "```" in part for part in page.split("\n## ")[1:])
    for attribute in op.message_type.fields:
        assert f"`{attribute.name}`" in page


@pytest.mark.parametrize("session", SESSIONS.values(), ids=SESSIONS.keys())
def test_an_example_prints_what_the_page_shows(server, session):
    commands = re.findall(r"^\$ (.*\n)", session, re.MULTILINE)
    shown = re.sub(r"^\$ .*\n", "", session, flags=re.MULTILINE)
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "KILN_ADDRESS": server.address}
    printed = succeeded(run("bash", "-ec", "".join(commands), env=env))
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", shown)
    # The last digits depend on the CPU's instruction set.
    numbers = [[float(text) for text in NUMBER.findall(output)] for output in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-5, abs=1e-6)
