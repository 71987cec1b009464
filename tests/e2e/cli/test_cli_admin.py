"""kiln load, unload, upload and export, and the command's tokens and TLS."""

import json
import shutil

import numpy as np
import pytest
from kiln_testing.operating import files_of
from kiln_testing.programs import EXAMPLES, assert_failed, run, succeeded
from kiln_testing.protocol import infer_request, outputs_of, refused
from kiln_testing.reference import assert_close, layer_norm, write_safetensors, write_shift_model

X = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2


@pytest.fixture
def repository(tmp_path):
    write_shift_model(tmp_path / "models/shift/1", 1)
    return tmp_path / "models"


@pytest.fixture
def token(tmp_path):
    (tmp_path / "admin.token").write_text("the-admins-own-secret\n")
    return tmp_path / "admin.token"


@pytest.fixture
def managed(serve, repository, token):
    return serve("--models", repository, "--admin-token-file", token)


@pytest.fixture
def admin(managed, token):
    return lambda *arguments, **options: managed.kiln(*arguments, "--token-file", token, **options)


def assert_answers(server, version):
    """Each version in these tests adds its own number."""
    response = server.inference.Infer(infer_request("shift", {"x": X}))
    assert response.version == version
    assert_close(outputs_of(response)["y"], layer_norm(X) + version)


def states(finished):
    return {model["version"]: model["state"] for model in json.loads(succeeded(finished))["models"]}


def serving(finished):
    return [version for version, state in states(finished).items() if state == "READY"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_load_takes_up_a_new_version(managed, admin, repository):
    write_shift_model(repository / "shift/2", 2)
    assert_answers(managed, 1)
    rows = [line.split()[:3] for line in succeeded(admin("load", "shift")).splitlines()]
    assert ["shift", "2", "READY"] in rows
    assert_answers(managed, 2)


def test_a_failed_load_says_why_and_so_does_models(managed, admin, repository):
    record = write_shift_model(repository / "shift/2", 2) / "model.safetensors"
    record.write_bytes(record.read_bytes()[:-9])
    assert_failed(admin("load", "shift"), "version 2", "may be truncated")
    assert_answers(managed, 1)
    assert states(managed.kiln("models", "--json")) == {1: "READY", 2: "FAILED"}
    assert "may be truncated" in succeeded(managed.kiln("models")).splitlines()[2]


def test_a_pin_rolls_back_and_lasts_until_it_is_changed(managed, admin, repository):
    for version in (2, 3):
        write_shift_model(repository / f"shift/{version}", version)
    for pin, versions in {"all": [1, 2, 3], "1,3": [1, 3], "newest": [3], "2": [2]}.items():
        assert serving(admin("load", "shift", "--pin", pin, "--json")) == versions
        assert_answers(managed, versions[-1])
    assert serving(admin("load", "shift", "--json")) == [2]
    assert_failed(admin("load", "shift", "--pin", "7"), "7")
    for bad in ("", "0", "1,", "latest"):
        assert_failed(admin("load", "shift", "--pin", bad), "--pin")
    assert_answers(managed, 2)


def test_unload_lasts_until_the_next_load(managed, admin):
    assert succeeded(admin("unload", "shift")) == "unloaded shift\n"
    assert states(managed.kiln("models", "--json")) == {1: "UNLOADED"}
    assert_failed(managed.kiln("infer", "shift", f"x={X.tolist()}"), '"shift"', "unloaded")
    succeeded(admin("load", "shift"))
    assert_answers(managed, 1)


def test_upload_sends_a_folder_as_the_next_version(managed, admin, repository, tmp_path):
    folder = write_shift_model(tmp_path / "dernière version", 2)
    write_shift_model(folder / "checkpoint", 9)
    files = files_of(folder)
    (folder / ".DS_Store").write_bytes(b"\0")
    assert succeeded(admin("upload", "shift", folder)) == "uploaded shift version 2\n"
    assert_answers(managed, 2)
    assert files_of(repository / "shift/2") == files


def test_upload_warns_of_a_version_that_does_not_serve(managed, admin, tmp_path):
    def upload(version):
        files = write_shift_model(tmp_path / str(version), version).iterdir()
        return admin("upload", "shift", *files, "--model-version", version, "--json")

    newer, older = upload(5), upload(3)
    assert (json.loads(succeeded(newer)), newer.stderr) == ({"version": 5, "serving": True}, "")
    assert json.loads(succeeded(older)) == {"version": 3, "serving": False}
    assert "warning" in older.stderr
    assert_failed(upload(5), "5", "ALREADY_EXISTS")
    assert_answers(managed, 5)


def test_a_failed_upload_says_why_and_stores_nothing(managed, admin, repository, tmp_path):
    broken = write_shift_model(tmp_path / "broken", 2, "format: 1\nnodes {}")
    good = write_shift_model(tmp_path / "good", 2)
    assert_failed(admin("upload", "shift", broken), "model.pbtxt", "line 2")
    assert_failed(admin("upload", "shift", good / "model.pbtxt"), "model.safetensors")
    assert_failed(admin("upload", "shift", good, broken), "model.pbtxt")
    assert_failed(admin("upload", "shift", tmp_path / "absent"), "absent", "No such file")
    assert_failed(admin("upload", "shift", repository / "shift"), "one version")
    assert_failed(admin("upload", "../shift", good), '"../shift"')
    assert [path.name for path in repository.glob("*/*")] == ["1"]
    assert not (tmp_path / "shift").exists()
    assert_answers(managed, 1)


def test_a_large_record_comes_back_byte_for_byte(admin, tmp_path, rng):
    tensors = {"weight": rng.standard_normal((3001, 1000), np.float32)}
    record = write_safetensors(tmp_path / "in/poids réglés.safetensors", tensors)
    succeeded(admin("upload", "large", record))
    printed = succeeded(admin("export", "large", "new/out", cwd=tmp_path))
    assert printed == f"exported large version 1\nnew/out/{record.name}\n"
    assert contents(tmp_path / "new/out") == contents(record.parent)


def test_an_export_can_be_uploaded_as_another_model(managed, admin, server, tmp_path):
    succeeded(admin("upload", "first", EXAMPLES / "layer_norm/1"))
    succeeded(admin("export", "first", "--out", tmp_path / "copy"))
    succeeded(admin("upload", "second", tmp_path / "copy"))
    inputs = {"x": X.reshape(1, 8)}
    assert_close(managed.infer("second", inputs)["y"], server.infer("layer_norm", inputs)["y"], 0)


def test_a_failed_export_leaves_everything_as_it_was(admin, repository, tmp_path):
    out = tmp_path / "out"
    assert_failed(admin("export", "absent", out), '"absent"', "NOT_FOUND")
    assert_failed(admin("export", "shift", out, "--model-version", 4), "version 4")
    assert not out.exists()
    files = contents(write_shift_model(out, 7))
    assert_failed(admin("export", "shift", out), "exists already")
    assert contents(out) == files
    shutil.rmtree(out)
    write_shift_model(repository / "shift/1", 8)
    assert_failed(admin("export", "shift", out), "changed")
    assert not out.exists()


def test_admin_commands_need_the_admin_token(managed, server, repository, token, tmp_path):
    (tmp_path / "wrong.token").write_text("not-the-admins-secret")
    out = tmp_path / "out"
    for command in (["load"], ["unload"], ["upload", repository / "shift/1"], ["export", out]):
        command.insert(1, "shift")
        assert_failed(managed.kiln(*command), "pass --token-file")
        wrong = managed.kiln(*command, "--token-file", tmp_path / "wrong.token")
        assert_failed(wrong, "token")
        assert "secret" not in wrong.stderr
        assert_failed(server.kiln(*command, "--token-file", token), "--admin-token-file")
    assert not out.exists()
    assert_answers(managed, 1)


def test_a_token_comes_from_a_file_as_editors_save_it(serve, token, tmp_path):
    server = serve("--token-file", token)
    with refused("UNAUTHENTICATED"):
        server.execute("layer_norm {}", {"x": X})
    call = ["op", "layer_norm", "x=[1, 2]"]
    assert_failed(server.kiln(*call), "UNAUTHENTICATED", "--token-file")
    succeeded(server.kiln("health"))
    succeeded(server.kiln(*call, env={"KILN_TOKEN_FILE": token}))

    saved = tmp_path / "saved.token"
    saved.write_bytes(token.read_text().replace("\n", " \r\n").encode("utf-8-sig"))
    succeeded(server.kiln(*call, "--token-file", saved))
    for content, part in {
        b"\n": "empty",
        b"a\nb": "one word",
        "a".encode("utf-16"): "UTF-16",
    }.items():
        saved.write_bytes(content)
        assert_failed(server.kiln(*call, "--token-file", saved), part)
    assert_failed(server.kiln(*call, "--token-file", tmp_path / "absent"), "--token-file", "absent")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """NAME.pem and NAME.key of two authorities, and of a server and a client under the first."""
    folder = tmp_path_factory.mktemp("keys")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:kiln.test"]
    for name, extra in {"ca": [], "other": [], "server": signed + names, "client": signed}.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        succeeded(run("openssl", "req", "-x509", *key, *files, *extra, cwd=folder))
    return folder


def test_tls_trusts_only_the_right_server(serve, server, keys):
    secure = serve("--tls-cert-file", "server.pem", "--tls-key-file", "server.key", cwd=keys)

    def models(*flags, **options):
        return secure.kiln("models", *flags, cwd=keys, **options)

    succeeded(models("--tls-ca", "ca.pem"))
    succeeded(models("--tls-ca", "ca.pem", "--tls-server-name", "kiln.test"))
    succeeded(models("--tls", env={"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": keys / "ca.pem"}))
    assert_failed(models(), "pass --tls")
    assert_failed(models("--tls"), "verify")
    assert_failed(models("--tls-ca", "other.pem"), "verify")
    assert_failed(models("--tls-ca", "ca.pem", "--tls-server-name", "other.test"), "other.test")
    assert_failed(models("--tls-ca", "ca.key"), "PEM")
    assert_failed(server.kiln("models", "--tls-ca", keys / "ca.pem"), "does not serve TLS")


def test_mutual_tls_carries_calls_and_transfers(serve, keys, repository, token, tmp_path):
    flags = [
        "--tls-cert-file",
        "server.pem",
        "--tls-key-file",
        "server.key",
        "--tls-client-ca-file",
        "ca.pem",
    ]
    server = serve(*flags, "--models", repository, "--admin-token-file", token, cwd=keys)

    def call(*arguments):
        return server.kiln(*arguments, "--tls-ca", "ca.pem", "--token-file", token, cwd=keys)

    identity = ["--tls-cert", "client.pem", "--tls-key", "client.key"]
    succeeded(call("upload", "shift", write_shift_model(tmp_path / "in", 2), *identity))
    succeeded(call("export", "shift", tmp_path / "out", *identity))
    assert contents(tmp_path / "out") == contents(tmp_path / "in")
    assert_failed(call("models"), "--tls-cert")
    assert_failed(
        call("models", "--tls-cert", "other.pem", "--tls-key", "other.key"), "UNAVAILABLE"
    )
    assert_failed(call("models", "--tls-cert", "client.pem"), "key")
    assert_failed(call("models", "--tls-cert", "client.pem", "--tls-key", "other.key"), "key")
