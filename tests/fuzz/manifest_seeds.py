"""Lays out what the manifest fuzzer starts from, in the folder that is its argument.

seeds/ gets the manifests of tests/fuzz/seeds/manifest, those of the project's models, and what
`kiln init` writes today. model/ gets every record and example that they name, so that a seed's
weights bind.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from kiln_testing.cases import MODELS, read_case
from kiln_testing.programs import EXAMPLES, kiln, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import write_safetensors

DATA = ROOT / "tests/data"
# What the manifests of tests/fuzz/seeds/manifest name.
RECORDS = [
    DATA / "burn/v0.13/zoo_half.mpk",
    DATA / "burn/v0.21/zoo_full.bin",
    DATA / "burn/v0.22/zoo.bpk",
    EXAMPLES / "quantized_batch_norm/1/model.safetensors",
]


def manifests() -> Iterator[tuple[Path, str]]:
    """Each model's folder, with a manifest for it."""
    for top in (EXAMPLES, MODELS, DATA / "released"):
        for file in sorted(top.rglob("model.pbtxt")):
            yield file.parent, file.read_text()
    for folder in sorted(MODELS.glob("hub/*")):
        yield folder, succeeded(kiln("init", folder, "--print"))
    for name in ("digits/model.mpk", "burn/tagger/model.bin", "burn/topics/model.mpk"):
        yield (MODELS / name).parent, succeeded(kiln("init", MODELS / name, "--print"))


def main(out: Path) -> None:
    seeds, model = out / "seeds", out / "model"
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(ROOT / "tests/fuzz/seeds/manifest", seeds)
    model.mkdir()
    for record in RECORDS:
        shutil.copy(record, model)
    for index, (folder, text) in enumerate(manifests()):
        name = f"m{index}"
        (record,) = re.findall(r'^record: "(.*)"', text, re.MULTILINE)
        shutil.copy(folder / record, model / f"{name}_{record}")
        text = text.replace(f'record: "{record}"', f'record: "{name}_{record}"')
        (seeds / f"{name}.pbtxt").write_text(text.replace("draft: true", ""))
        if (folder / "case.npz").exists():
            inputs, expected = read_case(folder)
            write_safetensors(model / f"{name}_example.safetensors", inputs | expected)
            example = f'example: "{name}_example.safetensors"\n'
            (seeds / f"{name}_example.pbtxt").write_text(text + example)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
