"""A repository that a release wrote loads, gives the same answers, and resumes its training."""

import pytest
from kiln_testing import released
from kiln_testing.operating import files_of
from kiln_testing.programs import BIN, succeeded
from kiln_testing.reference import assert_close
from kiln_testing.sdk import kiln_client

# Another CPU rounds otherwise.
TOLERANCE = 1e-4


@pytest.fixture(params=released.releases(), ids=str)
def release(request):
    return request.param


@pytest.fixture
def server(release, tmp_path):
    with release.serving(BIN, tmp_path) as started:
        yield started


@pytest.fixture
def admin(server):
    with released.admin_client(kiln_client, server) as client:
        yield client


def assert_same(actual, expected, what):
    for name, array in expected.items():
        try:
            assert_close(actual[name], array, TOLERANCE)
        except AssertionError as error:
            error.add_note(f"in {name} of {what}")
            raise


def test_the_same_versions_serve_and_no_file_is_changed(release, admin, tmp_path):
    summaries = admin.models()
    assert [(each.name, each.error) for each in summaries if each.error] == []
    serving = [(each.name, each.version) for each in summaries if each.state == "READY"]
    assert serving == [(name, model["version"]) for name, model in release.facts("models").items()]
    for file in release.folder.glob("repository/*/*/*"):
        copy = tmp_path / "models" / file.relative_to(release.folder / "repository")
        assert copy.read_bytes() == file.read_bytes()


def test_the_answers_are_the_same(release, admin):
    compared = 0
    for name, model in release.facts("models").items():
        if model["shapes"]:
            outputs = admin.infer(name, release.arrays("answers", f"{name}/inputs"))
            assert {each: list(array.shape) for each, array in outputs.items()} == model["shapes"]
            expected = release.arrays("answers", f"{name}/outputs")
            assert_same(outputs, expected, name)
            compared += len(expected)
    assert compared >= 10


def test_the_pin_holds_back_a_version_that_still_loads(release, admin):
    inputs = release.arrays("answers", "uploaded/inputs")
    assert admin.infer("uploaded", inputs).version == 1
    admin.load("uploaded", pin="newest")
    assert admin.infer("uploaded", inputs).version == 2


@pytest.mark.parametrize("model", ["tuned", "bare"])
def test_a_published_run_goes_on_as_it_did_without_a_break(release, admin, model):
    expected = release.arrays("steps", f"{model}/outputs")
    with admin.train(model) as tuning:
        assert (tuning.base_version, tuning.step) == (2, 3)
        actual = released.take_steps(tuning, release.arrays("steps", f"{model}/inputs"))
        assert actual.keys() == expected.keys()
        assert_same(actual, expected, model)
        published = tuning.publish()
    assert (published.version, published.step, published.serving) == (3, 6, True)


@pytest.mark.parametrize("version", ["digits/1", "sentences/1", "tagger/1", "tuned/2"])
def test_a_backup_of_a_version_can_be_uploaded(release, server, admin, tmp_path, version):
    folder = release.folder / "repository" / version
    succeeded(server.kiln("upload", "restored", folder, "--token-file", tmp_path / "admin.token"))
    assert files_of(tmp_path / "models/restored/1") == files_of(folder)
    name = folder.parent.name
    outputs = admin.infer("restored", release.arrays("answers", f"{name}/inputs"))
    assert_same(outputs, release.arrays("answers", f"{name}/outputs"), name)
