"""The code of docs/from-burn.md and docs/rust.md, in a fresh project that depends on a git URL."""

import shutil
import subprocess

import numpy as np
import pytest
from kiln_testing.models.traced import target_folder
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.pages import blocks
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import read_safetensors

SAVE = 'fn main() { save_example(&[("x", &[1, 2], &[0.5, 2.0])]).unwrap(); }'


def commit_the_crate(repository):
    """With the changes that the checkout has not committed."""
    for folder in ("client/rust", "protos"):
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("target"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Add the crate"]):
        succeeded(run("git", *command, cwd=repository))


@pytest.mark.slow
def test_the_guides_export_is_served_to_the_guides_client(serve, tmp_path):
    commit_the_crate(tmp_path / "kiln")
    project = tmp_path / "project"
    (project / "src/bin").mkdir(parents=True)
    # One project has the dependencies of both pages, so that Burn is compiled once.
    lines = (
        blocks("docs/from-burn.md", "toml")[0] + blocks("docs/rust.md", "toml")[0]
    ).splitlines()
    dependencies = {line.split()[0]: line for line in [*lines, 'safetensors = "0.7"']}
    (project / "Cargo.toml").write_text(
        '[package]\nname = "guide"\nedition = "2024"\n[profile.dev]\ndebug = false\n'
        + "\n".join(dependencies.values()).replace("/path/to/kiln", str(tmp_path / "kiln"))
    )

    def cargo_run(name, source):
        (project / f"src/bin/{name}.rs").write_text(source)
        command = ["cargo", "run", "--quiet", "--bin", name, "--target-dir", target_folder()]
        return subprocess.run(
            command, cwd=project, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    guide = blocks("docs/from-burn.md", "rust")
    assert "length: 1 to 512" in cargo_run("export", guide[0])
    (project / "admin.token").write_text(ADMIN_TOKEN)
    (project / "served").mkdir()
    server = serve("--models", project / "served", "--admin-token-file", project / "admin.token")
    printed = cargo_run(
        "call", blocks("docs/rust.md", "rust")[0].replace("127.0.0.1:9000", server.address)
    )
    answer = server.infer("topics", {"tokens": np.array([[5, 17, 3]], np.int32)})["probabilities"]
    np.testing.assert_allclose(
        np.array(printed.strip("[]\n").split(","), float), answer[0], atol=1e-6
    )

    (save,) = (block for block in guide if "fn save_example" in block)
    cargo_run("save", save + SAVE)
    assert read_safetensors(project / "old.safetensors")["x"].tolist() == [[0.5, 2]]
