"""What a run publishes, and what it resumes from."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kiln_testing import checkpoints, training_trials
from kiln_testing.operating import X, files_of, tree
from kiln_testing.programs import eventually
from kiln_testing.programs import run as run_program
from kiln_testing.protocol import ROOT, refused
from kiln_testing.reference import (
    assert_close,
    layer_norm,
    read_safetensors,
    write_safetensors,
    write_shift_model,
)
from kiln_testing.tuning import CONFIGS, Run, train_as_burn_does

BURN = ROOT / "tests/data/burn"
TRAINING = ROOT / "tests/data/training"
BETA = {"norm.beta": [1, -2, 3, 0]}
FILES = ["adagrad.json", "model.pbtxt", "model.safetensors", "optimizer.bpk", "step"]


@pytest.fixture
def mounts():
    if run_program("unshare", "-Urm", "true").returncode != 0:
        pytest.skip("this process may not make a mount namespace")


def stepped(admin, model="shift", **fields):
    run = Run(admin, model, **fields)
    run.descend(BETA)
    return run


@pytest.mark.parametrize("version", checkpoints.EXTENSIONS)
def test_ten_steps_from_burn_s_checkpoint_are_burn_s_own(operate, repository, tmp_path, version):
    admin, data = operate(), TRAINING / f"v{version}"
    for name in CONFIGS:
        config = data / f"{name}.json"
        run = checkpoints.resume_from_burn(admin, repository, data / f"{name}_10", config)
        assert (run.step, run.warnings) == (10, [])
        train_as_burn_does(run, 11, 20)
        ours, theirs = repository / f"net/{run.publish().version}", data / f"{name}_20"
        assert checkpoints.distance(ours, theirs, tmp_path) <= 1e-5
        assert json.loads((ours / "adagrad.json").read_text()) == json.loads(config.read_text())
        model = f"model.{checkpoints.EXTENSIONS[version]}"
        assert checkpoints.ids_of(ours / model) == checkpoints.ids_of(data / f"{name}_10" / model)
        run.stop()
        resumed = Run(admin, "net")
        assert {time for _, time, _ in resumed.state().values()} == {20}
        assert resumed.stop().step == 70
        shutil.rmtree(repository / "net")
        admin.unload("net")


def test_another_optimizer_s_or_model_s_checkpoint_is_refused(operate, repository):
    shutil.copytree(TRAINING / "v0.21/default_10", repository / "net/1")
    (repository / "net/1/optimizer.mpk").unlink()
    admin = operate()
    for model, file, *parts in [
        ("net", TRAINING / "v0.21/adam.mpk", "Adam's", "moment_1"),
        ("net", TRAINING / "v0.22/adam.bpk", "Adam's", "moment_1"),
        ("net", TRAINING / "v0.21/by_norm_10/optimizer.mpk", "another model's", "the id"),
        ("net", TRAINING / "v0.22/default_10/optimizer.bpk", "another model's", '", of "'),
        ("shift", TRAINING / "v0.21/default_10/optimizer.mpk", "has no ids"),
        ("net", TRAINING / "v0.21/default_10/model.mpk", "not an optimizer's", '"linear"'),
        ("net", TRAINING / "v0.22/default_10/model.bpk", "not an optimizer's", '"linear"'),
        ("net", BURN / "v0.21/adagrad.bin", "bincode"),
    ]:
        with refused("INVALID_ARGUMENT", *parts):
            Run(admin, model, optimizer_record=file.read_bytes())


def test_every_kind_of_record_is_published_in_full_and_resumed(operate, repository, tmp_path):
    admin = operate()
    for number, name in enumerate(
        [
            "v0.13/zoo_half.mpk",
            "v0.16/zoo_bf16.json.gz",
            "v0.21/zoo_double.mpk",
            "v0.21/zoo_full.mpk.gz",
            "v0.21/zoo_full.json",
            "v0.22/zoo_half.bpk",
            "v0.22/zoo_full.safetensors",
        ]
    ):
        # With no version's folder.
        (place := repository / f"m{number}").mkdir()
        shutil.copy(BURN / name, place)
        admin.load(place.name)
        run = Run(admin, place.name, config={"lr_decay": 0.3})
        run.descend({"layer_norm.gamma": np.full(8, 1e-6), "linear.weight": np.ones((8, 3))})
        before = run.bits()
        assert run.publish(keep=1).removed_versions == []
        assert admin.summaries(place.name)[2].exposes_modules
        record = place / f"2/model.{name.split('.', 2)[2]}"
        assert checkpoints.ids_of(record) == checkpoints.ids_of(BURN / name)
        for path, tensor in checkpoints.tensors_of(record, tmp_path).items():
            assert tensor.dtype == np.float32
            assert path not in before or tensor.tobytes() == before[path][0]
        run.stop()
        resumed = Run(admin, place.name)
        assert (resumed.step, resumed.started.config) == (1, run.started.config)
        assert resumed.bits() == before


def test_burn_s_older_checkpoints_resume_and_keep_their_layout(operate, repository):
    admin = operate()
    for version in ("v0.13", "v0.16", "v0.21"):
        (repository / version).mkdir()
        shutil.copy(BURN / version / "adagrad_model.mpk", repository / version)
        theirs = (BURN / version / "adagrad.mpk").read_bytes()
        run = Run(admin, version, optimizer_record=theirs, parameters=["bias"])
        assert (run.step, run.warnings) == (2, ["the base, version 1, is not serving"])
        run.publish()
        # Burn writes the parameters in the order of a hash map.
        assert sorted((repository / version / "2/optimizer.mpk").read_bytes()) == sorted(theirs)


def test_a_batch_norm_s_running_statistics_move_only_with_the_batch_s_own(operate, repository):
    ones = np.ones(4, np.float32)
    names = ("gamma", "beta", "running_mean", "running_var")
    tensors = dict.fromkeys(names, ones) | {"count": np.int16([3])}
    write_safetensors(repository / "m/1/model.safetensors", tensors)
    run = Run(operate(), "m")
    frozen = run.norm("batch_norm { use_global_stats: true }", ".", {"x": X, "target": X})
    assert frozen.loss < 1e-6
    with refused("INVALID_ARGUMENT", "not finite"):
        run.norm("batch_norm {}", ".", {"x": X, "diff_y": X * 1e30})
    for _ in range(2):
        run.norm("batch_norm {}", ".", {"x": X, "target": X}, momentum=0.25, step=2)
    saved = read_safetensors(repository / f"m/{run.publish().version}/model.safetensors")
    assert_close(saved["running_mean"], 0.75 + X.mean(0) / 4)
    assert_close(saved["running_var"], 0.75 + X.var(0) / 4)
    assert saved["count"].dtype == np.int16


def test_a_step_is_published_once_and_serves(operate, repository):
    admin = operate()
    run = stepped(admin)
    first = run.publish()
    assert (first.version, first.step, first.created, first.serving) == (2, 1, True, True)
    assert list(files := files_of(repository / "shift/2")) == FILES
    assert files["model.pbtxt"] == (repository / "shift/1/model.pbtxt").read_bytes()
    y = admin.server.infer("shift", {"x": X})["y"]
    assert_close(y, layer_norm(X, beta=[0.9, 1.1, 0.9, 1]))
    first.created = False
    assert run.publish() == first
    run.descend(BETA)
    assert run.publish(step=1) == first
    with refused("FAILED_PRECONDITION", "at step 2"):
        run.publish(step=3)
    run.stop()
    # As after a crash that lost the answer.
    assert Run(admin).publish() == first
    assert sorted(path.name for path in (repository / "shift").iterdir()) == ["1", "2"]


def test_export_and_upload_carry_the_state_of_all_the_parameters(operate):
    admin = operate()
    run = stepped(admin, config={"epsilon": 0.5})
    beta = run.bits()["norm.beta"]
    run.publish()
    run.stop()
    run = Run(admin, parameters=["norm.gamma"])
    run.descend({"norm.gamma": [1, 1, 1, 1]})
    run.publish()
    admin.unload()
    admin.load()
    files = admin.export()
    assert list(files) == FILES
    admin.upload("copy", files)
    copy = Run(admin, "copy")
    assert (copy.step, copy.started.config.epsilon) == (2, 0.5)
    assert copy.bits() == run.bits() | {"norm.beta": beta}
    copy.stop()
    fresh = Run(admin, "copy", fresh=True)
    assert (fresh.step, fresh.state()["norm.beta"][1]) == (0, 0)


def test_half_precision_is_on_request_and_warns(operate, repository):
    admin = operate()
    run = Run(admin)
    run.descend({"norm.beta": [1e-4, 1, 1, 1]})
    assert "loses sums" in run.publish(precision="FP16").warnings[0]
    again = run.publish(precision="FP32")
    assert not again.created and "loses sums" in again.warnings[0]
    assert read_safetensors(repository / "shift/2/model.safetensors")["norm.beta"].dtype == "f2"
    run.descend({"norm.beta": [300, 1, 1, 1]})
    with refused("OUT_OF_RANGE", "optimizer.bpk", "overflows FP16"):
        run.publish(precision="FP16")
    with refused("INVALID_ARGUMENT", "precision"):
        run.publish(precision="INT8")
    run.stop()
    run = Run(admin)
    assert "half precision" in run.warnings[0]
    assert list(run.state()["norm.beta"][2]) == [0, 1, 1, 1]


def test_of_two_replicas_one_publishes_and_the_other_serves_it(operate, repository):
    admins = [operate("--poll-interval", "20ms") for _ in range(2)]
    for version in range(2, 8):
        runs = [stepped(admin) for admin in admins]
        with ThreadPoolExecutor(2) as pool:
            errors = [call.exception() for call in [pool.submit(run.publish) for run in runs]]
        assert sorted(error.code().name if error else "" for error in errors) == ["", "ABORTED"]
        assert (repository / f"shift/{version}/step").read_text() == f"{version - 1}\n"
        for run in runs:
            eventually(lambda run=run, version=version: run.admin.states() == {version: "READY"})
            run.stop()
    assert not [name for name in tree(repository) if "/." in name]


def test_a_run_whose_base_is_not_the_newest_is_aborted(operate, repository):
    admin = operate()
    run = stepped(admin)
    write_shift_model(repository / "shift/1", 5)
    with refused("ABORTED", "has been replaced"):
        run.publish()
    write_shift_model(repository / "shift/3", 3)
    with refused("ABORTED", "version 1, is no longer the newest: version 3"):
        run.publish()
    assert run.stop().step == 1
    with refused("FAILED_PRECONDITION", "changed since it was loaded"):
        Run(admin, version=1)
    with refused("NOT_FOUND", "version 2"):
        Run(admin, version=2)
    admin.load()
    # An older base may be asked for.
    run = stepped(admin, version=1)
    assert run.publish().version == 4
    assert_close(run.state()["norm.beta"][0], [4.9, 5.1, 4.9, 5])
    run.stop()
    # A half-copied folder must not get a manifest that exposes its weights.
    write_shift_model(repository / "shift/5", 5, manifest=None)
    with refused("FAILED_PRECONDITION", "no model.pbtxt"):
        Run(admin)


def test_old_versions_go_only_on_request_and_never_against_a_pin(operate, repository):
    admin = operate()
    admin.load(pin={"versions": [1]})
    run = Run(admin)
    for _ in range(4):
        run.descend(BETA)
        assert not run.publish().serving
    assert admin.answering() == 1
    with refused("INVALID_ARGUMENT", "keep"):
        run.publish(keep=0)
    assert run.publish(keep=2).removed_versions == [3, 2]
    admin.load(pin={})
    assert run.publish(keep=1).removed_versions == [4, 1]
    assert [path.name for path in (repository / "shift").iterdir()] == ["5"]


def test_a_model_without_a_manifest_can_be_rolled_back(operate, repository):
    write_shift_model(repository / "bare/1", 1, manifest=None)
    admin = operate()
    assert stepped(admin, "bare").publish().serving
    admin.load("bare", pin={"versions": [1]})
    assert admin.states("bare") == {1: "READY"}
    admin.load("bare", pin={})
    assert admin.states("bare") == {2: "READY"}
    shutil.rmtree(repository / "bare/2")
    admin.load("bare")
    assert admin.states("bare") == {1: "READY"}


def test_a_step_whose_version_is_gone_is_not_said_to_be_published(operate, repository):
    run = stepped(operate())
    run.publish()
    shutil.rmtree(repository / "shift/2")
    with refused("ABORTED", "version 2, which held step 1, has been removed"):
        run.publish()


def test_records_that_cannot_be_tuned_or_published_say_why(operate, repository):
    (repository / "bin").mkdir()
    shutil.copy(BURN / "v0.21/zoo_full.bin", repository / "bin")
    with refused("FAILED_PRECONDITION", "bincode", "kiln convert --like"):
        Run(operate(), "bin")
    run = stepped(operate("--models", repository / "shift/1/model.safetensors"), "model")
    assert "cannot be published" in run.warnings[0]
    with refused("FAILED_PRECONDITION", "lone record"):
        run.publish()


def test_a_read_only_repository_is_warned_of_at_the_start(operate, repository, mounts):
    script = 'mount --bind -o ro "$1" "$1"'
    run = stepped(operate(command=training_trials.in_mounts(script, repository)))
    assert "Read-only" in run.warnings[0]
    with refused("FAILED_PRECONDITION", "Read-only"):
        run.publish()


def test_kills_lose_no_acknowledged_version_and_resuming_gives_the_same_bits(tmp_path):
    tally = training_trials.kills(tmp_path, 5)
    assert tally["acknowledged"] > 0
    assert (tally["lost"], tally["partial"], tally["departures"]) == (0, 0, 0)


def test_a_full_disk_leaves_nothing_and_the_step_can_be_published_later(tmp_path, mounts):
    tally = training_trials.full_disk(tmp_path, 2)
    assert 0 < tally["refused"] < tally["versions"]
    assert (tally["lost"], tally["partial"], tally["departures"]) == (0, 0, 0)


def test_inference_meanwhile_never_fails_and_sees_one_version_at_a_time(tmp_path):
    tally = training_trials.inference_meanwhile(tmp_path, publishes=5, callers=4)
    assert (tally["versions"], tally["failed"], tally["mixed"]) == (6, 0, 0)
