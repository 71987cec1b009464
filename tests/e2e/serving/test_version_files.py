"""A version is all the files in its folder, wherever it goes."""

import shutil

import pytest
from kiln_testing.operating import ADMIN_TOKEN, files_of, tree
from kiln_testing.programs import assert_failed, eventually, succeeded
from kiln_testing.protocol import refused
from kiln_testing.reference import write_shift_model
from kiln_testing.sdk import kiln_client
from kiln_testing.tuning import Run

OTHERS = {
    "labels.txt": b"cat\ndog\n",
    "tokenizer.json": b"{}",
    "empty": b"",
    "1_Pooling/config.json": b'{"mean": true}',
    "7/é b/pin": b"deep",
}
RULE = "a positive integer with no leading zero"


def write_others(folder):
    for name, content in OTHERS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def step_and_publish(run, **fields):
    run.descend({"norm.beta": [1, -2, 3, 0]})
    return run.publish(**fields)


def test_the_command_and_the_python_client_carry_every_file(operate, repository, tmp_path):
    server = operate().server
    source = write_others(write_shift_model(tmp_path / "source", 2))
    files = files_of(source)
    write_others(source / ".git")
    token = ("--token-file", tmp_path / "admin.token")
    succeeded(server.kiln(*token, "upload", "shift", source))
    succeeded(server.kiln(*token, "export", "shift", tmp_path / "a"))
    with kiln_client.Client(server.address, token=ADMIN_TOKEN) as client:
        client.upload("shift", source)
        exported = client.export("shift", tmp_path / "b")
    assert sorted(exported.files) == sorted(tmp_path / "b" / name for name in files)
    for folder in (repository / "shift/2", repository / "shift/3", tmp_path / "a", tmp_path / "b"):
        assert files_of(folder) == files


def test_publishing_keeps_the_other_files_when_it_removes_their_version(operate, repository):
    write_others(repository / "shift/1")
    admin = operate()
    run = Run(admin)
    for version in (2, 3):
        assert step_and_publish(run, keep=1).removed_versions == [version - 1]
        assert OTHERS.items() <= admin.export(subfolders=True).items()


def test_nothing_is_removed_if_a_runs_base_was_deleted(operate, repository):
    base = write_others(repository / "shift/1")
    shutil.copytree(base, repository / "shift/2")
    run = Run(operate(), version=1)
    shutil.rmtree(base)
    published = step_and_publish(run, keep=1)
    assert "version 1 was deleted during the run" in published.warnings[0]
    assert not published.removed_versions
    assert OTHERS.items() <= files_of(repository / "shift/2").items()


def test_a_version_in_its_models_own_folder_takes_no_other_version_along(operate, repository):
    folder = write_shift_model(repository / "loose", 1, manifest=None)
    (folder / "model.safetensors").rename(folder / "weights.safetensors")
    (folder / "labels.txt").write_text("cat")
    (folder / "pin").write_text("all")
    for name in ("002", "v3", "2.tmp"):
        write_others(folder / name)
    admin = operate()
    step_and_publish(Run(admin, "loose"))
    assert admin.export("loose", version=1, subfolders=True).keys() == {
        "labels.txt",
        "weights.safetensors",
    }
    assert sorted(admin.export("loose", subfolders=True)) == [
        *("adagrad.json", "labels.txt", "model.pbtxt", "model.safetensors", "optimizer.bpk", "step")
    ]


def test_a_lone_record_takes_no_neighbour_along(operate, tmp_path):
    folder = write_others(write_shift_model(tmp_path / "downloads", 1, manifest=None))
    admin = operate("--models", folder / "model.safetensors")
    assert admin.export("model", subfolders=True).keys() == {"model.safetensors"}


def test_links_to_folders_are_followed_only_within_the_version(operate, repository, tmp_path):
    version = repository / "shift/1"
    expected = files_of(version) | {f"inner/{name}": content for name, content in OTHERS.items()}
    (version / "inner").symlink_to(write_others(version / "..data"))
    (version / "outer").symlink_to(write_others(tmp_path / "elsewhere"))
    (version / "circle").symlink_to(".")
    (version / "dangling").symlink_to("absent")
    assert operate().export(subfolders=True) == expected


@pytest.mark.parametrize(
    "name",
    [
        "../2/a",
        "/a",
        "a/../../b",
        "a//b",
        "a/",
        "a/.b",
        "./a",
        "model.pbtxt/a",
        "a/" * 17 + "b",
    ],
)
def test_an_uploaded_path_cannot_leave_its_folder(operate, repository, name):
    before = tree(repository)
    with refused("INVALID_ARGUMENT"):
        operate().upload("shift", files_of(repository / "shift/1") | {name: b"x"})
    assert tree(repository) == before


def test_a_failed_export_leaves_no_folder_behind(operate, tmp_path):
    server = operate().server
    (kept := tmp_path / "kept").mkdir()
    token = ("--token-file", tmp_path / "admin.token")
    assert_failed(server.kiln(*token, "export", "absent", kept / "a/b/c/"), "no model")
    with (
        kiln_client.Client(server.address, token=ADMIN_TOKEN) as client,
        pytest.raises(kiln_client.NotFoundError),
    ):
        client.export("absent", kept / "d/e/f")
    assert list(kept.iterdir()) == []


@pytest.mark.parametrize("name", ["002", "v1", "0"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_folder_that_is_no_version_is_named_with_the_rule(operate, repository, name, alone):
    write_shift_model(repository / "shift" / name, 2)
    if alone:
        shutil.rmtree(repository / "shift/1")
    server = operate().server
    for text in (server.log, succeeded(server.kiln("models"))):
        assert f"the folder {name} is passed over" in text
        assert RULE in text


def test_a_misnamed_folder_is_reported_while_it_is_there(operate, repository):
    admin = operate("--poll-interval", "20ms")
    write_shift_model(repository / "shift/02", 2)
    eventually(lambda: "02" in admin.summaries()[1].warning)
    assert RULE in succeeded(admin.server.kiln("models", "shift"))
    (repository / "shift/02").rename(repository / "shift/2")
    eventually(lambda: admin.states() == {2: "READY"})
    assert not admin.summaries()[2].warning


@pytest.mark.parametrize("others", [[], [2]])
def test_a_deleted_version_stops_serving_though_another_is_broken(operate, repository, others):
    for version in others:
        write_shift_model(repository / f"shift/{version}", version)
    write_shift_model(repository / "shift/3", 3, manifest="broken")
    (repository / "shift/pin").write_text("all")
    admin = operate("--poll-interval", "20ms")
    assert admin.answering(version=1) == 1
    shutil.rmtree(repository / "shift/1")
    eventually(lambda: admin.states() == {3: "FAILED"} | dict.fromkeys(others, "READY"))
    with refused("NOT_FOUND"):
        admin.answering(version=1)


def test_the_only_version_stops_serving_if_it_is_swapped_for_a_broken_one(operate, repository):
    (repository / "shift/pin").write_text("all")
    admin = operate()
    shutil.rmtree(repository / "shift/1")
    write_shift_model(repository / "shift/2", 2, manifest="broken")
    with refused("INVALID_ARGUMENT"):
        admin.load()
    assert admin.states() == {2: "FAILED"}


def test_a_removed_version_of_an_unloaded_model_is_no_longer_listed(operate):
    admin = operate()
    run = Run(admin)
    admin.unload()
    assert step_and_publish(run, keep=1).removed_versions == [1]
    assert admin.states() == {2: "UNLOADED"}


def test_publishing_to_an_unloaded_model_leaves_it_unloaded(operate):
    admin = operate("--poll-interval", "20ms")
    run = Run(admin)
    admin.unload()
    published = step_and_publish(run)
    assert (published.version, published.serving) == (2, False)
    assert admin.states() == {1: "UNLOADED", 2: "UNLOADED"}
    admin.load()
    assert admin.states() == {2: "READY"}
