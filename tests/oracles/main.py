"""Remakes the files in tests/data with the real frameworks. Run it through ./dev oracles.

Each make_NAME.py beside this file is one oracle, and writes tests/data/NAME.
"""

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> None:
    scripts = {
        path.stem.removeprefix("make_"): path
        for path in sorted(Path(__file__).parent.glob("make_*.py"))
    }
    parser = argparse.ArgumentParser(prog="./dev oracles", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", choices=scripts, help="%(choices)s; by default all"
    )
    # A process each, so that no oracle sees the frameworks or the settings of another.
    for name in parser.parse_args().names or scripts:
        print(f"oracles: {name}", flush=True)
        if subprocess.run([sys.executable, scripts[name]]).returncode != 0:
            sys.exit(f"oracles: {name} failed")


if __name__ == "__main__":
    main()
