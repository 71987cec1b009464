"""What `kiln pull` fetches, and what it does when the Hub or the cache is at fault."""

import base64
import contextlib
import json
import os
import pty
import select
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest
from kiln_testing.cases import MODELS, TEXT_MODELS
from kiln_testing.mock_hub import Answer, etag, refusal
from kiln_testing.operating import files_of, tree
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

ID = "pottery/glaze"
FOLDER = "models--pottery--glaze"
TOKEN = "a-token-for-the-mock"
WEIGHTS = "model.safetensors"
PYTHON = ROOT / ".deps/clients/bin/python"


def as_json(value):
    return json.dumps(value).encode()


def modules(**types):
    kinds = [(path.strip("_"), f"sentence_transformers.models.{t}") for path, t in types.items()]
    return as_json([{"path": path, "type": kind} for path, kind in kinds])


CONFIG = as_json({"model_type": "bert", "vocab_size": 8})
TOKENIZER = {"tokenizer.json": b'{"a": 1}', "tokenizer_config.json": b'{"b": 2}'}
PLAIN = {"config.json": CONFIG, WEIGHTS: bytes(range(251)) * 4000} | TOKENIZER
SENTENCES = PLAIN | {
    "modules.json": modules(_="Transformer", _1_Pooling="Pooling", _2_Normalize="Normalize"),
    "1_Pooling/config.json": b'{"c": 3}',
    "sentence_bert_config.json": b'{"d": 4}',
    "config_sentence_transformers.json": b'{"e": 5}',
}
SHARDS = {"a": "model-1 of 2.safetensors", "b": "model-2 of 2.safetensors"}
SHARDED = {name: name.encode() for name in SHARDS.values()}
SHARDED["model.safetensors.index.json"] = as_json({"weight_map": SHARDS})
CLUTTER = {
    name: b"unneeded " + name.encode()
    for name in (
        *(".gitattributes", "README.md", "data_config.json", "pytorch_model.bin", "tf_model.h5"),
        *("onnx/model.onnx", "onnx/config.json", "model.fp16.safetensors", "train_script.py"),
    )
}


def pull(*ids, **options):
    return Path(succeeded(kiln("pull", *(ids or [ID]), **options)).strip())


def assert_refused(finished, *parts):
    """The error is the last line, after any about progress."""
    assert (finished.returncode, finished.stdout) == (1, ""), finished
    for part in parts:
        assert part in finished.stderr.splitlines()[-1]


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


def for_weights(change, times=None):
    """A fault of the requests for the weights: of the first `times`, or of all."""
    count = iter(range(times or 1000))
    return lambda request, answer: (
        change(answer) if WEIGHTS in request.target and next(count, None) is not None else None
    )


LAYOUTS = {
    "plain": (PLAIN, {"vocab.txt": b"a copy of tokenizer.json"} | SHARDED),
    "sentences": (SENTENCES, {}),
    "shards": ({"config.json": CONFIG} | SHARDED, {"model-9.safetensors": b"stale"}),
    "vocabulary": ({"config.json": CONFIG, WEIGHTS: b"w", "vocab.txt": b"a\nb\n"}, {}),
    "merges": (
        {"config.json": CONFIG, WEIGHTS: b"w", "vocab.json": b"{}", "merges.txt": b"a b"},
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


def test_the_token_goes_only_to_the_hubs_own_origin(hub, start_hub, cache):
    """The weights are behind a signed URL on another port, and the rest behind a renaming."""
    cdn = start_hub()
    signature = "?name=a%3B+b%27%2F&Policy=x~y__&empty="
    for each in (hub, cdn):
        each.publish("pottery/renamed", PLAIN)

    def redirect(request, answer):
        if ID in request.target:
            moved = request.target.replace(ID, "pottery/renamed")
            return Answer(307, headers={"Location": moved})
        if request.target.endswith(WEIGHTS):
            return Answer(302, headers={"Location": cdn.url + request.target + signature})
        # The second page of the listing is elsewhere too.
        answer.headers = {k: v.replace(hub.url, cdn.url) for k, v in answer.headers.items()}

    hub.fault, hub.PAGE, cdn.PAGE = redirect, 2, 2
    cache.parent.mkdir()
    (cache.parent / "token").write_text(TOKEN + "\n")
    assert files_of(pull()) == PLAIN
    assert {each.headers.get("authorization") for each in hub.requests} == {f"Bearer {TOKEN}"}
    page, weights = cdn.requests
    assert "/tree/" in page.target and weights.target.endswith(signature)
    assert TOKEN not in repr(cdn.requests)


def test_another_name_for_the_hubs_address_gets_no_token(hub):
    hub.publish(ID, PLAIN)

    def redirect(request, answer):
        if request.headers["host"].startswith("127."):
            return Answer(302, headers={"Location": f"//localhost:{hub.port}{request.target}"})

    hub.fault = redirect
    pull(env={"HF_TOKEN": TOKEN})
    seen = {(r.headers["host"].split(":")[0], "authorization" in r.headers) for r in hub.requests}
    assert seen == {("127.0.0.1", True), ("localhost", False)}


def test_no_error_holds_the_token(hub):
    hub.fault = lambda request, answer: Answer(403, request.headers["authorization"].encode())
    for token in (TOKEN, f"{TOKEN}\r\nX-More: 1"):
        finished = kiln("pull", ID, env={"HF_TOKEN": token})
        assert_failed(finished, "token")
        assert TOKEN not in finished.stderr
    assert len(hub.requests) == 1


def test_redirects_end(hub):
    hub.fault = lambda request, answer: Answer(302, headers={"Location": "again"})
    assert_failed(kiln("pull", ID), "redirects more than")


def test_tls_needs_a_trusted_certificate_and_is_never_left(hub, start_hub, pki, tmp_path):
    secure = start_hub(pki / "new")
    secure.publish(ID, PLAIN)
    env = {"HF_ENDPOINT": secure.url + "/", "HF_TOKEN": TOKEN}
    assert_failed(kiln("pull", ID, env=env), "certificate", "SSL_CERT_FILE")
    env["SSL_CERT_FILE"] = pki / "new/ca.pem"
    misnamed = {"HF_ENDPOINT": f"https://localhost:{secure.port}"}
    assert_failed(kiln("pull", ID, env=env | misnamed), "for another host")
    assert not secure.requests
    assert files_of(pull(env=env)) == PLAIN

    (tmp_path / "ca").mkdir()
    (tmp_path / "ca/new.pem").write_bytes((pki / "new/ca.pem").read_bytes())
    succeeded(run("openssl", "rehash", tmp_path / "ca"))
    env |= {"SSL_CERT_FILE": pki / "old/ca.pem", "SSL_CERT_DIR": tmp_path / "ca"}
    secure.fault = lambda request, answer: Answer(302, headers={"Location": hub.url})
    assert_failed(kiln("pull", "pottery/slip", env=env), "not https")
    assert not hub.requests


def test_a_proxy_of_plain_http_gets_the_whole_url(hub, start_hub):
    proxy = start_hub()
    for each in (hub, proxy):
        each.publish(ID, PLAIN)
    env = {"http_proxy": f"http://me:p%40ss@127.0.0.1:{proxy.port}"}
    assert files_of(pull(env=env)) == PLAIN
    assert not hub.requests
    for request in proxy.requests:
        assert request.target.startswith(hub.url)
        assert base64.b64decode(request.headers["proxy-authorization"][6:]) == b"me:p@ss"
    pull(env=env | {"NO_PROXY": "example.com, 127.0.0.1"})
    assert len(hub.requests) == 1


def test_a_tunnel_keeps_the_token_and_the_proxys_password_apart(hub, start_hub, pki):
    secure, heads = start_hub(pki / "new"), []
    secure.publish(ID, PLAIN)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            with socket.create_connection(("127.0.0.1", secure.port)) as far:
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                with contextlib.suppress(OSError):
                    while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                        other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        env = {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": pki / "new/ca.pem", "HF_TOKEN": TOKEN}
        env["HTTPS_PROXY"] = f"me:pass@127.0.0.1:{proxy.server_address[1]}"
        finished = kiln("pull", ID, env=env)
        proxy.shutdown()
    succeeded(finished)
    assert len(heads) == len(secure.requests)
    for head, request in zip(heads, secure.requests, strict=True):
        assert head.startswith(f"CONNECT 127.0.0.1:{secure.port} ")
        assert "Proxy-Authorization: Basic" in head and TOKEN not in head
        assert "authorization" in request.headers and "proxy-authorization" not in request.headers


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
