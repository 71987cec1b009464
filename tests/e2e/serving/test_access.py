"""Tokens, TLS, their rotation, and the health address."""

import json
import shutil

import grpc
import pytest
from kiln_testing.callers import Feed
from kiln_testing.operating import ADMIN_TOKEN, X, bearer, checked_version
from kiln_testing.pki import tls_flags
from kiln_testing.programs import (
    BIN,
    CHANNEL_OPTIONS,
    PATIENCE,
    assert_failed,
    eventually,
    run,
    succeeded,
)
from kiln_testing.protocol import (
    infer_request,
    inference_pb2,
    models_pb2,
    open_inference_pb2,
    refused,
    training_pb2,
)

TOKEN = "a-callers-own-secret"
REQUEST = infer_request("shift", {"x": X})
HEALTH = "/grpc.health.v1.Health/Check"

METHODS = {
    method.name: f"/{service.full_name}/{method.name}"
    for module in (inference_pb2, models_pb2, open_inference_pb2, training_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
} | {
    "Check": HEALTH,
    "reflection": "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "old reflection": "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}
OPEN = {"Check", "ServerLive", "ServerReady"}
ADMIN = {"Load", "Unload", "Upload", "Export", "RepositoryModelLoad", "RepositoryModelUnload"}
ADMIN |= {"Start", "Step", "Publish", "Get", "Stop"}


def code_of(channel, path, metadata=()):
    """How a call of any kind ends, given one empty message."""
    call = channel.stream_stream(path)(iter([b""]), metadata=metadata, timeout=PATIENCE)
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def turned_away(channel, metadata=()):
    codes = {name: code_of(channel, path, metadata) for name, path in METHODS.items()}
    refusals = ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "UNAVAILABLE")
    return {name: code for name, code in codes.items() if code in refusals}


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


def test_one_check_covers_every_method(operate, token_file):
    server = operate("--token-file", token_file, "--log-requests", "all").server
    closed = dict.fromkeys(METHODS.keys() - OPEN, "UNAUTHENTICATED")
    wrong = [bearer(token) for token in ("", TOKEN[:-1], TOKEN + "x", TOKEN.upper())]
    for metadata in [[], [("authorization", TOKEN)], *wrong]:
        assert turned_away(server.channel, metadata) == closed
    assert turned_away(server.channel, bearer(TOKEN)) == dict.fromkeys(ADMIN, "PERMISSION_DENIED")
    assert turned_away(server.channel, bearer(ADMIN_TOKEN)) == {}
    assert code_of(server.channel, "/kiln.v1.Models/Other", bearer(ADMIN_TOKEN)) == "UNIMPLEMENTED"
    assert server.metric("kiln_refusals_total", reason="unauthenticated") == 6 * len(closed)
    scraped = server.scrape()
    server.stop()
    assert "own-secre" not in (server.log + scraped).lower()


def test_an_admin_token_alone_leaves_inference_open(operate):
    assert turned_away(operate().server.channel) == dict.fromkeys(ADMIN, "UNAUTHENTICATED")


def test_admin_calls_are_off_without_an_admin_token(server):
    for metadata in ([], bearer(""), bearer(ADMIN_TOKEN)):
        assert turned_away(server.channel, metadata) == dict.fromkeys(ADMIN, "PERMISSION_DENIED")
    with refused("PERMISSION_DENIED", "--admin-token-file"):
        server.models.Load(models_pb2.LoadRequest(model="layer_norm"))


def test_a_caller_without_a_token_is_refused_before_it_has_sent_a_body(serve, token_file):
    server = serve("--token-file", token_file)
    for name in ("Infer", "Describe", "ModelInfer"):
        with refused("UNAUTHENTICATED", "authorization: Bearer"):
            server.channel.stream_unary(METHODS[name])(Feed(), timeout=PATIENCE)


def test_tokens_rotate_and_a_bad_file_keeps_the_old_ones(serve, token_file):
    server = serve("--token-file", token_file)

    def accepted():
        tokens = (TOKEN, "next", "")
        return [t for t in tokens if code_of(server.channel, METHODS["List"], bearer(t)) == "OK"]

    token_file.write_text(f"{TOKEN}\r\nnext\r\n")
    eventually(lambda: accepted() == [TOKEN, "next"])
    token_file.write_text("next")
    eventually(lambda: accepted() == ["next"])
    token_file.unlink()
    server.wait_for_log("--token-file.*No such file.*keeping the old one")
    assert accepted() == ["next"]


@pytest.fixture
def live(pki, tmp_path):
    """The folder that the server reads, at first a copy of old/."""
    return shutil.copytree(pki / "old", tmp_path / "live")


def credentials(trusted, identity=None):
    own = [(identity / f"client.{kind}").read_bytes() for kind in ("key", "pem") if identity]
    return grpc.ssl_channel_credentials((trusted / "ca.pem").read_bytes(), *own)


def connects(server, offered):
    with server.open_channel(offered) as channel:
        return code_of(channel, HEALTH) == "OK"


def test_certificates_rotate_without_a_restart(operate, pki, live):
    old, new = credentials(pki / "old"), credentials(pki / "new")
    admin = operate(*tls_flags(live), credentials=old)
    server = admin.server
    assert admin.answering() == 1
    assert [connects(server, offered) for offered in (old, new, None)] == [True, False, False]

    shutil.copy(pki / "new/server.key", live)
    server.wait_for_log("is not the key of --tls-cert-file; keeping the old one")
    assert connects(server, old)
    chain = (pki / "new/server.pem").read_text() + (pki / "new/ca.pem").read_text()
    (live / "server.pem").write_text(chain[:-200])
    server.wait_for_log("the TLS files: .*keeping the old one")
    assert connects(server, old)
    shutil.copy(pki / "new/server.pem", live)
    eventually(lambda: connects(server, new))
    assert not connects(server, old)
    assert admin.answering() == 1


def test_mutual_tls_needs_a_certificate_of_the_current_authority(operate, pki, live, token_file):
    old, new, nobody = (credentials(pki / "old", own) for own in (pki / "old", pki / "new", None))
    server = operate(*tls_flags(live, True), "--token-file", token_file, credentials=old).server
    assert [connects(server, offered) for offered in (old, new, nobody)] == [True, False, False]
    with refused("UNAUTHENTICATED"):
        server.inference.Infer(REQUEST)
    assert checked_version(server.inference.Infer(REQUEST, metadata=bearer(TOKEN))) == 1

    shutil.copy(pki / "new/ca.pem", live)
    eventually(lambda: connects(server, new))
    assert not connects(server, old)
    (live / "ca.pem").write_text("")
    server.wait_for_log("--tls-client-ca-file does not hold a certificate")
    assert [connects(server, offered) for offered in (old, new, nobody)] == [False, True, False]


def test_the_health_address_serves_health_alone_in_plaintext(operate, live, token_file):
    flags = ["--health-address", "127.0.0.1:0", "--token-file", token_file, "--shutdown-delay=1h"]
    server = operate(*flags, *tls_flags(live, True), credentials=credentials(live, live)).server
    with grpc.insecure_channel(server.health_address, CHANNEL_OPTIONS) as channel:
        # Nor does it tell a right token from a wrong one.
        for metadata in ([], bearer(ADMIN_TOKEN)):
            others = dict.fromkeys(METHODS.keys() - {"Check"}, "UNIMPLEMENTED")
            assert turned_away(channel, metadata) == others
        server.channel.close()
        server.channel = channel
        assert server.health() == "SERVING"
        server.process.terminate()
        eventually(lambda: server.health() == "NOT_SERVING")
        assert server.health("liveness") == "SERVING"


def test_grpcurl_works_through_tls_and_a_token(operate, live, token_file):
    server = operate(*tls_flags(live), "--token-file", token_file).server
    options = ["-cacert", live / "ca.pem", "-H", f"authorization: Bearer {TOKEN}"]
    listed = succeeded(run("grpcurl", *options, server.address, "kiln.v1.Models/List"))
    assert json.loads(listed)["models"][0]["name"] == "shift"


@pytest.mark.parametrize(
    ("flag", "file", "why"),
    [
        ("--token-file", "missing", "No such file"),
        ("--admin-token-file", "empty", "is empty"),
        ("--token-file", "server.key", "one line of printable ASCII"),
        ("--tls-cert-file", "server.key", "does not hold a certificate"),
        ("--tls-key-file", "server.pem", "does not hold an unencrypted key"),
        ("--tls-key-file", "client.key", "is not the key"),
        ("--tls-client-ca-file", "empty", "does not hold a certificate"),
    ],
)
def test_it_does_not_start_with_a_bad_secret(live, flag, file, why):
    (live / "empty").write_text("\n")
    flags = ["--address=127.0.0.1:0", "--metrics-address", "", *tls_flags(live), flag, live / file]
    assert_failed(run(BIN / "kiln-server", *flags), flag, why)


@pytest.mark.parametrize("flag", ["--token-file", "--tls-client-ca-file"])
def test_an_empty_path_does_not_quietly_leave_the_server_open(live, flag):
    """As from an unset variable in a script."""
    flags = ["--address=127.0.0.1:0", "--metrics-address", "", *tls_flags(live), flag, ""]
    assert_failed(run(BIN / "kiln-server", *flags, timeout=10), flag, "empty")


@pytest.mark.parametrize("name", ["KILN_TOKEN_FILE", "KILN_TLS_CERT_FILE"])
def test_nor_does_an_empty_variable(name):
    flags = ["--address=127.0.0.1:0", "--metrics-address", ""]
    assert_failed(run(BIN / "kiln-server", *flags, env={name: ""}, timeout=10), name, "empty")


@pytest.mark.parametrize(
    "name", sorted(set(METHODS) - ADMIN - {"Check", "reflection", "old reflection"})
)
def test_a_body_of_unknown_fields_is_refused_unparsed(serve, name):
    """Parsed, it would take many times its size."""
    channel = serve().open_channel()
    call = channel.stream_stream(METHODS[name])(iter([b"\x78\x00" * 200_000]), timeout=PATIENCE)
    if "Stream" in name:
        assert b"at most 262144 bytes" in next(call)
    else:
        with refused("RESOURCE_EXHAUSTED", "at most 262144 bytes"):
            list(call)
