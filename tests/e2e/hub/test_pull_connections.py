"""Where `kiln pull` connects, and who sees the token: redirects, TLS and proxies."""

import base64
import contextlib
import select
import socket
import socketserver
import threading

from kiln_testing.mock_hub import Answer
from kiln_testing.operating import files_of
from kiln_testing.programs import assert_failed, kiln, run, succeeded
from kiln_testing.pulling import ID, PLAIN, WEIGHTS, pull

TOKEN = "a-token-for-the-mock"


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
