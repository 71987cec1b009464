"""kiln train, and the worked example of docs/training.md."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from kiln_testing.programs import BIN, EXAMPLES, assert_failed, run, succeeded
from kiln_testing.protocol import ROOT

TRAINING = ROOT / "tests/data/training/v0.21"
NUMBER = re.compile(r"(?<!\w)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@pytest.fixture
def env(operate, repository, tmp_path):
    shutil.copytree(EXAMPLES / "layer_norm", repository / "layer_norm")
    (repository / "net").mkdir()
    shutil.copy(TRAINING / "by_norm_10/model.mpk", repository / "net")
    return {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "KILN_ADDRESS": operate().server.address,
        "KILN_TOKEN_FILE": tmp_path / "admin.token",
    }


@pytest.fixture
def train(env, tmp_path):
    return lambda *arguments: run(BIN / "kiln", "train", *arguments, env=env, cwd=tmp_path)


def test_the_page_s_example_corrects_a_shifted_input(env, tmp_path):
    page = (ROOT / "docs/training.md").read_text()
    session = re.search(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    command = re.compile(r"^[$>] (.*\n)", re.MULTILINE)
    printed = succeeded(
        run("bash", "-ec", "".join(command.findall(session)), env=env, cwd=tmp_path)
    )
    printed, shown = (
        re.sub(r"run \w{16}", "run", text) for text in (printed, command.sub("", session))
    )
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", shown)
    numbers = [[float(text) for text in NUMBER.findall(output)] for output in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-2, abs=1e-4)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 100


def test_a_run_from_start_to_stop(train, tmp_path):
    np.save(tmp_path / "g.npy", np.float32([4, 4, 4, 4]))
    started = succeeded(train("start", "shift", "--time", 7, "norm.beta=[9, 9, 9, 9]"))
    assert re.fullmatch(
        r"started run \w+ of shift version 1 at step 7, with 2 parameters\n", started
    )
    assert_failed(train("start", "shift"), "ALREADY_EXISTS")
    step = ("step", "shift", "--lr", 0.5, "norm.beta=g.npy", "--step")
    assert_failed(train(*step, 1), "expected step 8", "FAILED_PRECONDITION")
    assert_failed(train(*step, 8, "--run", "other"), "NOT_FOUND")
    assert succeeded(train(*step, 8)) == succeeded(train(*step, 8)) == "step 8\n"

    assert re.search(r"norm.beta +\[4\] +8\n", succeeded(train("get", "shift")))
    got = json.loads(succeeded(train("get", "shift", "--parameters", "*beta", "--sums", "--json")))
    assert (got["run"]["step"], got["times"]) == (8, {"norm.beta": 8})
    assert got["outputs"]["norm.beta.sum"]["data"] == [25] * 4
    succeeded(train("get", "shift", "--out", "state"))
    assert np.load(tmp_path / "state/norm.beta.npy") == pytest.approx([0.6] * 4, abs=1e-5)

    published = succeeded(train("publish", "shift", "--keep", 1))
    assert published == "published step 8 as shift version 2\nremoved version 1\n"
    assert json.loads(succeeded(train("publish", "shift", "--json")))["created"] is False
    norm = ("step", "shift", "--step", 9, "--lr", 1, "--op", "layer_norm", "--module", "norm")
    assert_failed(train(*norm, "x=g.npy", "y=g.npy"), '"y" has no place')
    stepped = train(*norm, "x=g.npy", "target=g.npy", "--out", "back", "--json")
    assert json.loads(succeeded(stepped))["loss"] == pytest.approx(3.4**2, abs=1e-3)
    assert np.load(tmp_path / "back/diff_x.npy").shape == (4,)
    assert "dropped 1 unpublished step" in train("stop", "shift").stderr
    assert_failed(train("get", "shift"), "no run", "NOT_FOUND")


def test_start_takes_burn_s_files(train, tmp_path):
    config = json.loads((TRAINING / "by_norm.json").read_text())
    (tmp_path / "whole.json").write_text(json.dumps({"optimizer": config, "num_epochs": 3}))
    (tmp_path / "adam.json").write_text(json.dumps({"beta_1": 0.9}))
    assert_failed(train("start", "net", "--config", "adam.json"), "adam.json", "beta_1")
    assert_failed(train("start", "net", "--optimizer", TRAINING / "adam.mpk"), "Adam's")
    for file in (TRAINING / "by_norm.json", "whole.json"):
        state = ("--optimizer", TRAINING / "by_norm_10/optimizer.mpk")
        chosen = ("--parameters", "rms*", "--parameters", "*.bias")
        started = json.loads(
            succeeded(train("start", *chosen, "net", "--config", file, *state, "--json"))
        )
        assert (started["step"], started["config"]["grad_clipping"]) == (10, {"norm": 0.5})
        assert [each["name"] for each in started["parameters"]] == ["linear.bias", "rms_norm.gamma"]
        succeeded(train("stop", "net"))


def test_the_command_finds_the_replica_that_has_the_run(operate, tmp_path):
    addresses = [operate().server.address for _ in range(2)]
    token = ("--token-file", tmp_path / "admin.token")
    succeeded(run(BIN / "kiln", "train", "start", "shift", "--address", addresses[0], *token))
    for number, order in enumerate((addresses, addresses[::-1]), 1):
        step = ("step", "shift", "--step", number, "--lr", 1, "norm.beta=[1, 1, 1, 1]")
        succeeded(run(BIN / "kiln", "train", *step, "--address", f"ipv4:{','.join(order)}", *token))


@pytest.mark.parametrize("command", ["start", "step", "publish", "get", "stop"])
def test_help_has_examples(command):
    assert f"  kiln train {command} " in succeeded(run(BIN / "kiln", "train", command, "--help"))
