"""The Hub's cache: where it is, how `kiln pull` mends it, and how it is shared."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from kiln_testing.cases import MODELS, TEXT_MODELS
from kiln_testing.mock_hub import Answer
from kiln_testing.operating import files_of
from kiln_testing.programs import (
    BIN,
    PATIENCE,
    assert_failed,
    environment,
    eventually,
    kiln,
    run,
    succeeded,
)
from kiln_testing.protocol import ROOT
from kiln_testing.pulling import (
    CLUTTER,
    FOLDER,
    ID,
    IMAGE_CONFIG,
    PLAIN,
    SENTENCES,
    TOKENIZER,
    WEIGHTS,
    for_weights,
    pull,
)

PYTHON = ROOT / ".deps/clients/bin/python"


def partial_blobs(cache):
    return list(cache.glob("*/blobs/*.incomplete"))


@contextlib.contextmanager
def pulling(**options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([BIN / "kiln", "pull", ID], env=environment(), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def kill_a_pull(hub, cache, after):
    hub.stall(WEIGHTS, after)
    before = sum(blob.stat().st_size for blob in partial_blobs(cache))

    def has_come():
        with contextlib.suppress(FileNotFoundError):
            return any(blob.stat().st_size == before + after for blob in partial_blobs(cache))

    with pulling():
        eventually(has_come)
    hub.fault = lambda request, answer: None


@pytest.mark.parametrize(
    "variables, place",
    [
        ({"HF_HUB_CACHE": "~/own"}, "own"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_the_variables_place_the_cache(hub, tmp_path, variables, place):
    hub.publish(ID, PLAIN)
    assert pull(env=variables | {"HOME": tmp_path}).parents[2] == tmp_path / place


def test_a_killed_pull_is_continued(hub, cache):
    hub.publish(ID, PLAIN)
    for _ in range(3):
        kill_a_pull(hub, cache, after=100_000)
        assert len(partial_blobs(cache)) == 1
    assert_failed(kiln("pull", ID, env={"HF_HUB_OFFLINE": "1"}), "not in the cache")
    hub.requests.clear()
    assert files_of(pull()) == PLAIN
    assert [r.headers["range"] for r in hub.requests if WEIGHTS in r.target] == ["bytes=300000-"]
    assert not partial_blobs(cache)


@pytest.mark.parametrize("trouble", ["damaged", "no ranges", "replaced"])
def test_what_a_killed_pull_left_may_be_of_no_use(hub, cache, trouble):
    files = PLAIN
    hub.publish(ID, files)
    kill_a_pull(hub, cache, after=1000)
    if trouble == "damaged":
        partial_blobs(cache)[0].write_bytes(b"?" * 1000)
    elif trouble == "no ranges":
        hub.fault = for_weights(lambda answer: Answer(body=PLAIN[WEIGHTS]))
    else:
        hub.publish(ID, files := PLAIN | {WEIGHTS: b"newer"})
    assert files_of(pull()) == files
    assert not partial_blobs(cache)


def test_two_pulls_at_once_download_each_file_once(hub, cache):
    hub.publish(ID, SENTENCES)
    hub.stall(WEIGHTS, 1000)
    with pulling() as first:
        eventually(lambda: WEIGHTS in hub.downloads())
        with pulling() as second:
            assert any("waiting for another download" in line for line in second.stderr)
            hub.gate.set()
            (path,) = {each.communicate(timeout=PATIENCE)[0] for each in (first, second)}
            assert first.returncode == second.returncode == 0
    assert files_of(Path(path.strip())) == SENTENCES
    assert sorted(hub.downloads()) == sorted(SENTENCES)


def test_a_damaged_cache_is_mended(hub):
    hub.publish(ID, SENTENCES)
    snapshot = pull()
    (snapshot / WEIGHTS).write_bytes(bytes(len(PLAIN[WEIGHTS])))
    (snapshot / "tokenizer.json").resolve().unlink()
    (snapshot / "modules.json").unlink()
    hub.requests.clear()
    assert files_of(pull()) == SENTENCES
    assert hub.downloads() == [WEIGHTS, "tokenizer.json"]


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("missing", SENTENCES)
def test_part_of_a_snapshot_is_never_taken_for_the_whole(hub, cache, missing, listed):
    commit = hub.publish(ID, SENTENCES)
    snapshot = pull()
    if not listed:
        (cache / FOLDER / f"trees/{commit}.json").unlink()
    offline = {"HF_HUB_OFFLINE": "1"}
    assert pull(env=offline) == snapshot
    (snapshot / missing).unlink()
    assert_failed(kiln("pull", ID, env=offline), "lacks")
    assert files_of(pull(f"{ID}@{commit}")) == SENTENCES


def test_the_cache_stands_in_for_a_hub_that_is_down(hub):
    commit = hub.publish(ID, PLAIN)
    snapshot = pull()
    hub.fault = lambda request, answer: Answer(503)
    finished = kiln("pull", ID)
    assert succeeded(finished) == f"{snapshot}\n"
    assert f"using the cached commit {commit}" in finished.stderr


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path):
    hub.publish(ID, PLAIN)
    (tmp_path / "file").touch()
    assert_failed(kiln("pull", ID, env={"HF_HOME": tmp_path / "file"}), "cannot write", "HF_HOME")


def with_huggingface_hub(program, **options):
    assert PYTHON.exists(), "./dev test installs the clients"
    return succeeded(run(PYTHON, "-c", f"from huggingface_hub import *\n{program}", **options))


def test_huggingface_hub_uses_what_kiln_cached(hub):
    hub.publish(ID, SENTENCES | CLUTTER)
    snapshot = pull()
    hub.requests.clear()
    printed = with_huggingface_hub(f"""
scan = scan_cache_dir()
print(len(scan.warnings), *((repo.repo_id, repo.nb_files, *repo.refs) for repo in scan.repos))
print(snapshot_download("{ID}", allow_patterns={list(SENTENCES)}, local_files_only=True))
print(snapshot_download("{ID}"))""")
    assert printed.splitlines() == [f"0 {(ID, len(SENTENCES), 'main')}", *[str(snapshot)] * 2]
    assert set(hub.downloads()) == set(CLUTTER)
    assert not [request for request in hub.requests if "/tree/" in request.target]


def test_kiln_uses_what_huggingface_hub_cached(hub):
    """One model is fetched whole, and one file by file, as transformers does."""
    whole, by_file = files_of(TEXT_MODELS / "embedder"), files_of(MODELS / "hub/bert_classifier")
    hub.publish(ID, whole)
    hub.publish("pottery/slip", by_file)
    probed = ["config.json", WEIGHTS, "modules.json", "vocab.txt", *TOKENIZER]
    probed += ["added_tokens.json", "special_tokens_map.json"]
    printed = with_huggingface_hub(f"""
from huggingface_hub import errors
print(snapshot_download("{ID}"))
for name in {probed}:
    try:
        path = hf_hub_download("pottery/slip", name)
    except errors.EntryNotFoundError:
        pass
print(path.rpartition("/")[0])""")
    hub.requests.clear()
    assert succeeded(kiln("pull", ID, "pottery/slip", env={"HF_HUB_OFFLINE": "1"})) == printed
    assert not hub.requests
    assert succeeded(kiln("pull", ID, "pottery/slip")) == printed
    assert not hub.downloads()


@pytest.mark.parametrize(
    "config, own, probed",
    [
        (IMAGE_CONFIG, "preprocessor_config.json", []),
        (IMAGE_CONFIG, "processor_config.json", []),
        (
            PLAIN["config.json"],
            "spm.model",
            [*TOKENIZER, "added_tokens.json", "special_tokens_map.json"],
        ),
    ],
    ids=["image processor", "processor", "pieces"],
)
def test_a_cache_with_no_list_is_whole_once_it_has_what_prepares_inputs(hub, config, own, probed):
    commit = hub.publish(ID, {"config.json": config, WEIGHTS: b"w", own: b"{}"})
    with_huggingface_hub(f"""
from huggingface_hub import errors
for name in {["config.json", WEIGHTS, own, "modules.json", *probed]}:
    try:
        hf_hub_download("{ID}", name)
    except errors.EntryNotFoundError:
        pass""")
    offline = {"HF_HUB_OFFLINE": "1"}
    (pull(env=offline) / own).unlink()
    assert_failed(kiln("pull", ID, env=offline), "does not say whether the model has one")
    assert own in files_of(pull(f"{ID}@{commit}"))
