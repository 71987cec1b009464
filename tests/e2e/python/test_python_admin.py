"""The Python client's admin calls, credentials and choice of replica, against real servers."""

import asyncio
import shutil

import numpy as np
import pytest
from kiln_testing.operating import ADMIN_TOKEN, X, files_of, tree
from kiln_testing.pki import tls_flags
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.reference import assert_close, layer_norm, write_shift_model
from kiln_testing.sdk import kiln_client as kc


def admin_of(address, kind=kc.Client):
    return kind(address, token=ADMIN_TOKEN + "\n", timeout=PATIENCE)


@pytest.fixture
def client(operate):
    with admin_of(operate().server.address) as made:
        yield made


def states(models):
    return {model.version: model.state for model in models}


def test_a_model_is_uploaded_pinned_exported_and_unloaded(client, tmp_path):
    folder = write_shift_model(tmp_path / "new", 2)
    (folder / "notes").write_bytes(bytes(range(256)) * 10_000)
    (folder / "empty").touch()
    sent, received = [], []
    assert client.upload("shift", folder, progress=lambda *now: sent.append(now)).version == 2
    assert_close(client.infer("shift", X)["y"], layer_norm(X) + 2)
    assert len(sent) > 3 and sent[-1] == (sum(map(len, files_of(folder).values())),) * 2

    out = client.export("shift", tmp_path / "a/b", progress=lambda *now: received.append(now))
    assert out.version == 2 and received[-1][0] == received[-1][1]
    assert sorted(out.files) == sorted((tmp_path / "a/b").iterdir())
    assert files_of(tmp_path / "a/b").items() <= files_of(folder).items()
    assert {"model.pbtxt", "model.safetensors"} <= files_of(tmp_path / "a/b").keys()
    with pytest.raises(kc.AlreadyExistsError, match="exists already"):
        client.export("shift", tmp_path / "a/b")

    assert states(client.load("shift", pin="all")) == {1: "READY", 2: "READY"}
    assert states(client.load("shift", pin=1))[1] == "READY"
    assert client.upload("shift", folder.glob("model.*"), version=7) == kc.Uploaded(7, False)
    assert states(client.load("shift", pin="newest"))[7] == "READY"
    client.unload("shift")
    assert set(states(client.models()).values()) == {"UNLOADED"}


def test_describe(client):
    model = client.describe("shift")
    assert model.inputs == {"x": kc.TensorInfo(np.dtype(np.float32), (-1, 4), ())}
    assert (model.summary.name, model.summary.has_graph, model.weights) == ("shift", True, {})


def test_a_failed_upload_has_its_cause_and_stores_nothing(client, repository, tmp_path):
    folder, before = write_shift_model(tmp_path / "new", 2), tree(repository)

    def interrupt(sent, total):
        if sent == total:
            raise RuntimeError("enough")

    with pytest.raises(RuntimeError, match="enough"):
        client.upload("shift", folder, progress=interrupt)
    with pytest.raises(FileNotFoundError):
        client.upload("shift", tmp_path / "absent")
    # Its size is 0, and yet it has content.
    with pytest.raises(kc.AbortedError, match="changed while"):
        client.upload("shift", [folder, "/proc/self/status"])
    with pytest.raises(kc.AlreadyExistsError):
        client.upload("shift", folder, version=1)
    eventually(lambda: tree(repository) == before)


def test_tokens(operate, tmp_path):
    (tmp_path / "token").write_text("caller")
    address = operate("--token-file", tmp_path / "token").server.address
    with kc.Client(address) as nobody, pytest.raises(kc.UnauthenticatedError):
        nobody.layer_norm(X)
    with kc.Client(address, token="caller") as caller:
        caller.layer_norm(X)
        with pytest.raises(kc.PermissionDeniedError):
            caller.upload("shift", write_shift_model(tmp_path / "new", 2))
        with pytest.raises(kc.PermissionDeniedError):
            caller.export("shift", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_mutual_tls(serve, pki):
    ours = pki / "old"
    address = serve(*tls_flags(ours, mutual=True)).address
    identity = {"certificate": str(ours / "client.pem"), "key": (ours / "client.key").read_bytes()}
    tls = kc.Tls(ours / "ca.pem", **identity)
    assert "PRIVATE" not in repr(tls)
    with kc.Client(address, tls=tls) as client:
        assert_close(client.layer_norm(X), layer_norm(X))

    async def call():
        async with kc.AsyncClient(address, tls=tls) as client:
            return await client.layer_norm(X)

    assert_close(asyncio.run(call()), layer_norm(X))
    strangers = [kc.Tls(ours / "ca.pem"), kc.Tls(pki / "new/ca.pem", **identity)]
    for wrong in [False, True, *strangers, kc.Tls(ours / "ca.pem", server_name="b", **identity)]:
        with kc.Client(address, tls=wrong) as client:
            assert not client.ready()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"address": bad}, "HOST:PORT") for bad in ("", "9000", ":9000", "http://127.0.0.1:1")),
        *(({"token": bad}, "token") for bad in ("", "a\nb", "é")),
        ({"tls": kc.Tls(b"junk")}, "PEM"),
        ({"tls": kc.Tls(key=b"k")}, "together"),
    ],
)
def test_what_could_never_work_is_refused_at_once(arguments, message):
    with pytest.raises(kc.InvalidArgumentError, match=message):
        kc.Client(**{"address": "unix:never-called"} | arguments)


def test_calls_are_spread_but_admin_calls_stay_on_one_replica(operate, repository, tmp_path):
    copies = [shutil.copytree(repository, tmp_path / name) for name in "bc"]
    token = ["--admin-token-file", tmp_path / "admin.token"]
    first = operate().server
    servers = [first, *(type(first)("--models", each, *token).connect() for each in copies)]
    try:
        servers.sort(key=lambda server: server.address)
        with admin_of("ipv4:" + ",".join(server.address for server in servers[::-1])) as client:

            def counts(method):
                return [each.metric("kiln_requests_total", method=method) for each in servers]

            eventually(lambda: client.infer("shift", x=X) and all(counts("Infer")))
            for _ in range(30):
                client.layer_norm(X)
                client.load("shift")
            assert (counts("Execute"), counts("Load")) == ([10, 10, 10], [30, 0, 0])

            gone = servers.pop(0)
            gone.process.kill()
            gone.wait()
            for _ in range(10):
                client.layer_norm(X)
                client.load("shift")
            assert (sum(counts("Execute")), counts("Load")) == (30, [10, 0])
    finally:
        for server in servers:
            server.stop()


def test_a_replica_that_is_not_ready_is_the_last_resort(serve, repository):
    (repository / "broken").mkdir()
    (repository / "broken/model.mpk").write_text("junk")
    unready, ready = serve("--models", repository), serve()
    with kc.Client(f"ipv4:{unready.address},{ready.address}") as client:
        for _ in range(10):
            client.layer_norm(X)
        assert unready.metric("kiln_requests_total", method="Execute") == 0
        ready.process.kill()
        ready.wait()
        assert client.infer("shift", x=X).version == 1
        assert not client.ready()


def test_a_server_that_starts_late_can_be_waited_for(serve, tmp_path):
    address = f"unix:{tmp_path}/socket"

    async def calls():
        async with kc.AsyncClient(address, timeout=PATIENCE) as client:
            with pytest.raises(kc.UnavailableError):
                await client.layer_norm(X)
            with pytest.raises(kc.DeadlineExceededError):
                await client.layer_norm(X, wait_for_ready=True, timeout=0.05)
            assert not await client.ready(wait_for_ready=True, timeout=0.05)
            return await asyncio.gather(
                client.ready(wait_for_ready=True),
                client.layer_norm(X, wait_for_ready=True),
                asyncio.to_thread(serve, "--address", address),
            )

    ready, y, _ = asyncio.run(calls())
    assert ready
    assert_close(y, layer_norm(X))
