"""Changing the models of a running server: versions, pins, polling, volumes and memory."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from kiln_testing.operating import MIB, X, files_of, held_up, memory, tree
from kiln_testing.programs import BIN, SANITIZED, eventually, succeeded
from kiln_testing.protocol import refused
from kiln_testing.reference import write_safetensors, write_shift_model

POLL = ("--poll-interval", "20ms")


def truncate(file):
    file.write_bytes(file.read_bytes()[:-9])


def await_polls(admin, repository):
    """Returns once polling has taken up all that was in the repository, which is in name order."""
    version = max(admin.states("zz"), default=0) + 1
    write_shift_model(repository / f"zz/{version}", version)
    eventually(lambda: admin.states("zz") == {version: "READY"})


def test_the_newest_version_that_loads_serves(operate, repository):
    write_shift_model(repository / "shift/2", 2)
    truncate(write_shift_model(repository / "shift/3", 3) / "model.safetensors")
    admin = operate()
    assert admin.answering() == 2
    assert admin.states() == {2: "READY", 3: "FAILED"}
    with refused("NOT_FOUND", "no version 1", "serves 2"):
        admin.answering(version=1)
    with refused("FAILED_PRECONDITION", "version 3 did not load", "truncated"):
        admin.answering(version=3)


@pytest.mark.parametrize(("pin", "versions"), [("all\n", [1, 2, 3]), ("2, 1", [1, 2]), ("1", [1])])
def test_a_pin_in_the_repository_chooses_the_versions(operate, repository, pin, versions):
    for version in (2, 3):
        write_shift_model(repository / f"shift/{version}", version)
    (repository / "shift/pin").write_text(pin)
    admin = operate()
    assert admin.states() == dict.fromkeys(versions, "READY")
    assert [admin.answering(version=version) for version in versions] == versions
    assert admin.answering() == versions[-1]


def test_a_rollback_outlasts_a_restart_and_reaches_other_replicas(operate, repository):
    write_shift_model(repository / "shift/2", 2)
    admin, replica = operate(), operate(*POLL)
    assert [each.version for each in admin.load(pin={"versions": [1]}).models] == [1]
    assert admin.answering() == operate().answering() == 1
    eventually(lambda: replica.answering() == 1)
    admin.load(pin={})
    assert admin.answering() == 2
    eventually(lambda: replica.answering() == 2)


def test_a_pin_that_cannot_be_met_changes_nothing(operate, repository):
    admin = operate()
    write_shift_model(repository / "shift/2", 2)
    with refused("NOT_FOUND", "version 7"):
        admin.load(pin={"versions": [2, 7]})
    with refused("INVALID_ARGUMENT", "not both"):
        admin.load(pin={"versions": [2], "all": True})
    assert not (repository / "shift/pin").exists()
    (repository / "shift/pin").write_text("")
    with refused("INVALID_ARGUMENT", "pin", "an empty file"):
        admin.load()
    assert admin.answering() == 1


def other_width(folder):
    write_safetensors(folder / "model.safetensors", {"norm.gamma": np.ones(5, np.float32)})


DAMAGE = {
    "half a record": (lambda folder: truncate(folder / "model.safetensors"), "truncated"),
    "no record": (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors"),
    "half a manifest": (lambda folder: truncate(folder / "model.pbtxt"), "line 6"),
    "no manifest": (lambda folder: (folder / "model.pbtxt").unlink(), "has no model.pbtxt"),
    "other weights": (other_width, "gamma has 5 elements"),
}


@pytest.mark.parametrize("version", [1, 2], ids=["in place", "new"])
@pytest.mark.parametrize(("damage", "why"), DAMAGE.values(), ids=DAMAGE)
def test_a_failed_load_leaves_the_old_one_serving(operate, repository, version, damage, why):
    admin = operate()
    damage(write_shift_model(repository / f"shift/{version}", version))
    with pytest.raises(Exception, match=f"version {version} did not load.*{why}"):
        admin.load()
    assert admin.answering() == 1
    assert admin.server.health() == "SERVING"
    assert why in succeeded(admin.server.kiln("models"))

    write_shift_model(repository / f"shift/{version}", version)
    admin.load()
    assert admin.answering() == version
    assert [each.error for each in admin.summaries().values()] == [""]


def test_the_old_version_serves_while_the_new_one_loads(operate, repository):
    admin = operate()
    manifest = write_shift_model(repository / "shift/2", 2) / "model.pbtxt"
    with ThreadPoolExecutor() as pool, held_up(manifest) as await_load:
        load = pool.submit(admin.load)
        await_load()
        assert admin.states() == {1: "READY", 2: "LOADING"}
        assert admin.answering() == 1
        with refused("UNAVAILABLE", "is loading"):
            admin.answering(version=2)
    load.result()
    assert admin.answering() == 2


def test_a_version_is_warm_before_it_takes_traffic(operate, repository):
    # A wide layer with a stride runs on oneDNN, which compiles it.
    weights = {"conv.weight": np.ones((128, 128, 4), np.float32)}
    write_safetensors(repository / "conv/1/model.safetensors", weights)
    (repository / "conv/1/model.pbtxt").write_text(
        'format: 1 record: "model.safetensors" output { name: "y" }'
        'input { name: "x" dtype: FP32 shape: [1, 128, 64] }'
        'node { weights: "conv" op { conv1d { stride: 2 } } }'
    )
    server = operate().server
    compiled = server.metric("kiln_cache_bytes", cache="primitives")
    server.infer("conv", {"x": np.ones((1, 128, 64), np.float32)})
    assert server.metric("kiln_cache_bytes", cache="primitives") == compiled > 0


def test_an_unloaded_model_stays_so_until_it_is_loaded(operate, repository):
    admin = operate(*POLL)
    admin.unload()
    write_shift_model(repository / "shift/2", 2)
    await_polls(admin, repository)
    assert admin.states() == {1: "UNLOADED"}
    with refused("NOT_FOUND", "has been unloaded"):
        admin.answering()
    admin.load()
    assert admin.answering() == 2
    for call in (admin.load, admin.unload):
        with refused("NOT_FOUND", "other"):
            call("other")


def test_polling_follows_the_repository(operate, repository):
    admin = operate(*POLL)
    write_shift_model(repository / "shift/2", 2)
    eventually(lambda: admin.answering() == 2)
    shutil.rmtree(repository / "shift/2")
    eventually(lambda: admin.answering() == 1)
    (repository / "shift").rename(repository / "moved")
    eventually(lambda: (admin.states(), admin.states("moved")) == ({}, {1: "READY"}))
    assert admin.answering("moved") == 1


def test_polling_gets_past_a_copy_that_pauses(operate, repository, tmp_path):
    admin = operate(*POLL)
    files = files_of(write_shift_model(tmp_path / "new", 2))
    record, manifest = files["model.safetensors"], files["model.pbtxt"]
    (repository / "shift/2").mkdir()
    steps = [("model.safetensors", record[:50]), ("model.safetensors", record)]
    for name, content in [*steps, ("model.pbtxt", manifest[:-20])]:
        (repository / "shift/2" / name).write_bytes(content)
        await_polls(admin, repository)
        assert admin.states() == {1: "READY", 2: "FAILED"}
        with refused("PERMISSION_DENIED"):
            admin.server.execute("layer_norm {}", {"x": X}, "shift:norm")
    (repository / "shift/2/model.pbtxt").write_bytes(manifest)
    eventually(lambda: admin.answering() == 2)


def test_polling_waits_until_a_folder_has_stopped_changing(operate, repository):
    # Each poll reads the pin of "a" before it looks at "shift", so the test can step through them.
    pin = write_shift_model(repository / "a", 1) / "pin"
    pin.write_text("1")
    admin = operate(*POLL)
    with ExitStack() as poll:
        for change in range(4):
            (repository / "a/.pin").write_text("1")
            with ExitStack() as next_poll:
                await_poll = next_poll.enter_context(held_up(repository / "a/.pin"))
                (repository / "a/.pin").rename(pin)
                poll.close()
                await_poll()
                poll.push(next_poll.pop_all())
            assert admin.states() == {1: "READY"}
            (write_shift_model(repository / "shift/2", 2) / f"part{change}").touch()
    eventually(lambda: admin.answering() == 2)


def test_a_kubernetes_volume_is_followed_as_its_link_is_swapped(operate, tmp_path):
    volume = tmp_path / "volume"

    def project(version):
        """As the kubelet does."""
        write_shift_model(volume / f"..2026_{version}/shift/{version}", version)
        (volume / "..data_tmp").symlink_to(f"..2026_{version}")
        (volume / "..data_tmp").rename(volume / "..data")
        shutil.rmtree(volume / f"..2026_{version - 1}", ignore_errors=True)

    project(1)
    (volume / "shift").symlink_to("..data/shift")
    admin = operate("--models", volume, *POLL)
    for version in (2, 3):
        project(version)
        eventually(lambda version=version: admin.answering() == version)
    assert admin.export() == files_of(volume / "shift/3")
    assert admin.server.metric("kiln_model_state") == 1


def test_a_volume_of_one_models_linked_files_is_followed(operate, tmp_path):
    volume = tmp_path / "shift"
    for name in files_of(write_shift_model(volume / "..2026_1", 1)):
        (volume / name).symlink_to(f"..data/{name}")
    (volume / "..data").symlink_to("..2026_1")
    admin = operate("--models", volume, *POLL)
    assert admin.answering() == 1
    write_shift_model(volume / "..2026_2", 100)
    (volume / "..data_tmp").symlink_to("..2026_2")
    (volume / "..data_tmp").rename(volume / "..data")
    eventually(lambda: admin.server.infer("shift", {"x": X})["y"].min() > 90)


def test_a_read_only_repository_serves_and_refuses_changes(operate, repository):
    for folder in (repository, repository / "shift", repository / "shift/1"):
        folder.chmod(0o555)
    before = tree(repository)
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    admin = operate(command=[*(unprivileged if os.geteuid() == 0 else []), BIN / "kiln-server"])
    admin.unload()
    admin.load()
    with refused("FAILED_PRECONDITION", "cannot write to", "Permission denied"):
        admin.upload("shift", admin.export())
    with refused("FAILED_PRECONDITION", "cannot store the pin", "Permission denied"):
        admin.load(pin={"all": True})
    assert admin.answering() == 1
    assert tree(repository) == before


def test_no_name_reaches_outside_the_repository(operate, tmp_path):
    files = files_of(write_shift_model(tmp_path / "outside", 1))
    admin = operate()
    before = tree(tmp_path)
    names = ["", ".", "..", "../outside", str(tmp_path / "outside"), "shift/1", "shift\0", "a\nb"]
    for name in [*names, ".hidden", "n" * 256]:
        for call in (admin.load, admin.unload, lambda name: admin.upload(name, files)):
            with refused("INVALID_ARGUMENT", "cannot be a name"):
                call(name)
        # A file, unlike a model, may lie in a subfolder.
        with refused("INVALID_ARGUMENT", "cannot be a name"):
            admin.upload("shift", files | {name.replace("shift/1", "shift/../1"): b"text"})
        for call in (admin.answering, admin.export):
            with refused("NOT_FOUND"):
                call(name)
    manifest = files["model.pbtxt"].replace(b"model.s", b"../../../outside/model.s")
    with refused("INVALID_ARGUMENT", "beside the manifest"):
        admin.upload("shift", {"model.pbtxt": manifest})
    assert tree(tmp_path) == before


def test_a_file_beside_the_models_is_not_a_model(operate, repository):
    (repository / "notes").write_text("What the models are for.")
    admin = operate()
    with refused("NOT_FOUND", "notes", "is a file"):
        admin.load("notes")
    assert admin.states("notes") == {}


def write_large_model(folder, mebibytes, manifest=False):
    """Many small tensors, which malloc is slower to hand back than one large one."""
    count, width = 16 * mebibytes, 16384
    weights = {f"{index}.gamma": np.ones(width, np.float32) for index in range(count)}
    write_safetensors(folder / "model.safetensors", weights)
    if manifest:
        (folder / "model.pbtxt").write_text(
            'format: 1 record: "model.safetensors" output { name: "y" }'
            f'input {{ name: "x" dtype: FP32 shape: [1, {width}] }}'
            + "".join(f'node {{ weights: "{i}" op {{ layer_norm {{}} }} }}' for i in range(count))
        )


def test_models_share_one_memory_budget(operate, repository):
    for name in "ab":
        write_large_model(repository / name, 3)
    admin = operate("--max-model-bytes", "5MiB")
    assert (admin.states("a"), admin.states("b")) == ({1: "READY"}, {1: "FAILED"})
    with refused("RESOURCE_EXHAUSTED", "--max-model-bytes"):
        admin.load("b")
    with refused("RESOURCE_EXHAUSTED", "--max-model-bytes"):
        admin.upload("c", files_of(repository / "b"))
    admin.unload("a")
    admin.load("b")
    assert admin.states("b") == {1: "READY"}


def test_polling_loads_a_model_once_there_is_room_for_it(operate, repository):
    write_large_model(repository / "b", 3)
    admin = operate("--max-model-bytes", "5MiB", *POLL)
    write_large_model(repository / "a", 3)
    eventually(lambda: any("--max-model-bytes" in e.error for e in admin.summaries("a").values()))
    shutil.rmtree(repository / "b")
    eventually(lambda: admin.states("a") == {1: "READY"})


@pytest.mark.parametrize("manifest", [False, True], ids=["record", "graph"])
@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
def test_unloading_gives_the_memory_back(operate, repository, manifest):
    admin = operate()
    write_large_model(repository / "large", 48, manifest)
    before = memory(admin.server)
    for _ in range(2):
        admin.load("large")
        assert 40 * MIB < memory(admin.server) - before < 64 * MIB
        admin.unload("large")
        assert memory(admin.server) - before < 12 * MIB
