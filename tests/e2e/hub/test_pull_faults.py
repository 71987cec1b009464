"""What `kiln pull` does when the Hub is busy, breaks off, or sends what it should not."""

import json
from pathlib import Path

import pytest
from kiln_testing.mock_hub import Answer, etag
from kiln_testing.operating import files_of, tree
from kiln_testing.programs import assert_failed, kiln, succeeded
from kiln_testing.pulling import FOLDER, ID, PLAIN, WEIGHTS, as_json, for_weights, pull


def assert_refused(finished, *parts):
    """The error is the last line, after any about progress."""
    assert (finished.returncode, finished.stdout) == (1, ""), finished
    for part in parts:
        assert part in finished.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
@pytest.mark.parametrize(
    "spoil, words",
    [(lambda body: b"?" + body[1:], "hash"), (lambda body: body + b"?", "more came")],
)
def test_wrong_content_is_never_stored(hub, cache, name, spoil, words):
    hub.publish(ID, PLAIN)
    hub.fault = lambda request, answer: (
        Answer(body=spoil(answer.body)) if request.target.endswith(name) else None
    )
    assert_refused(kiln("pull", ID), name, words, "DATA_LOSS")
    assert not [path for path in tree(cache / FOLDER) if etag(name, PLAIN[name]) in path]
    assert not (cache / FOLDER / "refs").exists()
    assert_failed(kiln("pull", ID, env={"HF_HUB_OFFLINE": "1"}), "not in the cache")


@pytest.mark.parametrize("has_length", [True, False])
def test_a_body_that_breaks_off_is_continued(hub, has_length):
    """It breaks more often than a request is tried, but each try gets further."""
    hub.publish(ID, PLAIN)
    hub.fault = for_weights(lambda a: Answer(a.status, a.body, cut=200_000, has_length=has_length))
    assert files_of(pull()) == PLAIN
    ranges = [each.headers.get("range") for each in hub.requests if WEIGHTS in each.target]
    assert ranges == [None, *(f"bytes={start}-" for start in range(200_000, 1_000_001, 200_000))]


def test_a_body_that_stalls_is_continued(hub):
    hub.publish(ID, PLAIN)
    hub.fault = for_weights(lambda a: Answer(body=a.body, cut=9, gate=hub.gate), times=1)
    assert files_of(pull(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})) == PLAIN


def test_a_file_may_be_larger_than_the_http_librarys_default_limit(hub):
    hub.publish(ID, PLAIN | {WEIGHTS: bytes(101 << 20)})
    assert (pull() / WEIGHTS).stat().st_size == 101 << 20
    assert hub.downloads().count(WEIGHTS) == 1


def test_a_busy_hub_is_asked_again(hub):
    hub.publish(ID, PLAIN)
    faults = {"/revision/": Answer(429, headers={"Retry-After": "1"}), "/tree/": Answer(502)}
    faults[WEIGHTS] = Answer(503, b"busy")
    hub.fault = lambda request, answer: next(
        (faults.pop(part) for part in list(faults) if part in request.target), None
    )
    finished = kiln("pull", ID)
    assert files_of(Path(succeeded(finished).strip())) == PLAIN
    assert not faults and "429; trying again in 1s" in finished.stderr


def test_the_tries_end(hub):
    hub.fault = lambda request, answer: Answer(500)
    assert_refused(kiln("pull", ID), "500", "UNAVAILABLE")
    assert len(hub.requests) == 5


@pytest.mark.parametrize(
    "change, words",
    [
        ({"path": "../../../../escaped"}, "would leave its folder"),
        ({"path": "/escaped"}, "would leave its folder"),
        ({"path": "a/../../escaped"}, "would leave its folder"),
        ({"path": "config.json\0x"}, "would leave its folder"),
        ({"path": 7}, "would leave its folder"),
        ({"oid": "../../../escaped".ljust(40, "0")}, "for its hash"),
        ({"lfs": {"oid": "../../../escaped".ljust(64, "0")}}, "for its hash"),
        ({"lfs": "large"}, "for its hash"),
        ({"size": -1}, "valid size"),
        ({"size": 1 << 49}, "are free"),
        ({"lfs": {"oid": "*" * 64}}, "gated"),
    ],
)
def test_a_hostile_listing_is_refused(hub, tmp_path, change, words):
    hub.publish(ID, PLAIN)

    def spoil(request, answer):
        if "/tree/" in request.target:
            first, *rest = json.loads(answer.body)
            answer.body = as_json([first | change, *rest])

    hub.fault = spoil
    assert_failed(kiln("pull", ID), words)
    assert not hub.downloads()
    assert not [path for path in tree(tmp_path) if "escaped" in path]


def test_a_hostile_commit_is_refused(hub, cache):
    hub.fault = lambda request, answer: Answer(body=as_json({"sha": "../" * 13 + "x"}))
    assert_failed(kiln("pull", ID), "names no commit")
    assert not cache.exists()
