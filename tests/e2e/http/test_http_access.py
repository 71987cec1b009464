"""Tokens, TLS, and web pages."""

import shutil
import ssl

import pytest
from kiln_testing.http_calls import head_of
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.pki import tls_flags
from kiln_testing.programs import eventually

CALLER = {"Authorization": "Bearer callers-secret"}
ADMIN = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
PAGES = [
    {"Origin": "https://page.example", "Content-Type": "text/plain"},
    {"Origin": "null"},
    {"Origin": "http://localhost:3000"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-origin"},
    {"Host": "rebound.example:8080"},
    {"Host": "localhost.example"},
    {"Host": "127.0.0.1.example"},
]


@pytest.fixture
def guarded(operate, tmp_path):
    (tmp_path / "token").write_text("callers-secret")
    return operate("--token-file", tmp_path / "token").server


def test_every_route_but_health_needs_its_token(guarded):
    paths = guarded.http("/openapi.json", headers=CALLER).ok()["paths"]
    open_to_all, for_admins = set(), set()
    for pattern, operations in paths.items():
        target = pattern.format(model="shift", version=1)
        body = b"{}" if "post" in operations else None
        reply = guarded.http(target, body, headers={"Authorization": "Bearer other"})
        if reply.status == 401:
            assert reply.headers["www-authenticate"] == "Bearer"
        else:
            open_to_all.add(pattern)
        if guarded.http(target, body, headers=CALLER).status in (401, 403):
            for_admins.add(pattern)
            assert guarded.http(target, body, headers=ADMIN).status == 200
    assert open_to_all == {"/health", "/v2/health/live", "/v2/health/ready"}
    assert for_admins == {f"/v2/repository/models/{{model}}/{verb}" for verb in ("load", "unload")}


def test_the_token_is_checked_before_the_body_is_read(guarded, dial):
    reply = dial(guarded).send(head_of("/v1/embeddings", 1 << 20, "Expect: 100-continue")).reply()
    assert (reply.status, reply.json()["error"]["code"]) == (401, "invalid_api_key")


@pytest.mark.parametrize("headers", PAGES, ids=str)
def test_a_page_cannot_call_a_server_that_has_no_token(web, headers):
    assert "web pages" in web.http("/embed", {"inputs": "a"}, headers=headers).error(403)
    assert "web pages" in web.http("/v1/models", headers=headers).error(403)


def test_programs_and_the_address_bar_can(web):
    hosts = ["LOCALHOST:1", "localhost.", "app.localhost", "127.0.0.1", "[::1]", "[::1]:8080"]
    others = [{"Sec-Fetch-Site": "none"}, {"Sec-Fetch-Mode": "cors"}]
    for headers in [{"Host": host} for host in hosts] + others:
        assert web.http("/v1/models", headers=headers).status == 200


def test_with_a_token_a_proxy_may_pass_those_headers_on(guarded):
    for headers in PAGES:
        assert guarded.http("/v1/models", headers=headers | CALLER).status == 200
    asks = {"Origin": "https://page.example", "Access-Control-Request-Headers": "authorization"}
    preflight = guarded.http("/embed", method="OPTIONS", headers=asks)
    assert preflight.status == 405 and "access-control" not in str(preflight.headers).lower()


def trusting(folder, client=None):
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if client:
        context.load_cert_chain(client / "client.pem", client / "client.key")
    return context


def answers(server, tls):
    try:
        return server.http("/health", tls=tls).status == 200
    except OSError:
        return False


def test_tls_carries_large_bodies_and_early_errors(serve, pki, repository):
    server = serve("--models", repository, "--max-request-bytes", "4MiB", *tls_flags(pki / "old"))
    options = {"tls": trusting(pki / "old"), "headers": {"Inference-Header-Content-Length": "0"}}
    reply = server.http("/v2/models/shift/infer", bytes(4 << 20), **options)
    assert reply.body.endswith(b"\x00\x00\x80\x3f" * (1 << 20))
    assert server.http("/v2/models/shift/infer", bytes(20 << 20), **options).status == 413
    assert not answers(server, None)


def test_certificates_are_required_and_rotate(serve, pki, tmp_path):
    old, new = pki / "old", pki / "new"
    live = shutil.copytree(old, tmp_path / "live")
    server = serve(*tls_flags(live, mutual=True))
    assert answers(server, trusting(old, old))
    assert not answers(server, trusting(old)) and not answers(server, trusting(old, new))
    shutil.copy(new / "server.pem", live)
    server.wait_for_log("keeping the old one")
    assert answers(server, trusting(old, old))
    shutil.copytree(new, live, dirs_exist_ok=True)
    eventually(lambda: answers(server, trusting(new, new)))
    eventually(lambda: not answers(server, trusting(new, old)))
