"""Records a release in tests/data/released/COMMIT, for the tests that hold later builds to it.

    ./dev run python tests/oracles/record_release.py COMMIT

Everything comes from that commit's source and programs. tests/data/README.md lists the files.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from kiln_testing import released
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT

# What `kiln init` is given, under tests/data. Its manifests are stored as it wrote them.
DRAFTS = {
    "digits": "models/digits/model.mpk",
    "old_draft": "burn/v0.13/layer_norm.mpk",
    "sentences": "models/hub/bert_sentences",
    "tagger": "models/burn/tagger/model.bin",
    "topics": "models/burn/topics/model.mpk",
}
# A record, the shape of the input x, and the nodes that lead to the output y.
WRITTEN: dict[str, tuple[str, list[int], *tuple[str, ...]]] = {
    # The last of the two wins.
    "repeated_key": (
        "tests/data/burn/v0.21/layer_norm.mpk",
        [-1, 8],
        'node { name: "norm" weights: "." op { layer_norm {} } }',
        'node { name: "y" op { add {} }',
        '       inputs { key: "other" value: "norm" } inputs { key: "other" value: "x" } }',
    ),
    "unstated_stride": (
        "tests/data/burn/v0.16/zoo_full.mpk",
        [-1, 6, 8],
        'node { weights: "batch_norm" op { batch_norm {} } }',
        'node { name: "y" op { max_pool1d { kernel_size: 2 } } }',
    ),
    "strided_same": (
        "tests/data/burn/v0.16/zoo_full.mpk",
        [-1, 5, 8],
        'node { name: "y" weights: "conv_transpose1d.weight"',
        "       op { conv1d { stride: 2 padding_same: true bias: false } } }",
    ),
    "unstated_formula": (
        "tests/data/burn/v0.13/layer_norm.mpk",
        [-1, 8],
        'node { name: "y" weights: "." op { layer_norm {} } }',
    ),
    "unstated_range": (
        "deploy/models/quantized_batch_norm/1/model.safetensors",
        [-1, 2, 2, 6],
        "node { op { quantize { min_range: -4 max_range: 3.96875 } } }",
        'node { weights: "batch_norm" op { quantized_batch_norm {',
        "       variance_epsilon: 1e-5 scale_after_normalization: true out_type: QUINT8 } } }",
        'node { name: "y" op { dequantize {} } }',
    ),
}
# These must go on answering, but ad7ed50's numbers for them are not the right ones: it ignores the
# formula of the record's Burn, and takes an 8-bit range from the weights alone.
ONLY_ANSWERING = {"unstated_formula", "unstated_range"}
STEP_SHAPES = {
    "linear.weight": (8, 8),
    "linear.bias": (8,),
    "layer_norm.x": (4, 8),
    "layer_norm.target": (4, 8),
    "batch_norm.x": (4, 6, 3),
    "batch_norm.target": (4, 6, 3),
}


def write_version(folder: Path, record: Path, shape: list[int], *nodes: str) -> Path:
    folder.mkdir(parents=True)
    shutil.copyfile(record, folder / record.name)
    lines = [
        "format: 1",
        f'record: "{record.name}"',
        f'input {{ name: "x" dtype: FP32 shape: {shape} }}',
        'output { name: "y" }',
        *nodes,
    ]
    (folder / "model.pbtxt").write_text("\n".join(lines) + "\n")
    return folder


def under(prefix: str, arrays: Any) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def choices(entry: str) -> list[str]:
    """The words that a flag takes, if its help begins with a|b or TEXT:{a,b}."""
    found = re.match(r"TEXT:\{(\S+)\}|([a-z-]+(?:\|[a-z-]+)+)", entry)
    return re.split("[,|]", found[1] or found[2]) if found else []


class Recorder:
    def __init__(self, folder: Path, source: Path, programs: Path, scratch: Path) -> None:
        self.release = released.Release(folder)
        self.folder, self.source, self.programs, self.scratch = folder, source, programs, scratch
        self.repository, self.data = folder / "repository", source / "tests/data"
        self.rng = np.random.default_rng(0)

    def write_facts(self, name: str, facts: dict[str, Any]) -> None:
        """An entry a line."""
        lines = [f"  {json.dumps(key)}: {json.dumps(facts[key])}" for key in sorted(facts)]
        (self.folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def record_protos(self) -> None:
        image = self.folder / "protos.binpb"
        succeeded(run("buf", "build", self.source / "protos", "--exclude-source-info", "-o", image))

    def record_client(self) -> Any:
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        command = [sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", self.folder]
        succeeded(
            run(*command, self.source / "client/python", env={"SOURCE_DATE_EPOCH": 315532800})
        )
        return self.release.import_client()

    def record_commands(self) -> None:
        names = ("kiln", "kiln-server")
        flags = {
            command: {flag: choices(entry) for flag, entry in entries.items()}
            for name in names
            for command, entries in released.commands(self.programs, name).items()
        }
        self.write_facts("commands", flags)
        variables = {name: released.variables(self.programs / name) for name in names}
        self.write_facts("variables", variables)

    def write_folders(self) -> None:
        """The models that a user puts on disk."""
        for name, path in DRAFTS.items():
            out = self.repository / name / "1"
            succeeded(run(self.programs / "kiln", "init", self.data / path, "--out", out))
        for name, (record, shape, *nodes) in WRITTEN.items():
            write_version(self.repository / name / "1", self.source / record, shape, *nodes)

    def upload_and_pin(self, admin: Any) -> None:
        record = self.data / "burn/v0.21/layer_norm.mpk"
        for epsilon in (1e-5, 0.5):
            node = f'node {{ name: "y" weights: "." op {{ layer_norm {{ epsilon: {epsilon} }} }} }}'
            folder = write_version(self.scratch / f"upload-{epsilon}", record, [-1, 8], node)
            (folder / "labels.txt").write_text("".join(f"{label}\n" for label in "abcdefgh"))
            admin.upload("uploaded", folder)
        admin.load("uploaded", pin=1)

    def train(self, admin: Any) -> dict[str, Any]:
        """Publishes a run with a manifest and one without. Gives the steps that follow."""
        nodes = [
            'node { weights: "linear" op { linear {} } }',
            'node { name: "y" weights: "layer_norm" op { layer_norm {} } }',
        ]
        record = self.data / "training/v0.21/default_10/model.mpk"
        admin.upload("tuned", write_version(self.scratch / "tuned", record, [-1, 8], *nodes))
        admin.upload("bare", self.data / "training/v0.22/default_10/model.bpk")
        arrays: dict[str, Any] = {}
        for model in ("tuned", "bare"):
            first, second = (
                {name: self.rng.standard_normal(shape, "f") for name, shape in STEP_SHAPES.items()}
                for _ in range(2)
            )
            with admin.train(model, config=self.data / "training/v0.21/by_norm.json") as tuning:
                released.take_steps(tuning, first)
                tuning.publish()
                arrays |= under(f"{model}/inputs", second)
                arrays |= under(f"{model}/outputs", released.take_steps(tuning, second))
        return arrays

    def make_input(self, name: str, info: Any) -> Any:
        """Two rows. As tokens, the second ends in padding."""
        shape = [2, *(5 if size == -1 else size for size in info.shape[1:])]
        if np.issubdtype(info.dtype, np.floating):
            return self.rng.standard_normal(shape).astype(info.dtype)
        real = np.arange(5) < np.array([[5], [3]])
        masks = {"attention_mask": real, "mask_pad": ~real, "token_type_ids": ~real}
        return masks.get(name, self.rng.integers(1, 20, shape)).astype(info.dtype)

    def record_answers(self, admin: Any) -> None:
        models: dict[str, Any] = {}
        arrays: dict[str, Any] = {}
        for summary in admin.models():
            assert summary.state != "FAILED", summary
            if summary.state != "READY":
                continue
            name = summary.name
            models[name] = {"version": summary.version, "shapes": {}}
            if summary.has_graph:
                declared = admin.describe(name).inputs
                inputs = {each: self.make_input(each, info) for each, info in declared.items()}
                outputs = admin.infer(name, inputs)
                models[name]["shapes"] = {each: array.shape for each, array in outputs.items()}
                arrays |= under(f"{name}/inputs", inputs)
                arrays |= under(f"{name}/outputs", {} if name in ONLY_ANSWERING else outputs)
        self.write_facts("models", models)
        np.savez_compressed(self.folder / "answers.npz", **arrays)

    def record_metrics(self, sdk: Any, server: Any) -> None:
        metrics = released.metrics(sdk, server)
        page = (self.source / "docs/monitoring.md").read_text()
        missing = set(re.findall(r"`((?:kiln|process)_\w+)`", page)) - metrics.keys()
        assert not missing, f"released.metrics() does not bring out {missing}"
        self.write_facts("metrics", metrics)

    def record(self) -> None:
        self.record_protos()
        self.record_commands()
        sdk = self.record_client()
        self.write_folders()
        token = self.scratch / "admin.token"
        with (
            released.admin_server(self.programs, self.repository, token) as server,
            released.admin_client(sdk, server) as admin,
        ):
            self.upload_and_pin(admin)
            np.savez_compressed(self.folder / "steps.npz", **self.train(admin))
            self.record_answers(admin)
        with self.release.serving(self.programs, self.scratch) as server:
            self.record_metrics(sdk, server)


def main() -> None:
    parser = argparse.ArgumentParser(description="Records a release in tests/data/released.")
    parser.add_argument("commit")
    parser.add_argument(
        "--programs", type=Path, help="a folder with its kiln and kiln-server; by default, built"
    )
    arguments = parser.parse_args()
    git = ["git", "-C", ROOT]
    name = succeeded(run(*git, "rev-parse", "--short=7", f"{arguments.commit}^{{commit}}")).strip()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        source, folder = scratch / "source", scratch / name
        succeeded(run(*git, "archive", "--output", scratch / "source.tar", name))
        shutil.unpack_archive(scratch / "source.tar", source, filter="data")
        if not arguments.programs:
            subprocess.run([source / "dev", "build"], check=True)
        programs = (arguments.programs or source / "build/release/bin").resolve()
        folder.mkdir()
        Recorder(folder, source, programs, scratch).record()
        shutil.rmtree(released.RELEASED / name, ignore_errors=True)
        shutil.copytree(folder, released.RELEASED / name)


if __name__ == "__main__":
    main()
