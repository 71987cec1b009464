"""The examples of the README and of the clients' pages run as they are written."""

import os
import re
import shlex
import sys

from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.pages import blocks, models_of_pages
from kiln_testing.programs import BIN, EXAMPLES, run, succeeded
from kiln_testing.sdk import PROJECT


def test_the_python_page(serve, tmp_path):
    (tmp_path / "admin.token").write_text(ADMIN_TOKEN + "\n")
    models = models_of_pages(tmp_path / "models")
    server = serve("--models", models, "--admin-token-file", tmp_path / "admin.token")
    script = "\n".join(blocks("docs/python.md", "python"))
    env = {"KILN_ADDRESS": server.address, "PYTHONPATH": PROJECT}
    printed = succeeded(run(sys.executable, "-Werror", "-c", script, env=env, cwd=tmp_path))
    assert printed.splitlines()[:2] == ["(2, 8) (2, 8) 1", "(-1, 8)"]


def test_the_readme(serve, tmp_path):
    """`./dev serve` is played by a server on a free port. test_dev.py runs ./dev itself."""
    server, commands = None, 0
    # A command goes on past the end of a line that is within quotes.
    for line in re.findall(r"(?:#.*|'[^']*'|[^'\n])+", "".join(blocks("README.md", "sh"))):
        words = shlex.split(line, comments=True)
        if words[:2] == ["./dev", "serve"]:
            flags = words[2:] or ["--models", EXAMPLES]
            server = serve(*flags, "--http-address", "127.0.0.1:0", cwd=tmp_path)
        elif words and words[0] not in ("./dev", "export"):
            env = {"PATH": f"{BIN}:{os.environ['PATH']}", "KILN_ADDRESS": server.address}
            line = line.replace("localhost:9464", server.metrics_address)
            line = line.replace("localhost:8080", f"--fail {server.http_address}")
            succeeded(run("bash", "-eo", "pipefail", "-c", line, env=env, cwd=tmp_path))
            commands += 1
    assert commands >= 7
