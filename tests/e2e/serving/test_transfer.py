"""Upload and Export."""

import fnmatch
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kiln_testing.callers import BareCall, Feed, framed
from kiln_testing.operating import ADMIN_TOKEN, MIB, bearer, files_of, memory, tree, upload_messages
from kiln_testing.programs import SANITIZED, eventually
from kiln_testing.protocol import models_pb2, refused
from kiln_testing.reference import write_safetensors, write_shift_model


@pytest.fixture
def second(tmp_path):
    """The files of version 2."""
    return files_of(write_shift_model(tmp_path / "second", 2))


def begin_upload(admin, repository, model, files):
    """Sends all but the last byte, and returns the call and its feed."""
    header, data = upload_messages(model, files)
    feed = Feed(header, models_pb2.UploadRequest(data=data.data[:-1]))
    call = admin.server.models.Upload.future(feed, **admin.options)
    eventually(lambda: call.done() or fnmatch.filter(tree(repository), "*.upload-*/model.pbtxt"))
    return call, feed


@pytest.mark.parametrize("model", ["shift", "new"])
def test_an_acknowledged_upload_survives_kill_9(operate, repository, second, model):
    admin = operate()
    response = admin.upload(model, second, version=2)
    admin.server.process.kill()
    assert admin.server.wait() == -9
    assert (response.version, response.serving) == (2, True)
    assert files_of(repository / model / "2") == second
    assert operate().answering(model) == 2
    assert not list(repository.rglob(".*"))


@pytest.mark.parametrize("model", ["shift", "new"])
@pytest.mark.parametrize("ending", ["cancel", "close", "stall", "kill"])
def test_an_interrupted_upload_leaves_nothing(operate, repository, second, model, ending):
    admin = operate("--read-timeout", "1s" if ending == "stall" else "60s")
    before = tree(repository)
    call, feed = begin_upload(admin, repository, model, second)
    if ending == "cancel":
        call.cancel()
    elif ending == "close":
        feed.close()
        with refused("INVALID_ARGUMENT", "the upload ends after"):
            call.result()
    elif ending == "kill":
        admin.server.process.kill()
        admin.server.wait()
        admin = operate()
    eventually(call.done)
    eventually(lambda: tree(repository) == before)
    assert admin.answering() == 1
    assert admin.states("new") == {}


def test_a_replica_that_starts_leaves_an_upload_in_progress_alone(operate, repository, second):
    admin = operate()
    call, feed = begin_upload(admin, repository, "shift", second)
    assert operate().states() == {1: "READY"}
    feed.send(models_pb2.UploadRequest(data=second["model.safetensors"][-1:]))
    feed.close()
    assert call.result().version == admin.answering() == 2


def test_uploads_to_two_replicas_at_once_each_get_a_version(operate, repository, tmp_path):
    admins = [operate(), operate()]
    uploads = [files_of(write_shift_model(tmp_path / f"in/{i}", i)) for i in range(12)]
    with ThreadPoolExecutor(6) as pool:
        stored = list(pool.map(lambda i: admins[i % 2].upload("new", uploads[i]), range(12)))
    assert sorted(response.version for response in stored) == list(range(1, 13))
    assert [files_of(repository / f"new/{response.version}") for response in stored] == uploads


def test_a_bad_upload_says_why_and_stores_nothing(operate, repository, second):
    admin = operate("--max-model-bytes", "1MiB")
    before = tree(repository)
    header, data = upload_messages("shift", second)
    record = {"model.safetensors": second["model.safetensors"]}
    cut = second | {"model.safetensors": second["model.safetensors"][:-1]}
    for messages, code, why in [
        ([], "INVALID_ARGUMENT", "begin with its header"),
        ([data], "INVALID_ARGUMENT", "begin with its header"),
        ([header, header], "INVALID_ARGUMENT", "only one header"),
        ([header, data, data], "INVALID_ARGUMENT", "more bytes than its header"),
        (upload_messages("shift", {}), "INVALID_ARGUMENT", "1 to 10000 files"),
        (upload_messages("shift", second, version=0), "INVALID_ARGUMENT", "positive"),
        (upload_messages("shift", second, version=1), "ALREADY_EXISTS", "version 1"),
        (upload_messages("shift", cut), "INVALID_ARGUMENT", "truncated"),
        (upload_messages("shift", record), "FAILED_PRECONDITION", "has no model.pbtxt"),
        (upload_messages("shift", {"a": bytes(2 * MIB)}), "RESOURCE_EXHAUSTED", "1048576"),
    ]:
        with refused(code, why):
            admin.server.models.Upload(iter(messages), **admin.options)
        assert tree(repository) == before
    assert admin.states() == {1: "READY"}


def test_an_upload_behind_a_pin_is_stored_but_does_not_serve(operate, second):
    admin = operate()
    admin.load(pin={"versions": [1]})
    response = admin.upload("shift", second)
    assert (response.version, response.serving, admin.answering()) == (2, False, 1)
    admin.load(pin={"all": True})
    assert admin.export(version=2) == admin.export() == second != admin.export(version=1)


def test_an_export_fails_if_the_files_have_changed(operate, repository):
    admin = operate()
    write_shift_model(repository / "shift/1", 5)
    with refused("FAILED_PRECONDITION", "has changed since it was loaded"):
        admin.export()


def test_a_large_record_is_streamed_both_ways(operate, tmp_path, rng):
    write_safetensors(tmp_path / "in/a.safetensors", {"w": rng.random(12 * MIB, np.float32)})
    files = files_of(tmp_path / "in")
    admin = operate("--max-request-bytes", "2MiB", "--write-timeout", "2s")
    before = memory(admin.server, "VmHWM")
    admin.upload("large", files)
    assert admin.export("large") == files
    # The model's own 48 MiB, and no second copy.
    assert SANITIZED or memory(admin.server, "VmHWM") - before < 72 * MIB

    stalled = BareCall(admin.server, "/kiln.v1.Models/Export", *bearer(ADMIN_TOKEN))
    stalled.send(framed(models_pb2.ExportRequest(model="large")), last=True)
    stalled.await_end()
    stalled.close()
    eventually(
        lambda: admin.server.metric("kiln_requests_total", method="Export", code="CANCELLED")
    )
