"""What `kiln pull` fetches, what it refuses, and what it prints."""

import os
import pty
import select
from pathlib import Path

import pytest
from kiln_testing.mock_hub import Answer, etag, refusal
from kiln_testing.operating import files_of, tree
from kiln_testing.programs import assert_failed, kiln, succeeded
from kiln_testing.pulling import (
    CLUTTER,
    CONFIG,
    FOLDER,
    ID,
    IMAGE_CONFIG,
    PLAIN,
    SENTENCES,
    TOKENIZER,
    WEIGHTS,
    as_json,
    modules,
    pull,
)

SHARDS = {"a": "model-1 of 2.safetensors", "b": "model-2 of 2.safetensors"}
SHARDED = {name: name.encode() for name in SHARDS.values()}
SHARDED["model.safetensors.index.json"] = as_json({"weight_map": SHARDS})
PROCESSORS = {"preprocessor_config.json": b'{"f": 6}', "processor_config.json": b'{"g": 7}'}
BYTE_PAIRS = {"vocab.json": b"{}", "merges.txt": b"a b"}
CLIP = {"config.json": as_json({"model_type": "clip", "text_config": {}, "vision_config": {}})}
CLIP |= {WEIGHTS: b"w"} | PROCESSORS
LAYOUTS = {
    "plain": (PLAIN, {"vocab.txt": b"a copy of tokenizer.json"} | SHARDED),
    "sentences": (SENTENCES, {}),
    "shards": ({"config.json": CONFIG} | SHARDED, {"model-9.safetensors": b"stale"}),
    "vocabulary": ({"config.json": CONFIG, WEIGHTS: b"w", "vocab.txt": b"a\nb\n"}, {}),
    "merges": ({"config.json": CONFIG, WEIGHTS: b"w"} | BYTE_PAIRS, {}),
    "pieces": ({"config.json": CONFIG, WEIGHTS: b"w", "spm.model": b"pieces"}, {}),
    "pieces and json": (PLAIN, {"spm.model": b"pieces"}),
    "template": (PLAIN | {"chat_template.jinja": b"{{ messages }}"}, {}),
    "images": ({"config.json": IMAGE_CONFIG, WEIGHTS: b"w"} | PROCESSORS, BYTE_PAIRS),
    "clip": (CLIP | BYTE_PAIRS, {"open_clip_model.safetensors": b"the same weights"}),
    "clip module": (
        {f"0_CLIPModel/{name}": content for name, content in (CLIP | TOKENIZER).items()}
        | {"modules.json": modules(_0_CLIPModel="CLIPModel")},
        {f"0_CLIPModel/{name}": b"a copy" for name in (*BYTE_PAIRS, "pytorch_model.bin")},
    ),
    "splade": (
        PLAIN
        | {"modules.json": modules(_="MLMTransformer", _1_SpladePooling="SpladePooling")}
        | {"1_SpladePooling/config.json": b"{}", "sentence_bert_config.json": b'{"d": 4}'},
        {},
    ),
    "older": (
        {f"0_Transformer/{name}": content for name, content in PLAIN.items()}
        | {"modules.json": modules(_0_Transformer="Transformer", _2_Dense="Dense")}
        | {"2_Dense/config.json": b"{}", f"2_Dense/{WEIGHTS}": b"dense"},
        {"2_Dense/pytorch_model.bin": b"a pickle", "0_Transformer/pytorch_model.bin": b"too"},
    ),
    "manifest": (
        {
            "model.pbtxt": b'format: 1 record: "m.bpk" example: "e.safetensors" '
            b'part { record: "head/h.bpk" } text { tokenizer: "words" }',
            **{name: name.encode() for name in ("m.bpk", "e.safetensors", "head/h.bpk")},
            **{f"words/{name}": content for name, content in TOKENIZER.items()},
        },
        PLAIN,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_needed_files_are_fetched(hub, cache, layout):
    needed, others = LAYOUTS[layout]
    commit = hub.publish(ID, needed | others | CLUTTER)
    snapshot = pull()
    assert snapshot == cache / FOLDER / "snapshots" / commit
    assert files_of(snapshot) == needed
    assert sorted(hub.downloads()) == sorted(needed)
    assert (cache / FOLDER / "refs/main").read_text() == commit
    for name, content in needed.items():
        up = "../" * (2 + name.count("/"))
        assert str((snapshot / name).readlink()) == f"{up}blobs/{etag(name, content)}"
    assert pull(env={"HF_HUB_OFFLINE": "yes"}) == snapshot


def test_a_revision_is_a_branch_or_a_commit(hub, cache):
    hub.publish(ID, PLAIN)
    commit = hub.publish(ID, PLAIN | {WEIGHTS: b"proposed"}, "refs/pr/1")
    paths = succeeded(kiln("pull", ID, f"{ID}@refs/pr/1")).splitlines()
    assert [Path(path, WEIGHTS).read_bytes() for path in paths] == [PLAIN[WEIGHTS], b"proposed"]
    assert (cache / FOLDER / "refs/refs/pr/1").read_text() == commit
    assert hub.downloads().count("config.json") == 1
    hub.requests.clear()
    assert pull(f"{ID}@{commit}") == Path(paths[1])
    assert not hub.requests


@pytest.mark.parametrize(
    "files, words",
    [
        (PLAIN | {"config.json": as_json({"model_type": "kiln9"})}, 'architecture "kiln9"'),
        ({"config.json": CONFIG, "pytorch_model.bin": b"p"}, "its weights are a pickle"),
        ({"config.json": CONFIG}, 'no file "model.safetensors"'),
        ({WEIGHTS: b"w"}, "neither config.json"),
        (PLAIN | {"modules.json": modules(_="StaticEmbedding")}, "StaticEmbedding"),
        (PLAIN | {"model.pbtxt": b'record: "../../refs/main"'}, 'no file "../../refs/main"'),
    ],
)
def test_a_model_that_cannot_load_is_refused_before_its_weights(hub, files, words):
    hub.publish(ID, files)
    assert_failed(kiln("pull", ID), ID, words)
    assert not {WEIGHTS, "pytorch_model.bin"} & set(hub.downloads())


def test_an_error_says_what_to_do(hub):
    hub.publish(ID, PLAIN)
    assert_failed(kiln("pull", "pottery/slip"), "pottery/slip", "no such model", "set HF_TOKEN")
    assert_failed(kiln("pull", f"{ID}@v9"), 'no revision "v9"')
    assert_failed(kiln("pull", ID, env={"HF_HUB_OFFLINE": "1"}), "not in the cache", "kiln pull")
    assert_failed(kiln("pull", ID, env={"HF_ENDPOINT": "ftp://x"}), "HF_ENDPOINT")
    gated = refusal(401, "GatedRepo")
    hub.fault = lambda request, answer: gated if "/resolve/" in request.target else None
    assert_failed(kiln("pull", ID), "gated", f"{hub.url}/{ID}", "HF_TOKEN")
    hub.fault = lambda request, answer: Answer(body=b"<html>Log in to this network</html>")
    assert_failed(kiln("pull", ID), "names no commit")


@pytest.mark.parametrize("text", ["a/b/c", "../b", "a--b/c", "a/b@", "a/b@../../x", "a b", "@v1"])
def test_a_bad_id_sends_no_request(hub, cache, text):
    assert_failed(kiln("pull", text))
    assert not hub.requests and not cache.exists()


def test_a_terminal_shows_a_bar_and_a_pipe_does_not(hub):
    hub.publish(ID, PLAIN)
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        pull(stderr=terminal)
        shown = b""
        while select.select([screen], [], [], 0.2)[0]:
            shown += screen.read(4096)
    assert b"% of 1 MB\x1b[K\r" in shown
    hub.publish(ID, PLAIN | {WEIGHTS: bytes(2_000_000)})
    (line,) = kiln("pull", ID).stderr.splitlines()
    assert line.startswith(f"{ID}: downloading 2 MB into ")


def test_a_published_model_is_pulled(tmp_path):
    """From the real Hub, with the developer's proxies. The hash is the one that it publishes."""
    env = dict(os.environ) | {"HF_HUB_CACHE": tmp_path}
    snapshot = pull("sentence-transformers/all-MiniLM-L6-v2", env=env, timeout=600)
    assert tree(snapshot) == [
        *("1_Pooling", "1_Pooling/config.json", "config.json", "config_sentence_transformers.json"),
        *(WEIGHTS, "modules.json", "sentence_bert_config.json", "special_tokens_map.json"),
        *TOKENIZER,
    ]
    published = "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"
    assert etag(WEIGHTS, (snapshot / WEIGHTS).read_bytes()) == published
