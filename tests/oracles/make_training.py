"""Writes tests/data/training with real Burn, and has Burn and Kiln resume from each other.

For each version of Burn and each of its AdaGrad configs, CONFIG.json, the folders CONFIG_10 and
CONFIG_20 are its checkpoints after that many steps of each module. adam.* is Adam's state.

It fails unless ten steps in Burn, ten in Kiln and ten more in Burn equal thirty in Burn.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from kiln_testing import checkpoints, operating, programs, tuning

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data/training"
TOLERANCE = 1e-5


class Burn:
    def __init__(self, version: str, scratch: Path) -> None:
        name = f"burn-train-v{version.replace('.', '-')}"
        subprocess.run(
            ["cargo", "rustc", "--quiet", "--bin", name, "--", "--deny", "warnings"],
            cwd=ROOT / "tests/oracles/burn" / f"v{version.replace('.', '_')}",
            env=os.environ | {"RUSTC_WORKSPACE_WRAPPER": "clippy-driver"},
            check=True,
        )
        self.program = Path(os.environ["CARGO_TARGET_DIR"]) / "debug" / name
        self.scratch = scratch

    def run(self, *arguments: str | Path) -> None:
        subprocess.run([self.program, *arguments], check=True)

    def batches(self, first: int, last: int) -> Path:
        file = self.scratch / "batches.json"
        file.write_text(
            json.dumps(tuning.batches(first, last), default=lambda x: x.ravel().tolist())
        )
        return file

    def train(self, config: Path, first: int, last: int, to: Path, *start: Path) -> Path:
        to.mkdir()
        self.run("train", config, self.batches(first, last), to, *start)
        return to


def take_turns(burn: Burn, config: Path, scratch: Path) -> float:
    """Returns how far the checkpoint that went through Kiln ends from the one that did not."""
    ten = burn.train(config, 1, 10, config.with_name(f"{config.stem}_10"))
    burn.train(config, 11, 20, config.with_name(f"{config.stem}_20"), ten)
    # Sums go by id, and a new model has new ids, so they are compared with those of this run.
    unbroken = burn.train(config, 11, 30, scratch / "unbroken", ten)

    models, token = scratch / "models", scratch / "token"
    models.mkdir()
    token.write_text(operating.ADMIN_TOKEN)
    server = programs.Server("--models", models, "--admin-token-file", token)
    try:
        run = checkpoints.resume_from_burn(operating.Admin(server.connect()), models, ten, config)
        tuning.train_as_burn_does(run, 11, 20)
        published = models / "net" / str(run.publish().version)
    finally:
        server.stop()
    resumed = burn.train(published / "adagrad.json", 21, 30, scratch / "resumed", published)
    thirty = burn.train(config, 1, 30, scratch / "thirty")
    weights = [
        checkpoints.tensors_of(next(each.glob("model.?pk")), scratch) for each in (resumed, thirty)
    ]
    apart = max(abs(weights[0][path] - weight).max() for path, weight in weights[1].items())
    return float(max(apart, checkpoints.distance(resumed, unbroken, scratch)))


def main() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    for version, extension in checkpoints.EXTENSIONS.items():
        folder = DATA / f"v{version}"
        folder.mkdir(parents=True)
        with TemporaryDirectory() as scratch:
            burn = Burn(version, Path(scratch))
            burn.run("configs", folder)
            burn.run("adam", burn.batches(1, 1), folder / f"adam.{extension}")
            for name in tuning.CONFIGS:
                (Path(scratch) / name).mkdir()
                apart = take_turns(burn, folder / f"{name}.json", Path(scratch) / name)
                print(f"Burn {version}, {name}: 10 + 10 + 10 steps are {apart:.1e} from 30")
                assert apart <= TOLERANCE


if __name__ == "__main__":
    main()
