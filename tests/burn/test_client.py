"""The Rust client, against a server."""

import grpc
import numpy as np
import pytest
from kiln_testing.models.traced import burn_cases
from kiln_testing.operating import ADMIN_TOKEN, files_of
from kiln_testing.pki import write_certificates
from kiln_testing.programs import EXAMPLES, assert_failed, succeeded
from kiln_testing.reference import read_safetensors, write_safetensors


def call(server, *arguments, token="", pki=""):
    return burn_cases("call", server.address, token, pki, *arguments)


@pytest.fixture
def empty(serve, tmp_path):
    """A server of an empty repository, which takes uploads."""
    (tmp_path / "models").mkdir()
    (tmp_path / "token").write_text(ADMIN_TOKEN)
    return serve("--models", tmp_path / "models", "--admin-token-file", tmp_path / "token")


def test_it_uploads_lists_and_infers(empty, export, tmp_path):
    folder = export("gru_sentiment") / "free/1"
    (folder / "extra/deep").mkdir(parents=True)
    (folder / "extra/deep/large").write_bytes(np.random.default_rng(0).bytes(5_000_001))
    (folder / "extra/empty").touch()
    files = files_of(folder)
    (folder / ".hidden").touch()
    for version in (1, 2):
        assert (
            succeeded(call(empty, "upload", "m", folder, token=f"{ADMIN_TOKEN}\n"))
            == f"{version} true\n"
        )
    assert files_of(tmp_path / "models/m/2") == files
    assert "m 2 READY" in succeeded(call(empty, "list")).splitlines()

    example = read_safetensors(folder / "example.safetensors")
    expected = example.pop("y")
    inputs, outputs = write_safetensors(tmp_path / "in", example), tmp_path / "out"
    assert succeeded(call(empty, "infer", "m", inputs, outputs)) == "2\n"
    np.testing.assert_allclose(read_safetensors(outputs)["y"], expected, atol=1e-5)
    assert_failed(call(empty, "infer", "m", inputs, outputs, 7), "NotFound")
    assert_failed(call(empty, "infer", "other", inputs, outputs), "NotFound", "other")


def test_a_tensor_may_be_larger_than_grpcs_default_limit(export, serve, tmp_path):
    server = serve("--models", export("sizes_differences"))
    x = np.random.default_rng(0).normal(size=(2, 800_000)).astype(np.float32)
    succeeded(
        call(
            server, "infer", "free", write_safetensors(tmp_path / "in", {"x": x}), tmp_path / "out"
        )
    )
    np.testing.assert_array_equal(read_safetensors(tmp_path / "out")["y"], np.diff(x))


def test_a_refused_upload_says_why_and_stores_nothing(empty, tmp_path):
    folder = tmp_path / "version"
    folder.mkdir()
    (folder / "model.bpk").write_bytes(bytes(20_000_000))
    assert_failed(call(empty, "upload", "m", folder), "Unauthenticated")
    assert_failed(call(empty, "upload", "m", folder, token="a wrong one"), "Unauthenticated")
    assert_failed(call(empty, "upload", "m", folder, token=ADMIN_TOKEN), "model.bpk")
    assert_failed(call(empty, "upload", "m", tmp_path / "missing", token=ADMIN_TOKEN), "missing")
    assert files_of(tmp_path / "models") == {}


def test_it_speaks_mutual_tls(serve, tmp_path):
    pki, other = (write_certificates(tmp_path / name, "IP:127.0.0.1") for name in ("pki", "other"))
    flags = ["--tls-cert-file", pki / "tls.crt", "--tls-key-file", pki / "tls.key"]
    files = ((pki / name).read_bytes() for name in ("ca.crt", "client.key", "client.crt"))
    credentials = grpc.ssl_channel_credentials(*files)
    server = serve(
        "--models",
        EXAMPLES / "digits",
        *flags,
        "--tls-client-ca-file",
        pki / "ca.crt",
        credentials=credentials,
    )
    assert succeeded(call(server, "list", pki=pki)) == "digits 1 READY\n"
    assert_failed(call(server, "list", pki=other), "cannot connect", server.address)
    assert_failed(call(server, "list"))
    (pki / "client.crt").unlink()
    assert_failed(call(server, "list", pki=pki))
