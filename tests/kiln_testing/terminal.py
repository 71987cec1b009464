"""Runs the kiln command on a terminal."""

import os
import pty
import re
import select
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kiln_testing.programs import BIN, PATIENCE, environment


@contextmanager
def on_a_terminal(
    *arguments: object,
) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[bytes], None]]]:
    """Runs the command. Gives it, and a function that waits until the terminal has shown a text."""
    ours, theirs = pty.openpty()
    shown = bytearray()

    def wait_for(pattern: bytes) -> None:
        while not re.search(pattern, shown):
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown.extend(os.read(ours, 4096))

    command = map(str, [BIN / "kiln", *arguments])
    with subprocess.Popen(command, env=environment(), stdout=theirs, stderr=theirs) as child:
        try:
            yield child, wait_for
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
