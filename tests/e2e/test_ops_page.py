"""docs/ops.md covers every op, and its examples print what it shows."""

import os
import re

import pytest
from programs import BIN, run, succeeded
from protocol import ROOT, op_pb2

PAGE = (ROOT / "docs/ops.md").read_text()
SESSIONS = re.findall(r"^```console\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(?<!\w)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@pytest.mark.parametrize("op", list(op_pb2.Op.DESCRIPTOR.fields), ids=lambda op: op.name)
def test_an_op_has_a_section_an_example_and_all_its_attributes(op):
    assert f"\n## {op.name}\n" in PAGE
    assert any(f"kiln op '{op.name} {{" in session for session in SESSIONS)
    for attribute in op.message_type.fields:
        assert f"`{attribute.name}`" in PAGE


@pytest.mark.parametrize("session", SESSIONS, ids=range(len(SESSIONS)))
def test_an_example_prints_what_the_page_shows(server, session):
    commands = re.findall(r"^\$ (.*\n)", session, re.MULTILINE)
    shown = re.sub(r"^\$ .*\n", "", session, flags=re.MULTILINE)
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "KILN_ADDRESS": server.address}
    printed = succeeded(run("bash", "-ec", "".join(commands), env=env))
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", shown)
    # The last digits depend on the CPU's instruction set.
    numbers = [[float(text) for text in NUMBER.findall(output)] for output in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-5, abs=1e-6)
